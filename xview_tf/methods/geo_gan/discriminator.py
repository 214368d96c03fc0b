"""Small discriminators on the feature maps of frozen networks (Sauer et al. 2021, 2023)."""

from typing import Any

import keras
from keras import KerasTensor, layers, ops

from xview_tf.networks.geo import space_to_depth
from xview_tf.networks.rendering import WithPosition

_NEGATIVE_SLOPE = 0.2
_MAX_UNSTRIDED_SIDE = 16  # a larger feature map is halved
_DETAIL_GAIN = 4
_GRAM_SQUARING_COUNT = 3  # equal to 8 power iterations


def build_discriminator_head(shape: tuple[int, ...], width: int, name: str) -> keras.Model:
    """Return a model from feature maps of `shape` to a logit for each patch, which is also told the patch's row."""
    features = keras.Input(shape, name=f"{name}_features")
    stride = 2 if min(shape[:2]) > _MAX_UNSTRIDED_SIDE else 1
    x = SpectralConvolution(width, 1, name=f"{name}_projection")(features)
    x = WithPosition("rows", name=f"{name}_rows")(ops.leaky_relu(x, _NEGATIVE_SLOPE))
    x = ops.leaky_relu(SpectralConvolution(width, 3, stride, name=f"{name}_mix")(x), _NEGATIVE_SLOPE)
    return keras.Model(features, ops.cast(SpectralConvolution(1, 1, name=f"{name}_logits")(x), "float32"), name=name)


def extract_pixel_features(images: KerasTensor) -> KerasTensor:
    """Return one feature vector for each 4×4 block: its pixels, and their differences from their 3×3 means."""
    details = _DETAIL_GAIN * (images - ops.average_pool(images, 3, 1, "same"))
    return space_to_depth(space_to_depth(ops.concatenate([images, details], -1)))


class SpectralConvolution(layers.Layer):
    """A convolution whose kernel is divided by its largest singular value (Miyato et al. 2018).

    Unlike Keras' `SpectralNormalization`, it has no state, and the gradient passes through the division.
    """

    def __init__(self, filters: int, kernel_size: int, stride: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size, self.stride = filters, kernel_size, stride

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (self.kernel_size, self.kernel_size, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape, "lecun_normal", autocast=False, name="kernel")
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def call(self, x: KerasTensor) -> KerasTensor:
        kernel = self.kernel / compute_spectral_norm(ops.reshape(self.kernel, (-1, self.filters)))
        return ops.conv(x, ops.cast(kernel, x.dtype), self.stride, "same") + self.bias

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape[0], *(side // self.stride for side in input_shape[1:3]), self.filters


def compute_spectral_norm(matrix: KerasTensor) -> KerasTensor:
    """Return a differentiable estimate, from below, of the largest singular value of a tall `matrix`."""
    constant = ops.stop_gradient(matrix)
    gram = ops.transpose(constant) @ constant
    for _ in range(_GRAM_SQUARING_COUNT):
        gram = gram / ops.max(gram)
        gram = gram @ gram
    vector = ops.take(gram, ops.argmax(ops.max(gram, 0))[None], axis=1)
    return ops.sqrt(ops.sum(ops.square(matrix @ vector)) / ops.sum(ops.square(vector)))
