"""JPEG decoding that detects missing image data, which libjpeg reports only as a warning and fills with grey."""

import math
import re
from typing import NamedTuple

import numpy as np
import simplejpeg

from xview_tf.config.image_size import Crop, Size

_DATA_LOSS_WARNING = re.compile(r"premature end|bad \w+ code|instead of RST", re.IGNORECASE)
_UNUSED_DATA_WARNING = re.compile(r"(\d+) extraneous bytes")
_MAX_SCAN_PADDING_BYTES = 16  # some cameras align the end of the scan
_END_MARKER = b"\xff\xd9"
MAX_REDUCTION_FACTOR = 8
# By reduction factor: how much larger than its resized size a crop must stay for a mean error under one gray level.
_MIN_OVERSAMPLING = {MAX_REDUCTION_FACTOR: 3, 4: 2.25, 2: 1.75}


class Resampling(NamedTuple):
    """The crop of an upright image that a caller will use, and the size that it will be resized to."""

    crop: Crop
    size: Size

    def select_reduction_factor(self, image_size: Size) -> int:
        """Return the largest factor by which the decoder may downscale an upright image of `image_size`.

        The factor divides the image's sides and the crop's edges, so no pixel moves.
        """
        height, width = image_size
        left, top, right, bottom = map(round, np.multiply(self.crop, (width, height) * 2))
        common_divisor = math.gcd(height, width, left, top, right, bottom)
        ratio = min((bottom - top) / self.size[0], (right - left) / self.size[1])
        factors = (factor for factor in _MIN_OVERSAMPLING if common_divisor % factor == 0)
        return next((factor for factor in factors if ratio / factor >= _MIN_OVERSAMPLING[factor]), 1)


def decode_jpeg(data: bytes, is_grayscale: bool = False, min_size: Size = (0, 0)) -> np.ndarray | None:
    """Return uint8 pixels of shape (height, width, 3), or (height, width) if `is_grayscale`.

    A positive `min_size` allows the decoder to downscale to that size, by a factor of up to 8.
    Returns None for a file that is unusual but has lost no data, and so needs a more tolerant decoder.

    Raises:
        ValueError: The scan is truncated or corrupt.
    """
    color_space = "GRAY" if is_grayscale else "RGB"
    try:
        pixels = simplejpeg.decode_jpeg(data, color_space, min_height=min_size[0], min_width=min_size[1], strict=True)
    except ValueError as warning:
        if _DATA_LOSS_WARNING.search(str(warning)):
            raise
        unused_data = _UNUSED_DATA_WARNING.search(str(warning))
        if not unused_data or int(unused_data[1]) <= _MAX_SCAN_PADDING_BYTES or _has_header_warning(data):
            return None
        # Zeros before the end marker are padding if the scan is complete without them.
        scan = data.rpartition(_END_MARKER)[0]
        unpadded_scan = scan.rstrip(b"\0") + b"\0"
        if len(unpadded_scan) >= len(scan):
            raise
        return decode_jpeg(unpadded_scan + _END_MARKER, is_grayscale, min_size)
    return pixels[..., 0] if is_grayscale else pixels


def _has_header_warning(data: bytes) -> bool:
    """Return whether libjpeg warns before the first scan, where unused bytes are harmless."""
    try:
        simplejpeg.decode_jpeg_header(data, strict=True)
    except ValueError:
        return True
    return False
