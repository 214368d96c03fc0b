"""Augmentation of the tile that leaves the view unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from xview_tf.config.image_size import Size
from xview_tf.networks.preprocessing import Tensors
from xview_tf.training.augmentation import Augmentation


@dataclass(frozen=True)
class RandomTileSymmetry(Augmentation):
    """Applies one of the square's eight symmetries to "tile" and "columns", so that each ray keeps its ground."""

    def sample_parameters(self, random: np.random.Generator, image_size: Size) -> Sequence[float] | np.ndarray:
        return random.integers(2, size=3)  # whether to mirror x, to mirror y, and to swap the axes

    def apply(self, example: Tensors, parameters: tf.Tensor) -> Tensors:
        mirrors, swaps = parameters[:2], parameters[2] > 0
        tile = tf.reverse(example["tile"], tf.boolean_mask([1, 0], mirrors > 0))
        tile = tf.cond(swaps, lambda: tf.transpose(tile, (1, 0, 2)), lambda: tile)
        columns = example["columns"] * tf.tile(1 - 2 * mirrors, [2]) + tf.pad(mirrors, [[0, 2]])
        columns = tf.where(swaps, tf.gather(columns, [1, 0, 3, 2], axis=-1), columns)
        return example | {"tile": tile, "columns": columns}


@dataclass(frozen=True)
class RandomTileShift(Augmentation):
    """Moves "tile" and "columns" by up to `max_pixels`, so that strided layers see every sampling phase."""

    max_pixels: int = 4

    def sample_parameters(self, random: np.random.Generator, image_size: Size) -> Sequence[float] | np.ndarray:
        return random.integers(-self.max_pixels, self.max_pixels, 2, endpoint=True)  # rightwards and downwards

    def apply(self, example: Tensors, parameters: tf.Tensor) -> Tensors:
        tile, margin = example["tile"], [self.max_pixels] * 2
        left, top = tf.unstack(self.max_pixels - tf.cast(parameters, tf.int32), 2)
        shifted = tf.slice(tf.pad(tile, [margin, margin, [0, 0]], "REFLECT"), [top, left, 0], tile.shape)
        return example | {"tile": shifted, "columns": example["columns"] + tf.pad(parameters / tile.shape[0], [[0, 2]])}
