"""The interface of a trained model, shared by Keras files, exports and servers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from xview_tf.artifacts.model_card import ModelCard
from xview_tf.data.bit_depth import convert_to_uint8
from xview_tf.data.images import read_image
from xview_tf.errors import ConfigurationError, InvalidInputError
from xview_tf.geometry.cameras import BASIC_POSE_LENGTH, DEFAULT_POSE, POSE_LENGTH, Pose, list_unused_pose_fields
from xview_tf.utils.parallel import READER_THREAD_COUNT, map_parallel

MIN_OPTIMIZED_IMAGE_COUNT = 256  # With fewer, `Model.optimize` takes longer than it saves.
MAX_SEED = 2**31 - 1
MAX_FIELD_OF_VIEW, MAX_HORIZONTAL_FIELD_OF_VIEW = 180, 360

Outputs = dict[str, np.ndarray]
ImageLike = np.ndarray | Image.Image | str | os.PathLike[str]


class PreparedInput(NamedTuple):
    """One source image, ready to be rendered."""

    source: Any  # in the back end's own representation
    pose: Pose
    appearance: np.ndarray | None  # float32, shape (card.appearance_size,); None is the typical appearance


class Model(ABC):
    """A trained model.

    `predict` is `prepare_image` followed by `render_batch`. Both are thread-safe, so a caller can prepare the next
    images while a batch is rendered.
    """

    card: ModelCard
    batch_size = 8  # the batch size that suits the device
    concurrency = 1  # the number of batches that are worth rendering at once

    def predict(
        self,
        images: Sequence[ImageLike] | ImageLike,
        poses: Sequence[Sequence[float | None]] | None = None,
        *,
        seed: int | None = None,
        appearance: ImageLike | None = None,
        outputs: Sequence[str] | None = None,
    ) -> Outputs:
        """Return a batch for each output, by name. Images are uint8; heights and depth are float32 tile widths.

        Args:
            images: Whole source images of any sizes: paths, PIL images or uint8 arrays of shape (height, width, 3).
                A single image gives a batch of one.
            poses: One `Pose` for each image. The default is the model's own camera.
            seed: Samples an appearance, for a model that has an appearance input.
            appearance: A photo whose appearance is used, in place of `seed`.
            outputs: The subset of `card.outputs` to compute. The default is all of them.

        Raises:
            InvalidInputError: An image or a pose is invalid, or their counts differ.
            ConfigurationError: The model lacks a requested output or an appearance input.
        """
        if isinstance(images, Image.Image | str | os.PathLike) or (isinstance(images, np.ndarray) and images.ndim == 3):
            images = [images]
        pose_rows = [DEFAULT_POSE] * len(images) if poses is None else poses
        if not len(images) or len(pose_rows) != len(images):
            raise InvalidInputError(
                f"Expected at least one image and one pose for each, got {len(images)} and {len(pose_rows)}."
            )
        if missing_outputs := set(outputs or ()) - set(self.card.outputs):
            raise ConfigurationError(f"The model has no output {min(missing_outputs)!r}. It has {self.card.outputs}.")
        appearance_code = self.resolve_appearance(seed, appearance)

        def prepare_input(index: int) -> PreparedInput:
            pose = validate_pose(self.card, pose_rows[index])
            return self.prepare_image(load_image(images[index]), pose, appearance_code)

        prepared = map_parallel(prepare_input, range(len(images)), READER_THREAD_COUNT, len(images))
        return self.render_batch(list(prepared), outputs)

    def optimize(self, outputs: Sequence[str] | None = None) -> None:  # noqa: B027
        """Spend a few seconds now on rendering `outputs` faster, with LiteRT or reduced precision where they help."""

    def resolve_appearance(self, seed: int | None = None, photo: ImageLike | None = None) -> np.ndarray | None:
        """Return the appearance code that `seed` or `photo` selects, or None (typical) if neither is given."""
        if seed is None and photo is None:
            return None
        if not self.card.appearance_size:
            flag = "appearance" if seed is None else "seed"
            raise ConfigurationError(
                f"--{flag} selects an appearance, but this {self.card.method} model has no appearance input. Omit it."
            )
        if seed is None:
            assert photo is not None
            return self.encode_appearance(load_image(photo))
        if photo is not None:
            raise ConfigurationError("--seed and --appearance both select the appearance. Give one of them.")
        if not isinstance(seed, int | np.integer) or not 0 <= seed <= MAX_SEED:
            raise ConfigurationError(f"--seed={seed} is not an integer from 0 to {MAX_SEED}.")
        return self.sample_appearance(int(seed))

    def prepare_file(
        self, path: Path, pose: Pose = DEFAULT_POSE, appearance: np.ndarray | None = None
    ) -> PreparedInput:
        """Return `prepare_image` of the image in `path`."""
        return self.prepare_image(read_image(path), pose, appearance)

    @abstractmethod
    def prepare_image(
        self, image: np.ndarray, pose: Pose = DEFAULT_POSE, appearance: np.ndarray | None = None
    ) -> PreparedInput:
        """Do the per-image work on an RGB uint8 `image`. A model without a geometry ignores `pose`."""

    @abstractmethod
    def render_batch(self, prepared: Sequence[PreparedInput], outputs: Sequence[str] | None = None) -> Outputs:
        """Return a batch for each of `outputs`, which defaults to `card.outputs`."""

    @abstractmethod
    def sample_appearance(self, seed: int) -> np.ndarray:
        """Return the appearance code of `seed`: float32, shape (card.appearance_size,)."""

    @abstractmethod
    def encode_appearance(self, photo: np.ndarray) -> np.ndarray:
        """Return the appearance code of an RGB uint8 `photo` of the target view."""

    def stack_appearances(self, prepared: Sequence[PreparedInput]) -> np.ndarray:
        """Return the inputs' appearance codes, shape (batch, card.appearance_size). The typical code is zero."""
        typical = np.zeros(self.card.appearance_size, np.float32)
        return np.stack([typical if item.appearance is None else item.appearance for item in prepared])


