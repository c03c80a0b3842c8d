import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.helpers import noise
from var_jax.data.images import checked_size, fit, open_image, to_model, to_original
from var_jax.errors import UserError
from var_jax.trajectory.reply import Box

T = Image.Transpose
# What a camera stores for each orientation, given the upright picture.
STORED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


@pytest.mark.parametrize("size", [(1, 1), (332, 27), (690, 15420), (640, 480), (4000, 3000)])
def test_any_size_becomes_multiples_of_28_within_the_limits(size):
    width, height = fit(size, 28, 3136, 1_003_520).resized
    assert width % 28 == height % 28 == 0 and 3136 <= width * height <= 1_003_520


@pytest.mark.parametrize(
    ("size", "most", "message"), [((2010, 10), 10**6, "aspect ratio"), ((2000, 10), 3136, "cannot keep")]
)
def test_an_impossible_resize_is_refused(size, most, message):
    with pytest.raises(UserError, match=message):
        fit(size, 28, 3136, most)


def test_boxes_come_back_within_a_pixel():
    frames, box = [fit((640, 480), 28, 3136, 10**6)], Box(13.4, 200, 640, 333)
    assert frames[0].resized == (644, 476) and to_model(box, frames) == Box(13, 198, 644, 330)
    np.testing.assert_allclose(list(to_original(to_model(box, frames), frames)), list(box), atol=0.6)


@pytest.mark.parametrize("orientation", STORED)
def test_exif_turns_an_image_upright_exactly_once(orientation, tmp_path):
    upright, exif, file = noise(3, 2).resize((48, 32), Image.Resampling.NEAREST), Image.Exif(), tmp_path / "a.jpg"
    exif[ExifTags.Base.Orientation] = orientation
    upright.transpose(STORED[orientation]).save(file, exif=exif, quality=100, subsampling=0)
    assert checked_size(file) == (48, 32)
    for source in (file, file.read_bytes(), Image.open(io.BytesIO(file.read_bytes())), open_image(file)):
        np.testing.assert_allclose(np.asarray(open_image(source), int), np.asarray(upright, int), atol=3)


@pytest.mark.parametrize(
    ("mode", "value", "shown"),
    [
        ("RGBA", (9, 9, 9, 0), (255, 255, 255)),
        ("L", 70, (70, 70, 70)),
        ("CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("I;16", 0x8000, (128, 128, 128)),
    ],
)
def test_other_modes_look_as_a_viewer_shows_them(mode, value, shown):
    assert open_image(Image.new(mode, (3, 3), value)).getpixel((1, 1)) == shown
