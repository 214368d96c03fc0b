"""The base class of every method."""

import logging
import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Literal

import keras
import numpy as np

from xview_tf.artifacts.model_card import ModelCard
from xview_tf.artifacts.run_directory import StoredRun
from xview_tf.config.image_size import Size
from xview_tf.config.options import serialize_options
from xview_tf.data.pairs import Pair, PairDataset
from xview_tf.errors import ConfigurationError, InvalidInputError
from xview_tf.geometry.cameras import DEFAULT_POSE, Geometry, Panorama, list_unused_pose_fields
from xview_tf.geometry.storage import load_geometry
from xview_tf.methods.configuration import create_conflict_error
from xview_tf.methods.hooks import Hooks
from xview_tf.networks.preprocessing import Preparation
from xview_tf.networks.synthesis_generator import Generator
from xview_tf.training.augmentation import Augmentation, RandomCrop, RandomFlip
from xview_tf.training.config import SQUARE_IMAGE_SIZE, RunConfig
from xview_tf.training.fine_tuning import copy_weights_by_name
from xview_tf.training.input_pipeline import InputPipeline
from xview_tf.training.snapshot import Snapshot
from xview_tf.training.trainer import Stage
from xview_tf.training.validation import RenderedBatch, RenderedPair, SelectionMetric
from xview_tf.utils.sampling import sample_evenly

logger = logging.getLogger(__name__)

_VALIDATIONS_PER_RUN = 10
_MIN_VALIDATION_INTERVAL, _MIN_SELECTION_INTERVAL, _MAX_VALIDATION_INTERVAL = 50, 20, 5000  # steps
_BATCH_NORM_PAIR_COUNT, _BATCH_NORM_BATCH_SIZE = 64, 16
_EQUIRECTANGULAR_IMAGE_SIZE = (128, 256)
_EQUIRECTANGULAR_ASPECTS = (2 / math.sqrt(2), 2 * math.sqrt(2))  # nearer to 2:1 than to 1:1 or 4:1
_MIN_PANORAMA_DEGREES = 180
_ASPECT_SAMPLE_COUNT = 5


