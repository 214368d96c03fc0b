"""The geo method."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import keras
from keras import layers

from xview_tf.artifacts.model_card import IMAGE_OUTPUTS
from xview_tf.data.pairs import Pair
from xview_tf.methods.conditional_gan.method import check_discriminator_is_used
from xview_tf.methods.custom_network import apply_generator_builder, load_generator_builder
from xview_tf.methods.geo import regularization
from xview_tf.methods.geo.config import GeoConfig
from xview_tf.methods.geo.renderer_method import RendererMethod
from xview_tf.methods.geo.task import GeoTask
from xview_tf.networks.geo import build_geo_network
from xview_tf.networks.synthesis_generator import Generator
from xview_tf.training.augmentation import Augmentation, ColorJitter
from xview_tf.training.fine_tuning import copy_weights_by_name
from xview_tf.training.trainer import Stage
from xview_tf.training.validation import SelectionMetric

logger = logging.getLogger(__name__)

_MIN_STEP_COUNT, _MIN_TEXTURED_STEP_COUNT = 200, 400


class GeoMethod(RendererMethod[GeoConfig]):
    """Saves the model with the highest validation PSNR."""

    selection_metric = SelectionMetric("psnr", higher_is_better=True)
    accepts_discriminator = True

    def resolve_config(self, requested: GeoConfig) -> GeoConfig:
        check_discriminator_is_used(requested, self.hooks)
        weight_decay = requested.weight_decay
        if weight_decay is None:
            weight_decay = regularization.MAX_WEIGHT_DECAY * self._compute_regularization_scale()
        texture = requested.texture and not requested.generator
        return super().resolve_config(replace(requested, weight_decay=weight_decay, texture=texture))

    def get_min_step_count(self, requested: GeoConfig) -> int:
        return _MIN_TEXTURED_STEP_COUNT if requested.texture else _MIN_STEP_COUNT

    def build_network(self) -> keras.Model:
        assert self.preparation.rays
        has_segmentation = "segmentation" in self.card.outputs
        network = build_geo_network(self.preparation.rays, self.config.capacity, has_segmentation, self.config.texture)
        return self._replace_finishing_layers(network, self.config.generator) if self.config.generator else network

    def build_stages(self, model: Generator) -> Sequence[Stage]:
        return [Stage("geo", self.config.steps, GeoTask(model, self.config, self.hooks.discriminator))]

    def load_initial_weights(self, model: Generator, parent: Generator) -> None:
        # The texture layers start as the identity, so either model may lack them.
        copy_weights_by_name(parent, model, self.config.init_from, optional_prefixes=("texture_",))

    def list_training_pairs(self) -> tuple[Sequence[Pair], Sequence[int] | None]:
        if not (self.config.mix_town and self.config.dataset.data):
            return super().list_training_pairs()
        pairs, epoch_indices = regularization.mix_synthetic_pairs(self.dataset.train, self.card)
        if epoch_indices:
            logger.info("Half of each epoch comes from the built-in town. --nomix_town turns that off.")
        return pairs, epoch_indices

    def create_augmentations(self) -> Sequence[Augmentation]:
        strength = regularization.MAX_COLOR_JITTER * self._compute_regularization_scale()
        color_jitter = [ColorJitter(strength, names=("source", "rays"))] if strength else []
        return [*color_jitter, *super().create_augmentations()]

    def _compute_regularization_scale(self) -> float:
        return regularization.compute_regularization_scale(len(self.dataset.train))

    def _replace_finishing_layers(self, network: keras.Model, reference: str) -> keras.Model:
        """Return `network` with the caller's function after the renderer.

        The function's source has seven channels: the projected ground, and the rendered objects' color and opacity.
        """
        rendered = layers.Concatenate(name="rendered")([network.output["objects"], network.output["cover"]])
        upsampled = layers.UpSampling2D(name="rendered_upsampling")(rendered)
        source = layers.Concatenate(name="custom_source")([network.input["source"], upsampled])
        output_names = [name for name in self.card.outputs if name in IMAGE_OUTPUTS]
        images = apply_generator_builder(load_generator_builder(reference, self.hooks), reference, source, output_names)
        return keras.Model(network.input, network.output | images, name="custom")
