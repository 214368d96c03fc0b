"""The geo_gan method."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from xview_tf.artifacts.keras_archive import read_network_layer_names
from xview_tf.artifacts.model_card import ModelCard
from xview_tf.errors import ConfigurationError, UnavailableError
from xview_tf.geometry.cameras import Geometry, Panorama
from xview_tf.inference.loading import find_model
from xview_tf.methods.geo.renderer_method import RendererMethod
from xview_tf.methods.geo_gan.augmentation import RandomTileShift, RandomTileSymmetry
from xview_tf.methods.geo_gan.config import GeoGanConfig
from xview_tf.methods.geo_gan.features import (
    build_feature_extractor,
    compute_validation_distance,
    extract_central_features,
)
from xview_tf.methods.geo_gan.recipes import RECIPES
from xview_tf.methods.geo_gan.tasks import GeoGanTask, RegressionTask
from xview_tf.networks.appearance import APPEARANCE_SIZE, AppearanceStatistics, build_appearance_encoder
from xview_tf.networks.backbones.feature_networks import load_feature_network
from xview_tf.networks.geo_gan import build_geo_gan_network
from xview_tf.networks.preprocessing import Tensors, prepare_view, to_network_range
from xview_tf.networks.scene_networks import get_scene_grid
from xview_tf.networks.synthesis_generator import Generator
from xview_tf.networks.synthesis_networks import get_synthesis
from xview_tf.training.augmentation import Augmentation, ColorJitter, RandomFlip, RandomRoll
from xview_tf.training.config import SQUARE_IMAGE_SIZE
from xview_tf.training.trainer import Stage
from xview_tf.training.validation import RenderedBatch, SelectionMetric
from xview_tf.utils.parallel import READER_THREAD_COUNT, map_parallel
from xview_tf.utils.sampling import sample_evenly

_MIN_STEP_COUNT = 2200
_MAX_WEIGHT_DECAY, _MAX_DECAY_PAIR_COUNT = 0.3, 500  # More pairs get a decay in inverse proportion.
_REGRESSION_FRACTION = 1 / 8
_SQUARE_IMAGE_SIZE = (128, 128)
_TILE_STAGE_COUNT = 3
_APPEARANCE_PAIR_COUNT = 256


class GeoGanMethod(RendererMethod[GeoGanConfig]):
    """Saves the averaged weights with the lowest perceptual distance on the validation pairs."""

    selection_metric = SelectionMetric("perceptual", higher_is_better=False)

    def create_card(self, requested: GeoGanConfig, geometry: Geometry | None) -> ModelCard:
        card = replace(super().create_card(requested, geometry), appearance_size=APPEARANCE_SIZE)
        is_town = not requested.dataset.data  # It is already rendered at the card's size.
        has_default_size = not (requested.image_size or is_town) and card.image_size == SQUARE_IMAGE_SIZE
        return replace(card, image_size=_SQUARE_IMAGE_SIZE) if has_default_size else card

    def resolve_config(self, requested: GeoGanConfig) -> GeoGanConfig:
        config = super().resolve_config(requested)
        if not (config.scene_grid and config.synthesis):
            parent_layers = read_network_layer_names(find_model(config.init_from)) if config.init_from else set()
            config = replace(
                config,
                scene_grid=config.scene_grid or get_scene_grid(parent_layers),
                synthesis=config.synthesis or get_synthesis(parent_layers),
            )
        if config.weight_decay is None:
            scale = min(1.0, _MAX_DECAY_PAIR_COUNT / len(self.dataset.train))
            config = replace(config, weight_decay=_MAX_WEIGHT_DECAY * scale)
        if config.regression_steps is None:
            fraction = 0 if config.init_from else _REGRESSION_FRACTION  # Regression would blur a trained model.
            return replace(config, regression_steps=int(config.steps * fraction))
        if config.regression_steps >= config.steps:
            raise ConfigurationError(
                f"--regression_steps={config.regression_steps} leaves none of the run's {config.steps} steps for "
                "adversarial training. Lower it, or raise --steps."
            )
        return config

    def get_min_step_count(self, requested: GeoGanConfig) -> int:
        return _MIN_STEP_COUNT

    def build_network(self) -> keras.Model:
        assert self.preparation.rays
        backbone = None
        if self.config.tile_features:
            with _suggest_offline_method():
                backbone = load_feature_network(self.config.resnet, _TILE_STAGE_COUNT)
        has_segmentation = "segmentation" in self.card.outputs
        draws_vehicle = not (self.config.mask_vehicle and isinstance(self.card.geometry, Panorama))
        return build_geo_gan_network(
            self.preparation.rays,
            self.config.capacity,
            has_segmentation,
            backbone,
            self.config.scene_grid,
            self.config.synthesis,
            draws_vehicle,
        )

    def build_model(self) -> Generator:
        encoder = build_appearance_encoder(self.card.image_size, self._appearance_statistics)
        return Generator(self.preparation, self.build_network(), encoder)

    def build_stages(self, model: Generator) -> Sequence[Stage]:
        config = self.config
        with _suggest_offline_method():
            self._extractor = build_feature_extractor(config)
        regression_steps = config.regression_steps
        adversarial_steps = config.steps - regression_steps
        stages = [
            Stage("adversarial", adversarial_steps, GeoGanTask(model, config, adversarial_steps, self._extractor))
        ]
        if regression_steps:
            stages.insert(0, Stage("regression", regression_steps, RegressionTask(model, config, regression_steps)))
        return stages

    def create_augmentations(self) -> Sequence[Augmentation]:
        # "columns" says where each column looks, so rolling or flipping the view leaves the tile as it is.
        view_augmentations = [
            replace(augmentation, excluded_names=("tile",))
            for augmentation in super().create_augmentations()
            if isinstance(augmentation, RandomRoll | RandomFlip)
        ]
        recipe = RECIPES[self.config.recipe]
        color_jitter = ColorJitter(recipe.color_jitter, ("source", "rays", "tile"), recipe.brightness_jitter)
        shifts = [RandomTileShift()] if self.config.scene_grid == "tile" else []
        return color_jitter, RandomTileSymmetry(), *shifts, *view_augmentations

    def compute_metrics(self, batches: Iterable[RenderedBatch]) -> dict[str, float]:
        images = (np.concatenate([batch.outputs["image"], batch.inputs["image"]]) for batch in batches)
        return {"perceptual": compute_validation_distance(map(self._extract_features, images))}

    @cached_property
    def _extract_features(self) -> Callable[[np.ndarray], Tensors]:
        """A traced function from a uint8 batch to its feature maps."""

        def extract_features(images: tf.Tensor) -> Tensors:
            return extract_central_features(self._extractor, to_network_range({"images": images})["images"])

        spec = tf.TensorSpec((None, *self.card.image_size, 3), tf.uint8)
        return tf.function(extract_features, input_signature=[spec], autograph=False)

    @cached_property
    def _appearance_statistics(self) -> np.ndarray:
        """The `AppearanceStatistics` of a sample of the training photos."""
        layer = AppearanceStatistics(dtype="float32")
        photos = map_parallel(
            lambda pair: prepare_view(pair.read(["ground"])["ground"], self.card.ground_crop, self.card.image_size),
            sample_evenly(self.dataset.train, _APPEARANCE_PAIR_COUNT),
            READER_THREAD_COUNT,
            1,
        )
        return layer(to_network_range({"photos": np.stack(list(photos))})["photos"]).numpy()


@contextmanager
def _suggest_offline_method() -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        raise UnavailableError(
            f"{error} Such directories go in --resnet and --transformer. --method=geo needs no download."
        ) from error
