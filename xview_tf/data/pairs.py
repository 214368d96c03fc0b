"""The pair and data set types that every layout produces."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

import numpy as np

from xview_tf.data.identity import PairIdentity, identify_images
from xview_tf.data.jpeg import Resampling
from xview_tf.geometry.cameras import Geometry, Pose

VIEWS = ("aerial", "ground", "ground_labels", "aerial_labels")
IMAGE_VIEWS, LABEL_VIEWS = VIEWS[:2], VIEWS[2:]
SPLITS = ("train", "validation", "test")
HELD_OUT_SPLITS = SPLITS[1:]


@dataclass(frozen=True, slots=True)
class Pair(ABC):
    """An aerial tile and a street photo of one location.

    Attributes:
        name: Unique within the pair's split, without an extension.
        location_id: Pairs of one data set with equal values stay on one side of a seeded split.
        pose: The camera's difference from the data set's geometry.
        name_prefix: The split directory, which is prepended to `name` where names repeat within a split.
        position: WGS 84 latitude and longitude in degrees, if known.
        tile_metres: The tile's width on the ground, if known.
        tile_aspect: The tile's height divided by its width.
        site_id: Equal for pairs of one data set that certainly show the same spot. None means the whole location.
        overlapping_tiles: The digests of the data set's other tiles that overlap this one or are neighboring frames.
    """

    name: str
    location_id: str
    pose: Pose
    _: KW_ONLY
    name_prefix: str = ""
    position: tuple[float, float] | None = None
    tile_metres: float | None = None
    tile_aspect: float = 1.0
    site_id: int | None = None
    overlapping_tiles: tuple[int, ...] = ()

    @abstractmethod
    def read(self, views: Collection[str]) -> dict[str, np.ndarray]:
        """Return each of `views` at full size, as RGB uint8 (height, width, 3). Labels have exact palette colors."""

    def read_reduced(self, views: Collection[str], resamplings: Mapping[str, Resampling]) -> dict[str, np.ndarray]:
        """Like `read`, but a view with an entry in `resamplings` may be smaller, if that is faster."""
        return self.read(views)

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Return a cache key that changes whenever `read` would return other pixels, without decoding."""

    def compute_identity(self) -> PairIdentity:
        """Return the pair's identity by content. A subclass overrides this if it can avoid reading the pixels."""
        return identify_images(self.name, self.read(IMAGE_VIEWS))


@dataclass(frozen=True)
class PairDataset:
    """A data set's pairs by split.

    Attributes:
        description: The data's origin, then one sentence for each thing that was left out or assumed.
        views: The views that every pair has.
        palette: A key of `labels.PALETTES`.
        geometry: The data's own camera, if it has one.
        tile_metres: The width on the ground that all tiles share, if known.
        seeded_splits: The splits that `--split_seed` chose. They can change when pairs are added or removed.
        excluded: Pairs in no split, because they show some of a held-out pair's ground or the data excludes them.
        own_exclusions: Those of `excluded` that the data itself marks as excluded.
        layout: The name of the data's layout, or "town".
        credits: The distinct attributions of the images, sorted.
        manifest_path: The manifest that lists the pairs, if one does.
    """

    description: str
    views: tuple[str, ...]
    train: Sequence[Pair]
    validation: Sequence[Pair]
    test: Sequence[Pair]
    palette: str = "cityscapes"
    geometry: Geometry | None = None
    tile_metres: float | None = None
    seeded_splits: tuple[str, ...] = ()
    excluded: Sequence[Pair] = ()
    own_exclusions: Sequence[Pair] = ()
    layout: str = ""
    credits: tuple[str, ...] = ()
    manifest_path: Path | None = None

    def list_pairs(self) -> list[Pair]:
        """Return the training, validation, test and excluded pairs, in that order."""
        return [*self.train, *self.validation, *self.test, *self.excluded]


def make_names_unique(pairs: Sequence[Pair]) -> list[Pair]:
    """Return `pairs` with `name_prefix` prepended to each repeated name: a split can have both train/1 and test/1."""
    counts = Counter(pair.name.casefold() for pair in pairs)
    return [
        pair if counts[pair.name.casefold()] == 1 else replace(pair, name=pair.name_prefix + pair.name, name_prefix="")
        for pair in pairs
    ]