class Method[ConfigT: RunConfig](ABC):
    """How one kind of model is built, trained and validated. A subclass defines `build_network` and `build_stages`.

    The constructor resolves everything that depends on the data. The methods that it calls take the requested
    configuration as an argument; all others read `self.config`, which is complete.

    Attributes:
        labels: Whether the model has a "segmentation" output: never, always, or if the data has labels.
        selection_metric: Chooses the model to save among the validated ones. None saves the latest.
        accepts_discriminator: Whether `build_stages` uses `hooks.discriminator`.
        card: The description of the model that this run trains.
        preparation: The preprocessing layer, which the input pipeline and the saved model share.
    """

    labels: ClassVar[Literal["unused", "required", "optional"]] = "unused"
    selection_metric: ClassVar[SelectionMetric | None] = None
    accepts_discriminator: ClassVar[bool] = False

    def __init__(
        self, requested: ConfigT, dataset: PairDataset, hooks: Hooks | None = None, stored_run: StoredRun | None = None
    ) -> None:
        self.dataset = dataset
        self.hooks = hooks or Hooks()
        self.stored_run = stored_run
        if self.hooks.discriminator and not self.accepts_discriminator:
            raise ConfigurationError(f"--method={requested.method} does not use a discriminator function. Remove it.")
        self.check_dataset(requested)
        geometry = None if requested.preprocessing == "resized" else self.resolve_geometry(requested)
        self.card = self.create_card(requested, geometry)
        self.preparation = self.build_preparation(requested)
        self.config = self.resolve_config(requested)

    @abstractmethod
    def build_network(self) -> keras.Model:
        """Return a functional model from a dict of the preparation's tensors to a dict of `card.outputs`.

        Images are in [-1, 1], with shape (batch, *card.image_size, 3). Further outputs serve only the losses. This is
        called twice, for the model that trains and for the float32 copy that is saved.
        """

    @abstractmethod
    def build_stages(self, model: Generator) -> Sequence[Stage]:
        """Return the stages that train `model`, in order. Their steps add up to `config.steps`."""

    def check_dataset(self, requested: ConfigT) -> None:
        """Raise `InvalidInputError` if the data lacks training pairs, or labels that the model needs."""
        data = requested.dataset.data or "The town"
        if not self.dataset.train:
            raise InvalidInputError(f"{data} has no training pairs. Add a train split, or lower --test_share.")
        if requested.preprocessing == "resized" and any(pair.pose != DEFAULT_POSE for pair in self.dataset.train):
            logger.warning("%s has no geometry, so it does not use the pairs' poses.", requested.method)
        label_view = _get_label_view(requested)
        if self._has_segmentation(requested) and label_view not in self.dataset.views:
            raise InvalidInputError(
                f"This {requested.method} run needs {label_view}, and {data} has none. Write them with "
                "`python -m xview_tf.label`, or use a method that needs none, such as x_pix2pix or h_pix2pix."
            )

    def resolve_geometry(self, requested: ConfigT) -> Geometry:
        """Return the geometry of `--geometry`, of the data, of the stored run or of `estimate_geometry`, in that order.

        Raises:
            ConfigurationError: It differs from the stored run's, or does not support a pair's pose.
        """
        stored = self.stored_run.card.geometry if self.stored_run else None
        if requested.geometry and (not stored or "geometry" in requested.explicit_flags):
            geometry, origin = load_geometry(requested.geometry), f"--geometry={requested.geometry}"
        elif self.dataset.geometry and not requested.geometry:
            geometry, origin = self.dataset.geometry, "the data's geometry.json"
        else:
            geometry, origin = stored or self.estimate_geometry(requested), "the estimated geometry"
        if stored and geometry != stored:
            raise create_conflict_error(requested.run_dir, [f"{origin} describes another camera"])
        for pair in self.dataset.list_pairs():
            if unused_fields := list_unused_pose_fields(geometry, pair.pose):
                raise ConfigurationError(
                    f"The pair {pair.name} has its own {unused_fields[0]}, which {origin} cannot apply. Remove that "
                    f"column, or write a geometry for these pairs with {format_calibrate_command(requested)}."
                )
        return geometry

    def estimate_geometry(self, requested: ConfigT) -> Geometry:
        """Return a geometry when neither the flags nor the data give one. The default raises `ConfigurationError`."""
        raise ConfigurationError(
            f"--method={requested.method} needs a geometry. Pass --geometry=sva or --geometry=cvusa for those data "
            f"sets, or run {format_calibrate_command(requested)} and pass --geometry=geometry.json."
        )

    def create_card(self, requested: ConfigT, geometry: Geometry | None) -> ModelCard:
        """Return the model's card. A subclass adds its outputs or `appearance_size` with `dataclasses.replace`."""
        return ModelCard(
            method=requested.method,
            preprocessing=requested.preprocessing,
            direction=requested.direction,
            image_size=requested.image_size or self._choose_image_size(requested, geometry or self.dataset.geometry),
            aerial_crop=requested.aerial_crop,
            ground_crop=requested.ground_crop,
            geometry=geometry,
            outputs=("image", "segmentation") if self._has_segmentation(requested) else ("image",),
            palette=self.dataset.palette,
            tile_metres=requested.dataset.tile_metres or self.dataset.tile_metres,
            data=serialize_options(requested.dataset),
            credits=self.dataset.credits,
        )

    def build_preparation(self, requested: ConfigT) -> Preparation:
        """Return the preprocessing layer for `self.card`."""
        return Preparation(self.card.redact_paths().to_record())

    def resolve_config(self, requested: ConfigT) -> ConfigT:
        """Return `requested` with a value for every default that depends on the data."""
        step_count = requested.steps or self.count_steps(requested)
        min_interval = _MIN_SELECTION_INTERVAL if self.selection_metric else _MIN_VALIDATION_INTERVAL
        interval = min(max(step_count // _VALIDATIONS_PER_RUN, min_interval), _MAX_VALIDATION_INTERVAL)
        return replace(
            requested,
            image_size=self.card.image_size,
            steps=step_count,
            validate_every=requested.validate_every or interval,
        )

    def count_steps(self, requested: ConfigT) -> int:
        """Return the run's length when `steps` is not set: `epochs` passes over the training pairs."""
        return requested.epochs * math.ceil(len(self.dataset.train) / requested.batch_size)

    def build_model(self) -> Generator:
        """Return the model that is trained and saved. Override this to add an appearance encoder."""
        return Generator(self.preparation, self.build_network())

    def load_initial_weights(self, model: Generator, parent: Generator) -> None:
        """Copy the weights of the `--init_from` model into `model`, which must have the same layers."""
        copy_weights_by_name(parent, model, self.config.init_from)

    def list_training_pairs(self) -> tuple[Sequence[Pair], Sequence[int] | None]:
        """Return the pairs to train on, and one epoch as indices into them. None visits each pair once."""
        return self.dataset.train, None

    def create_augmentations(self) -> Sequence[Augmentation]:
        """Return the random transformations of a training example, in order. `--noaugment` skips them."""
        return RandomCrop(), RandomFlip()

    @cached_property
    def target_mask(self) -> np.ndarray | None:
        """True at the pixels that the losses leave out, with shape `card.image_size`. Validation leaves them out."""
        return None

    def create_constant_tensors(self) -> dict[str, np.ndarray]:
        """Return arrays by name to add to every training example, before the augmentations transform it."""
        return {}

    def finalize_snapshot(self, snapshot: Snapshot, training_pipeline: InputPipeline) -> None:
        """Adjust the float32 copy of the model before it is validated and saved. This never affects training.

        The default re-estimates batch normalization's statistics, which training gathers with dropout on.
        """
        snapshot.estimate_batch_norm(training_pipeline.iterate_batches(_BATCH_NORM_PAIR_COUNT, _BATCH_NORM_BATCH_SIZE))

    def compute_metrics(self, batches: Iterable[RenderedBatch]) -> dict[str, float]:
        """Return validation metrics by name, to add to "psnr", "ssim" and "mean_image_psnr".

        In `batches`, the pixels of `target_mask` are gray in both the generated and the real images.
        """
        return {}

    def get_gallery_images(self, rendered: RenderedPair) -> dict[str, np.ndarray]:
        """Return one gallery row: uint8 RGB images by column heading."""
        images = {"Source": rendered.read_source_thumbnail(self.card)} if self.card.geometry else {}
        images["Warped source" if self.card.geometry else "Source"] = rendered.inputs["source"]
        images |= {"Generated": rendered.outputs["image"], "Real": rendered.inputs["image"]}
        if "segmentation" in rendered.outputs:
            images["Generated labels"] = rendered.outputs["segmentation"]
            images["Real labels"] = rendered.inputs["segmentation"]
        return images

    def create_animation(self, snapshot: Snapshot) -> bytes | None:
        """Return a WebP animation for the final gallery, or None."""
        return None

    def _has_segmentation(self, requested: ConfigT) -> bool:
        if self.stored_run:  # Labels that appear later do not change a network that has started training.
            return "segmentation" in self.stored_run.card.outputs
        has_labels = _get_label_view(requested) in self.dataset.views
        return self.labels == "required" or (self.labels == "optional" and has_labels)

    def _choose_image_size(self, requested: ConfigT, geometry: Geometry | None) -> Size:
        if not requested.dataset.data:
            return get_town_image_size(requested)
        if not isinstance(geometry, Panorama) or requested.direction != "a2g":
            return SQUARE_IMAGE_SIZE
        left, top, right, bottom = requested.ground_crop
        pairs = sample_evenly(self.dataset.train, _ASPECT_SAMPLE_COUNT)
        spans = [pair.pose.horizontal_field_of_view or geometry.horizontal_field_of_view for pair in pairs]
        if statistics.median(spans) * (right - left) <= _MIN_PANORAMA_DEGREES:
            return SQUARE_IMAGE_SIZE
        shapes = [pair.read(["ground"])["ground"].shape for pair in pairs]
        aspect = statistics.median(width / height for height, width, _ in shapes) * (right - left) / (bottom - top)
        min_aspect, max_aspect = _EQUIRECTANGULAR_ASPECTS
        return _EQUIRECTANGULAR_IMAGE_SIZE if min_aspect <= aspect < max_aspect else requested.panorama_image_size


def get_town_image_size(config: RunConfig) -> Size:
    """Return the size to render the built-in town at. Its default camera depends on this size."""
    is_perspective = config.dataset.town_camera == "perspective"
    return config.image_size or (SQUARE_IMAGE_SIZE if is_perspective else config.panorama_image_size)


def format_calibrate_command(config: RunConfig) -> str:
    """Return the command that writes a geometry for the run's data, for use in messages."""
    return f"`python -m xview_tf.calibrate --data={config.dataset.data} --output=geometry.json`"


def _get_label_view(config: RunConfig) -> str:
    return "ground_labels" if config.direction == "a2g" else "aerial_labels"
