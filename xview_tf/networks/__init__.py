"""Layers and network builders. Importing this package registers every layer that `keras.saving.load_model` needs."""

from xview_tf.networks import (
    blocks,
    convolution,
    geo_gan,
    preprocessing,
    rendering,
    scene_preprocessing,
    synthesis_generator,
)

__all__ = [
    "blocks",
    "convolution",
    "geo_gan",
    "preprocessing",
    "rendering",
    "scene_preprocessing",
    "synthesis_generator",
]
