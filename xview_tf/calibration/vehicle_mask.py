"""Finds the capture vehicle and the black nadir in a set of panoramas.

A vehicle's outline is an edge with the same position in every scene. Panoramas are clustered by the edges below the
horizon, which separates the vehicles. In each cluster, the mask is the region that static edges separate from the
horizon. Curbs and lane markings can be static too, but they end at the horizon and enclose nothing.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from scipy import ndimage
from scipy.cluster import hierarchy
from scipy.spatial import distance

from xview_tf.calibration.car_mask import compute_edge_agreement, compute_edges
from xview_tf.calibration.image_features import compute_correlations, resize_image
from xview_tf.calibration.samples import select_distinct_scenes, select_evenly
from xview_tf.data.pairs import Pair

MASK_SIZE = (128, 256)
_FIRST_ROW = 74  # v = 0.58; the horizon, which is also a static edge, is above it
_MAX_PAIR_COUNT = 200
_MAX_CLUSTER_DISTANCE = 0.75  # 1 minus the mean correlation of edges
_MIN_CLUSTER_SIZE = 4
# An edge is static above `_MIN_AGREEMENT + _AGREEMENT_MARGIN / cluster size`, since small clusters agree by chance.
_MIN_AGREEMENT, _AGREEMENT_MARGIN = 0.3, 1.0
_GAP_KERNEL = np.ones((3, 3), np.uint8)
_OPENING_KERNEL = np.ones((9, 9), np.uint8)
_MIN_AREA_FRACTION = 0.01
_MAX_BLACK_LEVEL = 8


def find_vehicle_mask(pairs: Sequence[Pair]) -> np.ndarray:
    """Return the union of the vehicles and black nadirs in up to 200 of `pairs`, whose street views are panoramas.

    The result is boolean with shape `MASK_SIZE`, covers the whole uncropped image, and is all false if there is none.
    """
    views = (pair.read(["ground"])["ground"] for pair in select_evenly(pairs, _MAX_PAIR_COUNT))
    return compute_vehicle_mask([resize_image(view, MASK_SIZE) for view in views])


def find_prepared_mask(pairs: Sequence[Pair], prepare_labels: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
    """Return `find_vehicle_mask` after `prepare_labels`, a crop and resize of an RGB image, or None if empty."""
    mask = prepare_labels(np.dstack([find_vehicle_mask(pairs)] * 3).astype(np.uint8))[..., 0] > 0
    return mask if mask.any() else None


def compute_vehicle_mask(panoramas: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Return the mask of `find_vehicle_mask` for uint8 RGB `panoramas`, with the size of the first."""
    views = np.array([resize_image(panorama, MASK_SIZE) for panorama in panoramas])
    mask = np.zeros(MASK_SIZE, bool)
    mask[len(mask) - max(map(_count_nadir_rows, views)) :] = True
    edges = np.array([compute_edges(view, MASK_SIZE)[_FIRST_ROW:] for view in views[select_distinct_scenes(views)]])
    for cluster in _cluster_edges(edges):
        is_static = compute_edge_agreement(cluster) > _MIN_AGREEMENT + _AGREEMENT_MARGIN / len(cluster)
        mask[_FIRST_ROW:] |= _find_enclosed_region(is_static)
    return resize_image(mask.astype(np.float32), panoramas[0].shape[:2]) > 0.5


def _count_nadir_rows(view: np.ndarray) -> int:
    """Return the number of black rows at the bottom, or 0 if the whole ground is black, as it can be at night."""
    is_black = np.quantile(view[_FIRST_ROW:].max(-1), 0.98, axis=1) <= _MAX_BLACK_LEVEL
    return int(np.argmin(is_black[::-1]))


def _cluster_edges(edges: np.ndarray) -> list[np.ndarray]:
    """Return the whole set and each of its clusters, omitting those that are too small."""
    if len(edges) < _MIN_CLUSTER_SIZE:
        return []
    distances = distance.squareform(np.maximum(1 - compute_correlations(edges), 0), checks=False)
    labels = hierarchy.fcluster(hierarchy.linkage(distances, "average"), _MAX_CLUSTER_DISTANCE, "distance")
    clusters = [edges[labels == label] for label in np.unique(labels)]
    return [edges, *(cluster for cluster in clusters if len(cluster) >= _MIN_CLUSTER_SIZE)]


def _find_enclosed_region(is_static: np.ndarray) -> np.ndarray:
    """Return the pixels that adjoin the last row and that static edges separate from the first row."""
    is_barrier = cv2.dilate(is_static.astype(np.uint8), _GAP_KERNEL) > 0
    # The image's sides act as barriers, which is right for a partial panorama and harmless for a whole one.
    is_enclosed = ~_select_components(~is_barrier, row=0)
    # Opening removes lines that enclose nothing.
    is_enclosed = cv2.morphologyEx(is_enclosed.astype(np.uint8), cv2.MORPH_OPEN, _OPENING_KERNEL) > 0
    region = _select_components(is_enclosed, row=-1)
    return region if region.sum() >= _MIN_AREA_FRACTION * np.prod(MASK_SIZE) else np.zeros_like(region)


def _select_components(mask: np.ndarray, row: int) -> np.ndarray:
    """Return the connected components of `mask` that have a pixel in `row`."""
    labels, _ = ndimage.label(mask)
    return mask & np.isin(labels, labels[row])