def load_image(image: ImageLike) -> np.ndarray:
    """Return a path's or a PIL image's upright pixels, or a validated array: uint8, shape (height, width, 3)."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image).expanduser())
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith(("I", "F")):  # `convert` would clip these modes' values at 255
            upright = Image.fromarray(convert_to_uint8(np.asarray(upright), "The PIL image"))
        image = np.asarray(upright.convert("RGBA"))[..., :3]
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise InvalidInputError(
            "Expected a path, a PIL image or a uint8 array of shape (height, width, 3), "
            f"got {pixels.dtype} of shape {pixels.shape}."
        )
    return pixels


def validate_pose(card: ModelCard, values: Sequence[float | None], origin: str = "The pose") -> Pose:
    """Return `values` as a `Pose`. A NaN horizon means None.

    Raises:
        InvalidInputError: A value is out of range, or sets a field that the model's camera does not have.
    """
    numbers = np.array(values, float)
    if numbers.shape not in ((BASIC_POSE_LENGTH,), (POSE_LENGTH,)):
        raise InvalidInputError(f"{origin} must have {BASIC_POSE_LENGTH} or {POSE_LENGTH} numbers, got {values}.")
    pose = Pose(*numbers.tolist())
    if pose.horizon is not None and np.isnan(pose.horizon):
        pose = pose._replace(horizon=None)
    is_finite = all(abs(value or 0) <= np.finfo(np.float32).max for value in pose)
    is_in_range = (
        0 <= pose.field_of_view <= MAX_FIELD_OF_VIEW
        and 0 <= pose.horizontal_field_of_view <= MAX_HORIZONTAL_FIELD_OF_VIEW
    )
    if not (is_finite and is_in_range):
        raise InvalidInputError(
            f"{origin} must be finite, with field_of_view from 0 to {MAX_FIELD_OF_VIEW} and "
            f"horizontal_field_of_view from 0 to {MAX_HORIZONTAL_FIELD_OF_VIEW}, got {pose}."
        )
    if unused_fields := list_unused_pose_fields(card.geometry, pose):
        raise InvalidInputError(
            f"{origin} sets {unused_fields[0]}, which this {card.method} model's camera does not have. Omit it."
        )
    return pose
