"""Paired augmentation: every tensor of an example gets the same transformation.

Parameters are drawn with NumPy, as a function of the seed and the example's position, so a run resumes exactly.
TensorFlow operations apply them inside the input pipeline's `Dataset.map`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from xview_tf.config.image_size import Size
from xview_tf.networks.preprocessing import Tensors

_PIX2PIX_SCALE = 286 / 256
_ROTATION_INVARIANT_NAMES = ("elevations", "wraps")  # a panorama's are equal in every direction


class Augmentation(ABC):
    """A random transformation of one example, whose images are uint8 tensors of shape (height, width, channels)."""

    @abstractmethod
    def sample_parameters(self, random: np.random.Generator, image_size: Size) -> Sequence[float] | np.ndarray:
        """Draw this transformation's numbers from `random`."""

    @abstractmethod
    def apply(self, example: Tensors, parameters: tf.Tensor) -> Tensors:
        """Return the transformed `example`, given those numbers as a float32 vector. This is traced into a graph."""


@dataclass(frozen=True)
class RandomCrop(Augmentation):
    """pix2pix's jitter: enlarge every tensor by `scale`, and crop it back to its size at a random offset."""

    scale: float = _PIX2PIX_SCALE
    label_names: Collection[str] = ("segmentation", "regions")  # these are resized without interpolation

    def sample_parameters(self, random: np.random.Generator, image_size: Size) -> Sequence[float]:
        max_top, max_left = (round(side * self.scale) - side for side in image_size)
        left = int(random.integers(max_left + 1))
        top = int(random.integers(max_top + 1))
        return top, left

    def apply(self, example: Tensors, parameters: tf.Tensor) -> Tensors:
        size = tuple(example["image"].shape[:2])
        enlarged_size = [round(side * self.scale) for side in size]
        top, left = tf.unstack(tf.cast(parameters, tf.int32), 2)

        def crop_tensor(name: str, tensor: tf.Tensor) -> tf.Tensor:
            _validate_sides(self, name, tuple(tensor.shape[:2]), size)
            if name in self.label_names:
                return _crop_nearest(tensor, enlarged_size, top, left)
            # Resizing is faster from float32 than from uint8, and slicing is faster with two axes than with three.
            rows = tf.reshape(tf.image.resize(tf.cast(tensor, tf.float32), enlarged_size), (enlarged_size[0], -1))
            channel_count = tensor.shape[2]
            cropped = tf.slice(rows, [top, left * channel_count], [size[0], size[1] * channel_count])
            rounded = tf.cast(cropped + 0.5, tensor.dtype) if tensor.dtype.is_integer else cropped
            return tf.reshape(rounded, tensor.shape)

        return _map_tensors(crop_tensor, example)


@dataclass(frozen=True)
class RandomFlip(Augmentation):
    """Reverses the columns with probability 0.5. For a view and its ray samples, that equals mirroring the tile."""

    excluded_names: Collection[str] = ()

    def sample_parameters(self, random: np.random.Generator, image_size: Size) -> Sequence[float]:
        return [random.random() >= 0.5]

    def apply(self, example: Tensors, parameters: tf.Tensor) -> Tensors:
        return tf.cond(
            parameters[0] > 0,
            lambda: _map_tensors(lambda _, tensor: tf.reverse(tensor, [1]), example, self.excluded_names),
            lambda: example,
        )


@dataclass(frozen=True)
class RandomRoll(Augmentation):
    """Shifts a 360° panorama's columns circularly, which equals rotating the tile. Narrower pairs are unchanged."""

    excluded_names: Collection[str] = ()

    def sample_parameters(self, random: np.random.Generator, image_size: Size) -> Sequence[float]:
        return [int(random.integers(image_size[1]))]

    def apply(self, example: Tensors, parameters: tf.Tensor) -> Tensors:
        if "wraps" not in example:
            raise ValueError(f"RandomRoll needs the tensor 'wraps' of a 360° geometry, but got {sorted(example)}.")
        shift = tf.cast(tf.reshape(parameters * example["wraps"], ()), tf.int32)

        def roll_tensor(name: str, tensor: tf.Tensor) -> tf.Tensor:
            _validate_sides(self, name, tensor.shape[1], example["image"].shape[1])
            return tf.roll(tensor, shift, 1)

        return _map_tensors(roll_tensor, example, (*_ROTATION_INVARIANT_NAMES, *self.excluded_names))


@dataclass(frozen=True)
class ColorJitter(Augmentation):
    """Multiplies each RGB channel of the tensors in `names` by one gain from [1 - strength, 1 + strength].

    All channels then share a second gain, from [1 - brightness_strength, 1 + brightness_strength].
    """

    strength: float
    names: Collection[str] = ("source", "rays")
    brightness_strength: float = 0.0

    def sample_parameters(self, random: np.random.Generator, image_size: Size) -> np.ndarray:
        gains = random.uniform(1 - self.strength, 1 + self.strength, 3)
        if self.brightness_strength:  # An unused draw would change the parameters of later augmentations.
            gains *= random.uniform(1 - self.brightness_strength, 1 + self.brightness_strength)
        return gains

    def apply(self, example: Tensors, parameters: tf.Tensor) -> Tensors:
        def scale_channels(image: tf.Tensor) -> tf.Tensor:
            # Whole rows, because TensorFlow broadcasts slowly along a short last axis.
            height, width, _ = image.shape
            rows = tf.cast(tf.reshape(image, (height, -1)), tf.float32) * tf.tile(parameters, [width])
            return tf.reshape(tf.cast(tf.minimum(rows + 0.5, 255.0), tf.uint8), image.shape)

        return example | {name: scale_channels(example[name]) for name in self.names}


def _crop_nearest(image: tf.Tensor, enlarged_size: Sequence[int], top: tf.Tensor, left: tf.Tensor) -> tf.Tensor:
    """Equals a nearest-neighbor resize and a crop, but copies whole rows and columns, which is three times faster."""
    height, width, _ = image.shape
    rows, columns = (
        (2 * (offset + tf.range(side)) + 1) * side // (2 * enlarged_side)
        for offset, side, enlarged_side in zip((top, left), (height, width), enlarged_size, strict=True)
    )
    by_column = tf.transpose(tf.reshape(tf.gather(image, rows), (height, -1)))
    cropped = tf.gather(tf.reshape(by_column, (width, -1)), columns)
    return tf.reshape(tf.transpose(tf.reshape(cropped, (-1, height))), image.shape)


def _map_tensors(
    function: Callable[[str, tf.Tensor], tf.Tensor], example: Tensors, excluded_names: Collection[str] = ()
) -> Tensors:
    return {name: tensor if name in excluded_names else function(name, tensor) for name, tensor in example.items()}


def _validate_sides(augmentation: Augmentation, name: str, sides: object, image_sides: object) -> None:
    if sides != image_sides:
        raise ValueError(f"{augmentation} cannot align {name!r}, of size {sides}, with 'image', of size {image_sides}.")
