"""Noise that is fixed in the scene, and not in the image."""

from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from xview_tf.networks.rendering import compute_ground_slope
from xview_tf.networks.scene_layers import resize_columns

NOISE_CHANNEL_COUNT = 8
_MIN_PLANE_DISTANCE = 0.02  # tile widths


@keras.saving.register_keras_serializable("xview_tf")
class SceneNoise(layers.Layer):
    """Solid noise: a sum of plane waves, evaluated where each ray meets the scene, or at its direction for the sky.

    A point keeps its noise as far as two views agree on its depth, and a panorama has no seam. Each ray keeps the waves
    whose length is a few of its pixels. The phases are a smooth function of the tile's mean color, so tiles differ.

    Args:
        camera_height: In tile widths.
        max_distance: Ground beyond this distance, in tile widths, counts as sky.
        pixel_angle: The angle between neighboring pixels of the inputs, in radians.
        level_count: The number of outputs. Each has half the resolution of the one before.
        plane_spacing: If given, an object's noise is read where its ray meets the nearest of a grid of vertical planes,
            this many tile widths apart. A small error in the depth then leaves the noise unchanged.
    """

    _WAVE_COUNT = 64
    _FREQUENCY_RANGE = (4, 2400)  # radians per tile width
    _PHASE_PER_PIXEL = 1.5  # radians, at the center of the pass band
    _BAND_SHARPNESS = 2
    _PHASE_GAIN = 30  # radians per unit of mean color
    _MIX_STDDEV = 0.5  # gives outputs of about unit variance
    _SKY_RADIUS = 0.5

    def __init__(
        self,
        camera_height: float,
        max_distance: float,
        pixel_angle: float,
        level_count: int,
        plane_spacing: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.camera_height, self.max_distance = camera_height, max_distance
        self.pixel_angle, self.level_count, self.plane_spacing = pixel_angle, level_count, plane_spacing
        random = np.random.default_rng(0)
        directions = random.normal(size=(3, self._WAVE_COUNT))
        frequencies = np.geomspace(*self._FREQUENCY_RANGE, self._WAVE_COUNT)
        mix_shape = (level_count, self._WAVE_COUNT, NOISE_CHANNEL_COUNT)
        # These are stored as weights because NumPy does not promise the same draws in every release.
        self.wave_vectors = self._add_constant("waves", frequencies * directions / np.linalg.norm(directions, axis=0))
        self.phases = self._add_constant("phases", random.normal(0, self._PHASE_GAIN, directions.shape))
        self.mixes = self._add_constant("mixes", random.normal(0, self._MIX_STDDEV, mix_shape))
        self.built = True

    def call(
        self, depth: KerasTensor, opacity: KerasTensor, elevations: KerasTensor, columns: KerasTensor, tile: KerasTensor
    ) -> list[KerasTensor]:
        """Return `level_count` maps of `NOISE_CHANNEL_COUNT` channels. No gradient flows into the inputs."""
        rays = ops.stop_gradient(ops.concatenate([depth, opacity, elevations], -1))
        phases = ops.matmul(ops.mean(tile, (1, 2), keepdims=True), self.phases)
        log_frequencies = ops.log(ops.norm(self.wave_vectors, axis=0))
        outputs = []
        for level in range(self.level_count):
            rays = ops.average_pool(rays, 2) if level else rays
            points, ranges = self._locate_points(rays, columns)
            log_scale = ops.log(ranges * (self.pixel_angle * 2**level / self._PHASE_PER_PIXEL))
            window = ops.exp(-self._BAND_SHARPNESS * ops.square(log_frequencies + log_scale))
            waves = ops.sin(ops.matmul(points, self.wave_vectors) + phases)
            outputs.append(ops.matmul(waves * window, self.mixes[level]))
        return outputs

    def compute_output_shape(self, depth_shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        batch_size, height, width, _ = depth_shape
        levels = range(self.level_count)
        return [(batch_size, height >> level, width >> level, NOISE_CHANNEL_COUNT) for level in levels]

    def get_config(self) -> dict[str, Any]:
        names = ("camera_height", "max_distance", "pixel_angle", "level_count", "plane_spacing")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

    def _locate_points(self, rays: KerasTensor, columns: KerasTensor) -> tuple[KerasTensor, KerasTensor]:
        """Return each ray's (x, y, z), and its distance from the camera, in tile widths."""
        depth, opacity, elevation = ops.split(rays, 3, -1)
        origin, direction = resize_columns(columns, rays.shape[2])
        ground_distance = self.camera_height / compute_ground_slope(elevation)
        is_object = opacity > 0.5
        if self.plane_spacing:
            # A point below half the camera's height counts as ground, whose distance is exact.
            is_object = ops.logical_and(is_object, ground_distance > 2 * depth)
            depth = _snap_to_planes(depth, origin, direction, self.plane_spacing)
        is_sky = ops.logical_and(ops.logical_not(is_object), ground_distance > self.max_distance)
        distance = ops.where(is_object, depth, ground_distance)
        distance = ops.where(is_sky, self._SKY_RADIUS * ops.cos(elevation), distance)
        position = ops.where(is_sky, 0.0, origin) + distance * direction
        return ops.concatenate([position, distance * ops.tan(elevation)], -1), distance / ops.cos(elevation)

    def _add_constant(self, name: str, values: np.ndarray) -> keras.Variable:
        return self.add_weight(values.shape, lambda *_, **__: values.astype("float32"), name=name, trainable=False)


def _snap_to_planes(depth: KerasTensor, origin: KerasTensor, direction: KerasTensor, spacing: float) -> KerasTensor:
    """Return the distance along each ray to the plane nearest to `depth`, among those that the ray faces most."""
    x_extent, y_extent = ops.split(ops.abs(direction), 2, -1)
    start, slope = (ops.where(x_extent > y_extent, *ops.split(vector, 2, -1)) for vector in (origin, direction))
    plane = (ops.floor((start + depth * slope) / spacing) + 0.5) * spacing
    return ops.maximum((plane - start) / slope, _MIN_PLANE_DISTANCE)
