"""Decodes every pair once, to identify it and to find overlapping tiles. The result is cached on disk."""

import contextlib
import hashlib
import logging
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xview_tf.data.file_pair import FilePair
from xview_tf.data.identity import IDENTITY_TYPE, PairIdentity, identify_images
from xview_tf.data.images import get_file_status
from xview_tf.data.pairs import IMAGE_VIEWS
from xview_tf.data.tile_overlap import TileFeatures, extract_tile_features, find_overlapping_tiles
from xview_tf.errors import UserError
from xview_tf.utils.atomic_write import write_atomically
from xview_tf.utils.parallel import READER_THREAD_COUNT, map_parallel
from xview_tf.utils.progress import create_progress_bar

logger = logging.getLogger(__name__)

_CACHE_VERSION = 1  # increment with any change to decoding, identities or overlap detection
_MIN_CACHED_BYTES = 2**21  # smaller data sets are scanned in well under a second
_MAX_CACHE_FILE_COUNT = 32


class ContentScan(NamedTuple):
    """What the pixels say about a sequence of n pairs.

    Attributes:
        identities: One for each pair.
        tile_aspects: Each tile's height divided by its width, in pixels.
        overlaps: Indices of two pairs whose tiles overlap, shape (m, 2). Of equal tiles, only the first is listed.
    """

    identities: list[PairIdentity]
    tile_aspects: list[float]
    overlaps: np.ndarray


def scan_content(pairs: Sequence[FilePair], find_overlaps: bool) -> ContentScan:
    """Return the scan of `pairs`, from the cache if no file has changed. Without `find_overlaps` there are none."""
    cache_path = _compute_cache_path(pairs, find_overlaps)
    scan = _read_cache(cache_path) if cache_path else None
    if scan is None:
        scan = _scan_pairs(pairs, find_overlaps, show_progress=cache_path is not None)
        if cache_path:
            _write_cache(cache_path, scan)
    return scan


def _scan_pairs(pairs: Sequence[FilePair], find_overlaps: bool, show_progress: bool) -> ContentScan:
    def scan_pair(pair: FilePair) -> tuple[PairIdentity, float, TileFeatures | None]:
        images = pair.read(IMAGE_VIEWS)
        height, width, _ = images["aerial"].shape
        features = extract_tile_features(images["aerial"]) if find_overlaps else None
        return identify_images(pair.name, images), height / width, features

    results = map_parallel(scan_pair, pairs, READER_THREAD_COUNT, READER_THREAD_COUNT)
    progress = create_progress_bar(
        results, total=len(pairs), desc="Scanning", unit="pair", leave=False, disable=not show_progress
    )
    identities, tile_aspects = [], []
    distinct_tiles: dict[int, tuple[int, TileFeatures]] = {}
    for index, (identity, tile_aspect, features) in enumerate(progress):
        identities.append(identity)
        tile_aspects.append(tile_aspect)
        if features:
            distinct_tiles.setdefault(identity.tile, (index, features))
    pair_indices = np.array([index for index, _ in distinct_tiles.values()], np.int32)
    overlaps = find_overlapping_tiles([features for _, features in distinct_tiles.values()])
    return ContentScan(identities, tile_aspects, pair_indices[overlaps])


def _compute_cache_path(pairs: Sequence[FilePair], find_overlaps: bool) -> Path | None:
    """Return a path that depends on every image file's status, or None if the data set is too small to cache."""
    reader = pairs[0].reader
    panels = [reader.panels.get(view) for view in IMAGE_VIEWS]
    digest = hashlib.sha256(ascii([_CACHE_VERSION, find_overlaps, panels, reader.panel_count]).encode())
    byte_count = 0
    for pair in pairs:
        for file in dict.fromkeys(pair.files[: len(IMAGE_VIEWS)]):
            status = get_file_status(pair.reader.resolve_file(file))
            byte_count += status.st_size
            # Unpacking an archive restores the modification time, but not the change time.
            key = pair.name, file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            digest.update(ascii(key).encode())
    if byte_count < _MIN_CACHED_BYTES:
        return None
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return cache_home / "xview_tf" / "scans" / f"{digest.hexdigest()}.npz"


def _read_cache(path: Path) -> ContentScan | None:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            identities = [PairIdentity(*row) for row in arrays["identities"].tolist()]
            scan = ContentScan(identities, arrays["tile_aspects"].tolist(), arrays["overlaps"])
    except OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile:
        return None
    with contextlib.suppress(OSError):
        path.touch()  # the least recently used files are evicted
    return scan


def _write_cache(path: Path, scan: ContentScan) -> None:
    try:
        with write_atomically(path) as partial:
            identities = np.array(scan.identities, IDENTITY_TYPE)
            np.savez(partial, identities=identities, tile_aspects=scan.tile_aspects, overlaps=scan.overlaps)
        for old_path in sorted(path.parent.glob("[!.]*.npz"), key=os.path.getmtime)[:-_MAX_CACHE_FILE_COUNT]:
            old_path.unlink()
    except (OSError, UserError) as error:
        logger.warning("The scan of the data is not cached (%s). Set XDG_CACHE_HOME to a writable directory.", error)
