"""The real pairs of an evaluation, and how their images are cropped and resized."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from xview_tf.artifacts.model_card import ModelCard
from xview_tf.config.image_size import FULL_CROP, Crop, Size
from xview_tf.data.labels import Palette
from xview_tf.data.pairs import Pair

RESAMPLING_BY_PROTOCOL = {"standard": Image.Resampling.BILINEAR, "sat2density": Image.Resampling.BICUBIC}


class Sample(NamedTuple):
    pair: Pair
    target: np.ndarray
    labels: np.ndarray | None  # the target's class indices
    source: np.ndarray | None  # uncropped, at its own size


class SourceFormat(NamedTuple):
    """The part of a source image that a method receives."""

    crop: Crop = FULL_CROP
    size: Size | None = None  # None keeps the full resolution

    @classmethod
    def from_card(cls, card: ModelCard) -> SourceFormat:
        """A model with a geometry samples the whole source at its full resolution."""
        return cls() if card.geometry else cls(card.get_crop(card.source_view), card.image_size)

    def apply(self, image: np.ndarray) -> np.ndarray:
        if self.size:
            return _prepare_as_in_training(image, self.crop, self.size)
        height, width = image.shape[:2]
        left, top, right, bottom = np.rint(np.multiply(self.crop, (width, height, width, height))).astype(int)
        return image[top : max(bottom, top + 1), left : max(right, left + 1)]

    def describe(self) -> str:
        part = "the whole source image" if self.crop == FULL_CROP else f"the source's crop {format_geometry(self.crop)}"
        return f"{part} at {format_geometry(self.size) if self.size else 'full resolution'}"


@dataclass(kw_only=True)
class EvaluationSet:
    description: str
    pairs: Sequence[Pair]
    training_pairs: Sequence[Pair]  # for the mean image and the memorization check
    leaked_pairs: Sequence[Pair] | None  # those of `pairs` that training has seen; None if unknown
    palette: Palette
    has_labels: bool
    protocol: str
    image_size: Size | None  # None if each real image keeps its own size
    reference_card: ModelCard | None = None  # the direction and the target's crop; None without source images
    source_format: SourceFormat = field(default_factory=SourceFormat)
    layout: str = ""
    has_seeded_split: bool = False
    shows_panoramas: bool = False  # real ones, as a geometry declares
    vehicle_pairs: Sequence[Pair] = ()  # to find the vehicle in; `pairs` if there are none
    notes: list[str] = field(default_factory=list)

    @property
    def target_view(self) -> str:
        return self.reference_card.target_view if self.reference_card else "ground"

    def read_sample(self, pair: Pair, with_labels: bool = False, with_source: bool = False) -> Sample:
        labels_view = f"{self.target_view}_labels" if with_labels else ""
        source_view = self.reference_card.source_view if with_source and self.reference_card else ""
        views = pair.read([view for view in (self.target_view, labels_view, source_view) if view])
        target = self.prepare_target(views[self.target_view], is_labels=False)
        labels = None
        if with_labels:
            colors = self.prepare_target(views[labels_view], is_labels=True)
            labels = self.palette.compute_indices(self.resize_image(colors, target.shape[:2], is_labels=True))
        return Sample(pair, target, labels, views.get(source_view))

    def resize_image(self, image: np.ndarray, size: Sequence[int], is_labels: bool = False) -> np.ndarray:
        """Return `image` at `size` (height, width), with the protocol's filter, or nearest-neighbor for labels."""
        if image.shape[:2] == tuple(size):
            return image
        resampling = Image.Resampling.NEAREST if is_labels else RESAMPLING_BY_PROTOCOL[self.protocol]
        return np.asarray(Image.fromarray(image).resize((size[1], size[0]), resampling))

    def prepare_target(self, image: np.ndarray, is_labels: bool) -> np.ndarray:
        """Return a whole target view at the crop and size that are scored."""
        card = self.reference_card
        if card and self.protocol == "standard":
            return _prepare_as_in_training(image, card.get_crop(card.target_view), card.image_size, is_labels)
        return self.resize_image(image, self.image_size or image.shape[:2], is_labels)


def format_geometry(values: Sequence[float]) -> str:
    """Return a size or a crop in the syntax of its flag."""
    separator = "," if len(values) == len(FULL_CROP) else "x"
    return separator.join(f"{value:g}" for value in values)


def _prepare_as_in_training(image: np.ndarray, crop: Crop, size: Size, is_labels: bool = False) -> np.ndarray:
    from xview_tf.networks.preprocessing import prepare_view  # deferred: image directories need no TensorFlow

    return prepare_view(image, crop, size, is_labels)
