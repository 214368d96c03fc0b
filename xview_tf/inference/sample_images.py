"""Synthetic source images, for checks that have no data set."""

import cv2
import numpy as np

from xview_tf.config.image_size import Size

_COLOR_GRID_SHAPE, _NOISE_AMPLITUDE = (6, 6, 3), 20


def create_sample_images(image_count: int, size: Size) -> np.ndarray:
    """Return seeded images of smooth color with some noise: uint8, shape (image_count, *size, 3)."""
    random = np.random.default_rng(0)
    grids = random.uniform(_NOISE_AMPLITUDE, 255 - _NOISE_AMPLITUDE, (image_count, *_COLOR_GRID_SHAPE))
    colors = np.stack([cv2.resize(grid, size[::-1]) for grid in grids])
    return (colors + random.uniform(-_NOISE_AMPLITUDE, _NOISE_AMPLITUDE, colors.shape)).astype(np.uint8)
