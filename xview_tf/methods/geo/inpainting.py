"""Fills the capture vehicle's pixels in a target with the ground that it hides, in `keras.ops` alone."""

import math

import keras
from keras import KerasTensor, ops

from xview_tf.training.tasks import Tensors

_BAND_FRACTION = 1 / 24  # of the image's height
_COLUMN_STDDEV = 1 / 40  # of the image's width


def inpaint_vehicle(batch: Tensors) -> KerasTensor:
    """Return the target "image" with the projected tile, in the photo's colors, where "vehicle_mask" is set.

    The tile is shifted by its difference from the photo in a band around the mask. At the top of the mask the shift is
    that of the nearby columns, so no edge appears. At the bottom, where all columns meet, it is the whole band's.
    """
    photo, ground = batch["image"], batch["source"]
    if "vehicle_mask" not in batch:
        return photo
    _, height, width, _ = photo.shape
    mask = ops.cast(batch["vehicle_mask"] > 0, photo.dtype)
    band = ops.max_pool(mask, 2 * math.ceil(height * _BAND_FRACTION) + 1, 1, "same") - mask
    totals, counts = ops.sum(band * (photo - ground), 1), ops.sum(band, 1)
    epsilon = keras.config.epsilon()
    mean_shift = ops.sum(totals, 1, keepdims=True) / (ops.sum(counts, 1, keepdims=True) + epsilon)
    angles = ops.arange(width, dtype=photo.dtype) * (2 * math.pi / width)
    weights = ops.exp((ops.cos(angles[:, None] - angles) - 1) / (2 * math.pi * _COLUMN_STDDEV) ** 2)  # von Mises
    local_offsets = ops.matmul(weights, totals - counts * mean_shift) / (ops.matmul(weights, counts) + epsilon)
    local_fraction = 1 - (ops.cumsum(mask, 1) - mask) / ops.maximum(ops.sum(mask, 1, keepdims=True) - 1, 1)
    filled = ground + mean_shift[:, None] + local_fraction * local_offsets[:, None]
    return ops.where(mask > 0, ops.clip(filled, -1, 1), photo)
