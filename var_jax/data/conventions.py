"""How a source writes its boxes. A format or a flag declares that; the values never do."""

import dataclasses
from collections.abc import Sequence

from var_jax.data.images import Frame, inside
from var_jax.errors import require
from var_jax.trajectory.reply import Box

ORDERS = ("xyxy", "xywh")
UNITS = ("pixels", "0-1", "0-1000", "resized")  # The last is Qwen2.5-VL's: pixels of the image that the model sees.
_SLACK = 1.0  # Annotation tools round a box to just outside its image,
_RELATIVE_SLACK = 0.005  # and a fraction with two decimals can be further out.
_FIX = "if the file has another convention, name it to `var-jax prepare` with --boxes and --box_units"


@dataclasses.dataclass(frozen=True)
class Convention:
    order: str = ""  # Empty: not declared.
    units: str = ""

    def __post_init__(self) -> None:
        require(self.order in ("", *ORDERS), f"boxes must be one of {list(ORDERS)}, not '{self.order}'")
        require(self.units in ("", *UNITS), f"box_units must be one of {list(UNITS)}, not '{self.units}'")

    def over(self, default: "Convention") -> "Convention":
        return Convention(self.order or default.order, self.units or default.units)


PIXELS = Convention("xyxy", "pixels")


def to_pixels(box: Box, convention: Convention, frames: Sequence[Frame]) -> Box:
    """The corners in pixels of the original, upright image. The box names its image only if there are several."""
    written, (order, units) = f"box {box.to_list()}", dataclasses.astuple(convention)
    undeclared = [f"--boxes={'|'.join(ORDERS)}"] * (not order) + [f"--box_units={'|'.join(UNITS)}"] * (not units)
    require(not undeclared, f"this format does not say how to read {written}; prepare it with {' '.join(undeclared)}")
    require(box.image is not None or len(frames) < 2, f"{written} must say which of the {len(frames)} images it is on")
    require((box.image or 0) in range(len(frames)), f"{written} is not on one of the {len(frames)} images")

    image = int(box.image or 0)
    size, resized = frames[image]
    extent = {"pixels": size, "resized": resized, "0-1": (1, 1), "0-1000": (1000, 1000)}[units]
    x1, y1, x2, y2 = (value * (size[axis % 2] / extent[axis % 2]) for axis, value in enumerate(box))
    exact = Box(x1, y1, x2, y2) if order == "xyxy" else Box(x1, y1, x1 + x2, y1 + y2)
    clipped = Box(max(exact.x1, 0), max(exact.y1, 0), min(exact.x2, size[0]), min(exact.y2, size[1]))
    slack = _SLACK if units == "pixels" else max(_SLACK, _RELATIVE_SLACK * max(size))
    require(
        inside(clipped, size) and all(abs(a - b) <= slack for a, b in zip(exact, clipped, strict=True)),
        f"{written}, read as {order} in {units}, is inverted, empty or outside its {size[0]} x {size[1]} image; {_FIX}",
    )
    require(units == "0-1" or max(box) > 1, f"{written} is in fractions of the image, not in {units}; {_FIX}")
    return dataclasses.replace(clipped, image=image if len(frames) > 1 else None)
