"""Layers that tie a network's features to the scene, and not to the image."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from xview_tf.networks.rendering import compute_ground_slope, detect_ground


def resize_columns(columns: KerasTensor, width: int) -> tuple[KerasTensor, KerasTensor]:
    """Average `SceneSource`'s "columns" down to `width`, and return (origin, direction), each (batch, 1, width, 2)."""
    groups = ops.reshape(columns, (-1, 1, width, columns.shape[2] // width, 4))
    origin, direction = ops.split(ops.mean(groups, 3), 2, -1)
    return origin, direction


@keras.saving.register_keras_serializable("xview_tf")
class SampleAlongRays(layers.Layer):
    """Interpolates a feature map of the tile bilinearly at `distances` along `width` directions.

    The result has shape (batch, len(distances), width, channels). Points beyond the tile take the nearest edge's value.
    """

    def __init__(self, distances: Sequence[float], width: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.distances, self.width = list(distances), width

    def call(self, features: KerasTensor, columns: KerasTensor) -> KerasTensor:
        _, side, _, channel_count = features.shape
        origin, direction = resize_columns(columns, self.width)
        points = origin + np.array(self.distances, "float32")[:, None, None] * direction
        pixels = ops.clip(points * side - 0.5, 0, side - 1)
        corners = ops.minimum(ops.floor(pixels), side - 2)
        x_fraction, y_fraction = ops.split(pixels - corners, 2, -1)
        column, row = ops.unstack(ops.cast(corners, "int32"), axis=-1)
        indices = (ops.arange(ops.shape(features)[0])[:, None, None] * side + row) * side + column
        offsets = np.array([0, 1, side, side + 1], "int32")[:, None, None, None]
        values = ops.take(ops.reshape(features, (-1, channel_count)), indices + offsets, axis=0)
        top_left, top_right, bottom_left, bottom_right = ops.unstack(values)
        top = top_left + x_fraction * (top_right - top_left)
        bottom = bottom_left + x_fraction * (bottom_right - bottom_left)
        return top + y_fraction * (bottom - top)

    def compute_output_shape(self, features_shape: tuple[int, ...]) -> tuple[int, ...]:
        return features_shape[0], len(self.distances), self.width, features_shape[-1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "distances": self.distances, "width": self.width}


@keras.saving.register_keras_serializable("xview_tf")
class ProjectOntoGround(layers.Layer):
    """Gives each ray of the view the features of the sample at which it meets the ground, or zeros if it does not."""

    def __init__(self, distances: Sequence[float], camera_height: float, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.distances, self.camera_height = list(distances), camera_height

    def call(self, features: KerasTensor, elevations: KerasTensor) -> KerasTensor:
        slopes = compute_ground_slope(ops.transpose(elevations, (0, 2, 1, 3)))
        distances = np.array(self.distances, "float32")
        ground_distance = ops.maximum(self.camera_height / slopes, distances[0])
        weights = ops.relu(1 - ops.abs(ground_distance - distances) / np.gradient(distances))
        return ops.transpose(ops.matmul(weights, ops.transpose(features, (0, 2, 1, 3))), (0, 2, 1, 3))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "distances": self.distances, "camera_height": self.camera_height}


@keras.saving.register_keras_serializable("xview_tf")
class StandardizeByTile(layers.Layer):
    """Removes the mean color and the contrast of the tile's central half from samples of it. Black stays 0."""

    _MIN_CONTRAST = 0.03

    def call(self, samples: KerasTensor, tile: KerasTensor) -> KerasTensor:
        margin = tile.shape[1] // 4
        center = tile[:, margin:-margin, margin:-margin]
        mean = ops.mean(center, (1, 2), keepdims=True)
        contrast = ops.sqrt(ops.mean(ops.square(center - mean), (1, 2, 3), keepdims=True)) + self._MIN_CONTRAST
        return (samples - mean) * (ops.cast(detect_ground(samples), samples.dtype) / contrast)
