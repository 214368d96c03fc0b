"""The blocks that geo_gan's scene and synthesis networks share."""

from typing import Any

import keras
from keras import KerasTensor, layers, ops

from xview_tf.networks.rendering import WrapColumns

_NORM_EPSILON = 1e-4


def normalize_pixels(x: KerasTensor) -> KerasTensor:
    """Scale the last axis to a root mean square of 1."""
    mean_square = ops.mean(ops.square(ops.cast(x, "float32")), -1, keepdims=True)
    return x * ops.cast(ops.rsqrt(mean_square + _NORM_EPSILON), x.dtype)


def project_channels(x: KerasTensor, filters: int, name: str, variance: float = 1.0, **options: Any) -> KerasTensor:
    """Apply a 1×1 convolution."""
    initializer = keras.initializers.VarianceScaling(variance)
    return layers.Conv2D(filters, 1, kernel_initializer=initializer, name=name, **options)(x)


def apply_convolution(
    x: KerasTensor,
    filters: int,
    wraps: KerasTensor | None,
    name: str,
    stride: int = 1,
    variance: float = 1.0,
    **options: Any,
) -> KerasTensor:
    """Apply a 3×3 convolution, with circular padding for the examples whose `wraps` is 1."""
    if wraps is not None:
        x = WrapColumns(name=f"{name}_padding")(x, wraps)
    padding = "same" if wraps is None else "valid"
    initializer = keras.initializers.VarianceScaling(variance)
    return layers.Conv2D(filters, 3, stride, padding, kernel_initializer=initializer, name=name, **options)(x)
