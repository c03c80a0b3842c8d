"""Opening images, and the one resize between a user's pixels and the model's."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from var_jax.data.record import ImageSource
from var_jax.errors import UserError, require
from var_jax.storage import Path
from var_jax.trajectory.reply import Box

MAX_IMAGE_PIXELS = 150_000_000
Size = tuple[int, int]  # Width and height.


@contextlib.contextmanager
def _opened(source: ImageSource, name: str = "") -> Iterator[Image.Image]:
    name = f" {name}" * bool(name) if isinstance(source, bytes | Image.Image) else f" {source}"
    too_large = f"image{name} has over {MAX_IMAGE_PIXELS:,} pixels"
    try:
        with contextlib.ExitStack() as stack:
            if not isinstance(source, Image.Image):
                file: Any = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")
                source = stack.enter_context(Image.open(stack.enter_context(file)))
            require(source.width * source.height <= MAX_IMAGE_PIXELS, too_large)
            require(source.format != "EPS", f"image{name} is PostScript, which is a program; save it as PNG")
            yield source
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except UnidentifiedImageError as error:
        raise UserError(f"cannot read image{name}: it is not in a format that Pillow knows") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UserError(f"cannot read image{name}: {getattr(error, 'strerror', None) or error}") from error


def open_image(source: ImageSource) -> Image.Image:
    """The image as a viewer shows it: upright, 8-bit RGB, with transparency over white."""
    with _opened(source) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def stored_size(source: ImageSource) -> Size:
    """From the header alone, so its sides may be swapped."""
    with _opened(source) as image:
        return image.size


def checked_size(source: ImageSource, name: str = "") -> Size:
    """The upright size of an image file that decodes to its end."""
    with _opened(source, name) as image:
        width, height = image.size
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        image.draft(None, (1, 1))  # A JPEG then decodes at an eighth of its size.
        image.load()
    return (height, width) if sideways else (width, height)


def file_bytes(source: ImageSource) -> bytes:
    if isinstance(source, Image.Image):
        source.save(buffer := io.BytesIO(), "PNG", compress_level=1)
        return buffer.getvalue()
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def as_web_file(source: ImageSource) -> tuple[str, bytes]:
    """A media type and a file that any server shows as `open_image` does. Most files are that already."""
    with _opened(file := file_bytes(source)) as image:
        is_plain = image.mode in ("RGB", "L") and not image.has_transparency_data
        if image.format in ("JPEG", "PNG") and is_plain and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            return f"image/{image.format.lower()}", file
    return "image/png", file_bytes(open_image(file))


class Frame(NamedTuple):
    """An image's size as the user has it, and as the model sees it."""

    original: Size
    resized: Size


def fit(size: Size, cell: int, min_pixels: int, max_pixels: int) -> Frame:
    """Qwen's resize: sides that are multiples of `cell`, with an area within the limits."""
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize  # Slow to import.

    require(max(size) <= 200 * min(size), f"an image of {size[0]} x {size[1]} has an aspect ratio above 200")
    height, width = smart_resize(size[1], size[0], cell, min_pixels, max_pixels)
    require(
        min_pixels <= width * height <= max_pixels,
        f"an image of {size[0]} x {size[1]} cannot keep its shape within {min_pixels} to {max_pixels} pixels; "
        "widen min_pixels and max_pixels",
    )
    return Frame(size, (width, height))


def _rescale(box: Box, source: Size, target: Size, decimals: int | None) -> Box:
    x1, y1, x2, y2 = (round(value * target[i % 2] / source[i % 2], decimals) for i, value in enumerate(box))
    return Box(x1, y1, x2, y2, box.image)


def to_model(box: Box, frames: Sequence[Frame]) -> Box:
    """As the grammar writes it: in whole pixels of the resized image, inside it, and at least one across."""
    original, (width, height) = frames[box.image or 0]
    x1, y1, x2, y2 = _rescale(box, original, (width, height), None)
    x1, y1 = min(max(x1, 0), width - 1), min(max(y1, 0), height - 1)
    x2, y2 = min(max(x2, x1 + 1), width), min(max(y2, y1 + 1), height)
    return Box(x1, y1, x2, y2, box.image if len(frames) > 1 else None)


def to_original(box: Box, frames: Sequence[Frame]) -> Box:
    if (box.image or 0) >= len(frames):  # Plain text can name an image that is not there.
        return box
    frame = frames[box.image or 0]
    return _rescale(box, frame.resized, frame.original, 2)


def inside(box: Box, size: Size) -> bool:
    """Whether a box is proper and within its image."""
    return 0 <= box.x1 < box.x2 <= size[0] and 0 <= box.y1 < box.y2 <= size[1]
