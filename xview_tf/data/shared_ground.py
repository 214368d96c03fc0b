"""Tests whether pairs show the same ground as other pairs."""

import itertools
from collections.abc import Sequence

import numpy as np

from xview_tf.data.content_scan import scan_content
from xview_tf.data.file_pair import FilePair
from xview_tf.data.pairs import Pair
from xview_tf.data.positions import find_nearby_pairs


def find_shared_ground(pairs: Sequence[Pair], others: Sequence[Pair]) -> np.ndarray:
    """Return, for each of `pairs`, whether it shows ground that one of `others` shows, as a boolean array.

    That is the case if they have the same site, if their tiles overlap or are consecutive frames, or if their
    positions are near enough for an overlap. Both sequences must come from one `load_dataset` call. Nothing is decoded.
    """
    sites = {_get_site(pair) for pair in others}
    tiles = {digest for pair in others for digest in pair.overlapping_tiles}
    is_shared = [
        _get_site(pair) in sites or (bool(pair.overlapping_tiles) and pair.compute_identity().tile in tiles)
        for pair in pairs
    ]
    return np.array(is_shared, bool) | find_nearby_pairs(pairs, others)


def remove_shared_ground(pairs: Sequence[Pair], others: Sequence[Pair]) -> list[Pair]:
    """Return those of `pairs` for which `find_shared_ground` is false."""
    return list(itertools.compress(pairs, ~find_shared_ground(pairs, others)))


def find_overlaps_across_datasets(pairs: Sequence[Pair], others: Sequence[Pair]) -> set[int]:
    """Return the tile digests of those of `pairs` that overlap a tile of `others`, which are of another data set.

    Unless every tile has a position and a width, all are decoded and matched by keypoints. The town overlaps no file.
    """
    files, other_files = ([pair for pair in group if isinstance(pair, FilePair)] for group in (pairs, others))
    if not (files and other_files):
        return set()
    if all(pair.position and pair.tile_metres for pair in [*files, *other_files]):
        nearby = itertools.compress(files, find_nearby_pairs(files, other_files))
        return {pair.compute_identity().tile for pair in nearby}
    scan = scan_content([*files, *other_files], find_overlaps=True)
    tiles = [identity.tile for identity in scan.identities]
    own_tiles, other_tiles = set(tiles[: len(files)]), set(tiles[len(files) :])
    edges = np.concatenate([scan.overlaps, scan.overlaps[:, ::-1]]).tolist()
    return own_tiles & {tiles[first] for first, second in edges if tiles[second] in other_tiles}


def _get_site(pair: Pair) -> int | str:
    return pair.location_id if pair.site_id is None else pair.site_id
