"""geo_gan's synthesis networks: U-Nets from the rendered view to the features that its images are drawn from."""

from collections.abc import Collection
from typing import Any, Literal

import keras
from keras import KerasTensor, layers, ops

from xview_tf.networks.attention import attend
from xview_tf.networks.geo import repeat_pixels
from xview_tf.networks.rendering import WrapColumns
from xview_tf.networks.scene_blocks import apply_convolution, normalize_pixels, project_channels

type Synthesis = Literal["residual", "plain"]

_WIDTHS = (32, 64, 96, 128)  # at capacity 1, from the finest level to the coarsest
LEVEL_COUNT = len(_WIDTHS)
_BLOCK_COUNTS = (1, 2, 3, 2)
_FIRST_ATTENTION_LEVEL = 2
_HEAD_COUNT, _HEAD_WIDTH = 2, 32  # the count is at capacity 1
_ATTENTION_INITIAL_VARIANCE = 0.1
_NOISE_GAIN = 0.5


@keras.saving.register_keras_serializable("xview_tf")
class ModulatedNormalization(layers.Layer):
    """Normalizes each pixel's RMS, and then scales and shifts each channel by a linear function of `embedding`."""

    def build(self, x_shape: tuple[int, ...], embedding_shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight((embedding_shape[-1], 2 * x_shape[-1]), "zeros", name="kernel")
        self.bias = self.add_weight((2 * x_shape[-1],), "zeros", name="bias")

    def call(self, x: KerasTensor, embedding: KerasTensor) -> KerasTensor:
        scale, shift = ops.split((ops.matmul(embedding, self.kernel) + self.bias)[:, None, None], 2, -1)
        return normalize_pixels(x) * (1 + scale) + shift

    def compute_output_shape(self, x_shape: tuple[int, ...]) -> tuple[int, ...]:
        return x_shape


def synthesize_features(
    view: KerasTensor,
    embedding: KerasTensor,
    noises: list[KerasTensor],
    capacity: int,
    wraps: KerasTensor | None,
    synthesis: Synthesis,
) -> KerasTensor:
    """Apply a U-Net whose decoder takes one of `noises` at each level, and is modulated by `embedding`.

    Args:
        synthesis: A "residual" decoder has several residual blocks at a level, self-attention at the coarse levels
            and bilinear upsampling. A "plain" one has two convolutions at each level.
    """
    widths = [capacity * width for width in _WIDTHS]
    skips = [project_channels(view, widths[0], "synthesis_in")]
    for level, width in enumerate(widths[1:], 1):
        skips.append(apply_convolution(ops.silu(skips[-1]), width, wraps, f"synthesis_down_{level}", stride=2))
    x = skips[-1]
    for level, width in reversed(list(enumerate(widths))):
        name = f"synthesis_{level}"
        if level < LEVEL_COUNT - 1:
            x = project_channels(x, width, f"{name}_up")
            x = (repeat_pixels(x) if synthesis == "plain" else upsample_bilinearly(x, wraps, name)) + skips[level]
        if synthesis == "plain":
            x = _apply_block(x, embedding, noises[level], wraps, name, activation="silu", variance=2.0)
            continue
        noise = _NOISE_GAIN * noises[level]
        for index in range(_BLOCK_COUNTS[level]):
            x += _apply_block(x, embedding, noise, wraps, f"{name}_block_{index}")
            if index == 0 and level >= _FIRST_ATTENTION_LEVEL:
                x += _apply_attention(normalize_pixels(x), capacity * _HEAD_COUNT, f"{name}_attention")
        x = normalize_pixels(x)
    return x if synthesis == "plain" else ops.silu(x)


def get_synthesis(layer_names: Collection[str]) -> Synthesis:
    """Return "plain" if a network with `layer_names` has that decoder, and otherwise "residual"."""
    return "plain" if "synthesis_0_first" in layer_names else "residual"


def upsample_bilinearly(x: KerasTensor, wraps: KerasTensor | None, name: str) -> KerasTensor:
    """Double the height and width. Where `wraps` is 1, the first and the last column are neighbors."""
    upsampling = layers.UpSampling2D(interpolation="bilinear", name=f"{name}_upsampling")
    if wraps is None:
        return upsampling(x)
    return layers.Cropping2D(2, name=f"{name}_cropping")(upsampling(WrapColumns(name=f"{name}_padding")(x, wraps)))


def _apply_attention(x: KerasTensor, head_count: int, name: str) -> KerasTensor:
    """Apply self-attention between all pixels. It has no positions, so rolling a panorama rolls the result."""
    _, height, width, channel_count = x.shape
    projections = project_channels(x, 3 * head_count * _HEAD_WIDTH, f"{name}_in")
    attended = attend(projections, height * width, _HEAD_WIDTH)
    attended = ops.reshape(attended, (-1, height, width, head_count * _HEAD_WIDTH))
    return project_channels(attended, channel_count, f"{name}_out", _ATTENTION_INITIAL_VARIANCE)


def _apply_block(
    x: KerasTensor, embedding: KerasTensor, noise: KerasTensor, wraps: KerasTensor | None, name: str, **options: Any
) -> KerasTensor:
    """Apply two convolutions, with the modulation between them. `options` are for the second."""
    width = x.shape[-1]
    x = apply_convolution(layers.Concatenate(name=f"{name}_noise")([x, noise]), width, wraps, f"{name}_first")
    x = ops.silu(ModulatedNormalization(name=f"{name}_norm")(x, embedding))
    return apply_convolution(x, width, wraps, f"{name}_second", **options)
