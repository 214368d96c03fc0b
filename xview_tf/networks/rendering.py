"""Layers for rendering a street view: circular padding, position and noise channels, background, and the renderer."""

from collections.abc import Sequence
from typing import Any, Literal

import keras
import numpy as np
from keras import KerasTensor, layers, ops
from scipy import ndimage

_EDGE_SOFTNESS = 0.02  # radians over which a slab's edge fades, so that its height has a gradient
_WALL_SAMPLE_COUNT = 4  # a wall's opacity is shared among about this many samples
_DENSITY_GAIN, _DENSITY_BIAS = 2, -4.5  # a scene of zeros is almost transparent
_LOG_TOP_RANGE, _LOG_TOP_BIAS = 2.5, 0.7  # a slab's top is 0.17 to 25 camera heights high, and initially 2
_BOTTOM_BIAS = -3  # a slab initially begins at 5% of its top
_OPACITY_EPSILON = 0.01  # keeps opacity-weighted means finite
_MIN_SLOPE = 1e-3  # keeps the distance to the ground finite
_BLACK_LEVEL = -0.98  # the warp gives -1 where it has no ground


def compute_ground_slope(elevations: KerasTensor) -> KerasTensor:
    """Return how far each ray descends per unit of distance, which is tiny and positive for a ray that does not."""
    return ops.maximum(ops.tan(-elevations), _MIN_SLOPE)


def detect_ground(samples: KerasTensor) -> KerasTensor:
    """Return a boolean channel that is false where the warp's `samples`, in [-1, 1], are beyond the tile."""
    return ops.max(samples, -1, keepdims=True) > _BLACK_LEVEL


def create_scene_outputs(
    rendered: dict[str, KerasTensor], background: KerasTensor, background_log_scale: KerasTensor
) -> dict[str, KerasTensor]:
    """Return a network's outputs besides its images, from the results of `Render` and `Backdrop`.

    They are "height" for each sample of the tile and "depth" for each ray, and for the loss the foreground's color
    ("objects") and opacity ("cover"), and the background's color ("backdrop") and log scale ("spread").
    """
    foreground, opacity = rendered["features"][..., :3], rendered["features"][..., -1:]
    return {
        "height": rendered["height"],
        "depth": rendered["depth"],
        "objects": foreground / (opacity + _OPACITY_EPSILON),
        "cover": opacity,
        "backdrop": background,
        "spread": background_log_scale,
    }


@keras.saving.register_keras_serializable("xview_tf")
class WrapColumns(layers.Layer):
    """Pads by one pixel for a 3×3 convolution: rows with zeros, and columns circularly, so a panorama has no seam.

    The optional `wraps`, of shape (batch, 1, 1, 1), is 0 for the examples whose columns get zeros too, and otherwise 1.
    """

    def call(self, x: KerasTensor, wraps: KerasTensor | None = None) -> KerasTensor:
        first, middle, last = ops.split(x, [1, x.shape[2] - 1], 2)  # a split's gradient is far cheaper than a slice's
        before, after = last, first
        if wraps is not None:
            wraps = ops.cast(wraps, x.dtype)
            before, after = last * wraps, first * wraps
        return ops.pad(ops.concatenate([before, first, middle, last, after], 2), [[0, 0], [1, 1], [0, 0], [0, 0]])

    def compute_output_shape(self, x_shape: tuple[int, ...]) -> tuple[int, ...]:
        batch_size, height, width, channels = x_shape
        return batch_size, height + 2, width + 2, channels


@keras.saving.register_keras_serializable("xview_tf")
class WithPosition(layers.Layer):
    """Appends a position channel in [-1, 1]: linear for rows; for columns a cosine, which is symmetric and periodic."""

    def __init__(self, axis: Literal["rows", "columns"], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, x: KerasTensor) -> KerasTensor:
        _, height, width, _ = x.shape
        columns = -np.cos(2 * np.pi * (np.arange(width) + 0.5) / width)[None, :, None]
        position = np.linspace(-1, 1, height)[:, None, None] if self.axis == "rows" else columns
        return ops.concatenate([x, ops.zeros_like(x[..., :1]) + ops.cast(position.astype("float32"), x.dtype)], -1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axis": self.axis}


@keras.saving.register_keras_serializable("xview_tf")
class Grain(layers.Layer):
    """Appends channels of fixed, horizontally periodic noise of unit variance, from fine to coarse."""

    _BLUR_STDDEVS = (0, 0, 0, 1, 2, 4)  # pixels

    def build(self, input_shape: tuple[int, ...]) -> None:
        size, random = input_shape[1:3], np.random.default_rng(0)
        channels = [
            ndimage.gaussian_filter(random.normal(size=size), stddev, mode=("mirror", "wrap"))
            for stddev in self._BLUR_STDDEVS
        ]
        noise = np.stack(channels, -1)
        values = (noise / noise.std((0, 1))).astype("float32")
        self.noise = self.add_weight(values.shape, lambda *_, **__: values, name="noise", trainable=False)

    def call(self, x: KerasTensor) -> KerasTensor:
        return ops.concatenate([x, ops.broadcast_to(self.noise, (ops.shape(x)[0], *self.noise.shape))], -1)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:3], input_shape[3] + len(self._BLUR_STDDEVS))


