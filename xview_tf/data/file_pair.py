"""Pairs that are read from image files."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from xview_tf.config.image_size import Size
from xview_tf.data.dataset_index import IndexEntry
from xview_tf.data.identity import PairIdentity, identify_images
from xview_tf.data.images import get_file_status, read_image
from xview_tf.data.jpeg import Resampling
from xview_tf.data.labels import Palette, read_labels
from xview_tf.data.pairs import IMAGE_VIEWS, LABEL_VIEWS, Pair
from xview_tf.errors import InvalidInputError


@dataclass(frozen=True, eq=False)
class PairReader:
    """What the pairs of one data set share. `DatasetIndex` describes the fields."""

    root: Path
    views: tuple[str, ...]
    palette: Palette
    panels: Mapping[str, int] = field(default_factory=dict)
    panel_count: int = 0
    panel_aspect: float = 1.0

    def create_pair(self, entry: IndexEntry) -> FilePair:
        return FilePair(
            entry.name,
            entry.location_id or entry.qualified_name,
            entry.pose,
            tuple(entry.files[view] for view in self.views),
            self,
            name_prefix=entry.split_directory,
            position=entry.position,
            tile_metres=entry.tile_metres,
        )

    def resolve_file(self, file: str) -> str:
        return os.path.join(self.root, file)  # noqa: PTH118 (pathlib is slow, and this runs for every file)

    def check_strip_size(self, size: Size, path: Path) -> None:
        """Raise InvalidInputError unless `size` is that of `panel_count` panels side by side."""
        height, width = size
        if width % self.panel_count or abs(width / self.panel_count - self.panel_aspect * height) > 1:
            shape = "square panels" if self.panel_aspect == 1 else f"panels of --panel_aspect={self.panel_aspect:g}"
            raise InvalidInputError(
                f"{path} is {width} wide and {height} high, which is not {self.panel_count} {shape} side by side. "
                "Remove it, or correct --layout, --panels or --panel_aspect."
            )

    def read_strip(self, path: Path) -> list[np.ndarray]:
        """Return a strip's panels from the left, as RGB uint8."""
        strip = read_image(path)
        self.check_strip_size((strip.shape[0], strip.shape[1]), path)
        return np.hsplit(strip, self.panel_count)


@dataclass(frozen=True, slots=True)
class FilePair(Pair):
    """A pair on disk.

    Attributes:
        files: One path for each of the reader's views.
        identity: The identity, if it has been computed already.
    """

    files: tuple[str, ...]
    reader: PairReader
    identity: PairIdentity | None = None

    def get_path(self, view: str) -> Path:
        return self.reader.root / self.files[self.reader.views.index(view)]

    def read(self, views: Collection[str]) -> dict[str, np.ndarray]:
        return self.read_reduced(views, {})

    def read_reduced(self, views: Collection[str], resamplings: Mapping[str, Resampling]) -> dict[str, np.ndarray]:
        images: dict[str, np.ndarray] = {}
        panels: list[np.ndarray] = []
        for view in views:
            path = self.get_path(view)
            if view in self.reader.panels:
                panels = panels or self.reader.read_strip(path)
                image = np.ascontiguousarray(panels[self.reader.panels[view]])
                if view in LABEL_VIEWS:
                    image = self.reader.palette.quantize(image, f"The {view} panel of {path}")
            elif view in LABEL_VIEWS:
                image = self.reader.palette.quantize(read_labels(path), str(path))
            else:
                image = read_image(path, resampling=resamplings.get(view))
            images[view] = image
        return images

    def compute_identity(self) -> PairIdentity:
        views = [view for view in IMAGE_VIEWS if view in self.reader.views]
        return self.identity or identify_images(self.name, self.read(views))

    def compute_fingerprint(self) -> str:
        reader = self.reader
        parts = [reader.palette.key, f"{reader.panels} of {reader.panel_count}", *reader.views]
        for file in dict.fromkeys(self.files):
            path = reader.resolve_file(file)
            status = get_file_status(path)
            parts.append(f"{path} {status.st_size} {status.st_mtime_ns}")
        return "\n".join(parts)
