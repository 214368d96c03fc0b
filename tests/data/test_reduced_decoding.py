import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from scipy import ndimage

from xview_tf.config.image_size import FULL_CROP
from xview_tf.data.images import decode_image
from xview_tf.data.jpeg import Resampling
from xview_tf.errors import InvalidInputError


def encode_jpeg(size, orientation=1):
    """Return a photo-like JPEG: fine detail in the brightness, and smooth colors."""
    noise = np.random.default_rng(0).normal(size=(*size, 4))
    pixels = 128 + 60 * ndimage.gaussian_filter(noise[..., :1], 1) + 300 * ndimage.gaussian_filter(noise[..., 1:], 12)
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90, exif=exif)
    return file.getvalue()


def resample(image, resampling):
    box = np.round(np.multiply(resampling.crop, image.size * 2))
    return np.asarray(image.crop(tuple(box)).resize(resampling.size[::-1], Image.Resampling.BILINEAR), float)


@pytest.mark.parametrize(
    ("stored_size", "orientation", "resampling", "expected_size"),
    [
        ((192, 384), 1, Resampling(FULL_CROP, (54, 108)), (96, 192)),
        ((192, 384), 1, Resampling(FULL_CROP, (21, 42)), (48, 96)),
        ((192, 384), 1, Resampling(FULL_CROP, (8, 16)), (24, 48)),
        ((192, 384), 1, Resampling(FULL_CROP, (56, 16)), (192, 384)),  # too few rows would remain
        ((192, 384), 6, Resampling(FULL_CROP, (108, 54)), (192, 96)),
        ((192, 384), 1, Resampling((0.25, 0, 0.5, 1), (16, 16)), (96, 192)),
        ((192, 384), 1, Resampling((1 / 384, 0, 1, 1), (16, 16)), (192, 384)),  # the left edge would move
        ((190, 384), 1, Resampling(FULL_CROP, (8, 16)), (95, 192)),
    ],
)
def test_reduced_jpeg_resizes_like_the_full_one(stored_size, orientation, resampling, expected_size):
    data = encode_jpeg(stored_size, orientation)
    reduced = decode_image(data, resampling=resampling)
    assert reduced.shape[:2] == expected_size
    expected = resample(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), resampling)
    assert np.abs(resample(Image.fromarray(reduced), resampling) - expected).mean() < 1


def test_reduced_decoding_rejects_truncated_jpeg():
    data = encode_jpeg((192, 384))
    with pytest.raises(InvalidInputError, match="damaged or truncated"):
        decode_image(data[: len(data) // 2] + data[-2:], resampling=Resampling(FULL_CROP, (8, 16)))