@keras.saving.register_keras_serializable("xview_tf")
class Backdrop(layers.Layer):
    """The background, at half resolution: the warped ground where there is any, else a learned color by elevation.

    Also returns the log of the background's Laplace scale divided by the foreground's, which is at most 0.
    """

    _ELEVATION_GAIN = 10  # bands are evenly spaced in arcsinh(gain × elevation), and so densest near the horizon
    _BAND_CENTERS = np.linspace(-1, 3, 7, dtype="float32")
    _BAND_SHARPNESS = 1.5
    _WEIGHT_GAIN = 4  # raises the effective learning rate of these few weights
    _INITIAL_LOG_SCALE = -0.7

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        band_count = len(self._BAND_CENTERS)
        self.colors = self.add_weight(name="colours", shape=(band_count, 3), initializer="zeros")
        self.log_scales = self.add_weight(name="spreads", shape=(band_count + 1, 3), initializer="zeros")
        self.built = True

    def call(self, ground: KerasTensor, elevations: KerasTensor) -> tuple[KerasTensor, KerasTensor]:
        ground = ops.average_pool(ground, 2)
        ground_mask = ops.cast(detect_ground(ground), "float32")
        band_offsets = ops.arcsinh(self._ELEVATION_GAIN * elevations) - self._BAND_CENTERS
        bands = ops.exp(-ops.square(self._BAND_SHARPNESS * band_offsets)) * (1 - ground_mask)
        log_scale = self._WEIGHT_GAIN * ops.matmul(ops.concatenate([bands, ground_mask], -1), self.log_scales)
        color = ground_mask * ground + self._WEIGHT_GAIN * ops.matmul(bands, self.colors)
        return color, ops.minimum(log_scale + self._INITIAL_LOG_SCALE, 0.0)


@keras.saving.register_keras_serializable("xview_tf")
class Render(layers.Layer):
    """Places a vertical slab on each sample of the tile, and composites the slabs front to back along the view's rays.

    `scene` is (batch, distance, column, channel). Its first three channels are the logits of the slab's density, top
    and bottom (above 0 under a tree's crown); the others are its features. A density that is independent of the height
    lets a wall begin at full height. `elevations` is (batch, row, column, 1), in radians.

    Returns:
        "features": the composited features, three channels that encode the ray's intersection, and the opacity in
        [0, 1]. "height": for each sample. "depth": for each ray. Lengths are in the unit of `distances`.
    """

    def __init__(self, distances: Sequence[float], camera_height: float, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.distances, self.camera_height = list(distances), camera_height

    def call(self, scene: KerasTensor, elevations: KerasTensor) -> dict[str, KerasTensor]:
        # Distances go last, as (batch, column, row, distance), so that every sum along a ray is a matrix product.
        # Lengths are in camera heights, which are similar in every data set.
        distances = np.array(self.distances, "float32") / self.camera_height
        logits, appearance_features = ops.split(scene, [3], -1)
        density_logit, top_logit, bottom_logit = ops.unstack(ops.expand_dims(ops.transpose(logits, (3, 0, 2, 1)), 3))
        density = ops.softplus(_DENSITY_GAIN * density_logit + _DENSITY_BIAS)
        log_top = _LOG_TOP_RANGE * ops.tanh(1 / _LOG_TOP_RANGE * top_logit) + _LOG_TOP_BIAS
        top = ops.exp(log_top)
        bottom = top * ops.sigmoid(bottom_logit + _BOTTOM_BIAS)
        scaled_elevations = ops.transpose(elevations, (0, 2, 1, 3)) / _EDGE_SOFTNESS

        def compute_fraction_below(height: KerasTensor) -> KerasTensor:
            return ops.sigmoid(ops.arctan((height - 1) / distances) / _EDGE_SOFTNESS - scaled_elevations)

        optical_depth = density * (compute_fraction_below(top) - compute_fraction_below(bottom))
        cumulative_sum = np.triu(np.ones((len(distances),) * 2, "float32"))
        transmittance = ops.exp(ops.matmul(optical_depth, -cumulative_sum))
        slab_properties = (log_top, ops.zeros_like(top) + np.log(distances), ops.ones_like(top))
        features = [ops.transpose(appearance_features, (0, 2, 1, 3)), *(ops.swapaxes(x, 2, 3) for x in slab_properties)]
        composited = _composite_features(ops.concatenate(features, -1), transmittance)

        boundaries = [appearance_features.shape[-1] + index for index in range(3)]
        composited, *logarithms, opacity = ops.split(composited, boundaries, -1)
        hit_top, hit_distance = (ops.exp(logarithm / (opacity + _OPACITY_EPSILON)) for logarithm in logarithms)
        hit_height = 1 + hit_distance * ops.tan(elevations)
        # Each of these is scaled to about [-1, 1].
        hit_encoding = [ops.tanh(hit_height / 4), ops.tanh(hit_top - hit_height), ops.log(hit_distance) - 2]
        ground_distance = ops.minimum(1 / compute_ground_slope(elevations), distances[-1])
        wall_opacity = -ops.expm1(-_WALL_SAMPLE_COUNT * density)
        return {
            "features": ops.concatenate([composited, *(opacity * x for x in hit_encoding), opacity], -1),
            "height": ops.transpose(wall_opacity * top, (0, 3, 1, 2)) * self.camera_height,
            "depth": (opacity * hit_distance + (1 - opacity) * ground_distance) * self.camera_height,
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "distances": self.distances, "camera_height": self.camera_height}


def _composite_features(features: KerasTensor, transmittance: KerasTensor) -> KerasTensor:
    """Return (batch, row, column, channel): the sum of `features`, weighted by the drop in transmittance at each slab.

    Summation by parts takes differences of `features`, (batch, column, distance, channel), which is smaller than
    `transmittance`, (batch, column, row, distance).
    """
    nearest, remaining = ops.split(features, [1], 2)
    differences = ops.pad(remaining, [[0, 0], [0, 0], [0, 1], [0, 0]]) - features
    return ops.transpose(nearest + ops.matmul(transmittance, differences), (0, 2, 1, 3))
