"""Finds the capture car in perspective frames: the region R2 of H-Regions.

Variance does not identify it: road and sky vary as little between frames, and a glossy car varies more. Its outline
does, because that edge has the same position in every frame.
"""

import cv2
import numpy as np

from xview_tf.calibration.image_features import resize_image, select_distinct_images
from xview_tf.config.image_size import Size

_SIDE = 96  # frames are compared at this size
_MIN_V = 0.6  # of the outline; excludes the horizon, which is also a static edge
_MAX_SCENE_CORRELATION = 0.8  # frames above it come from a stationary car
_MIN_FRAME_COUNT, _MIN_SCENE_COUNT = 3, 2
_STATIC_EDGE_AGREEMENT = 0.6
_MIN_AREA_FRACTION = 0.02
_GRADIENT_SATURATION = 0.5
_MAX_EDGE_REWARD, _SLOPE_PENALTY, _OUTWARD_RISE_PENALTY = 0.15, 0.02, 0.5


def find_car_mask(frames: np.ndarray) -> np.ndarray:
    """Return the boolean (height, width) mask of the car in uint8 `frames` (count, height, width, 3), if any."""
    height, width = frames.shape[1:3]
    empty_mask = np.zeros((height, width), bool)
    first_row = round(_MIN_V * _SIDE)
    row_count = _SIDE - first_row
    edges = np.array([compute_edges(frame, (_SIDE, _SIDE))[first_row:] for frame in frames])
    # Scenes are compared in the upper half of these rows, which the car rarely covers.
    edges = edges[select_distinct_images(edges[:, : row_count // 2], _MAX_SCENE_CORRELATION)]
    if len(frames) < _MIN_FRAME_COUNT or len(edges) < _MIN_SCENE_COUNT:
        return empty_mask
    agreement = compute_edge_agreement(edges)
    outline = _trace_outline(agreement)
    # Only the run of columns around the center counts: a curb can be static in a corner for a whole sequence.
    run_ids = np.cumsum(outline == row_count)
    is_covered = (outline < row_count) & (run_ids == run_ids[_SIDE // 2])
    outline[~is_covered] = row_count
    if not is_covered[_SIDE // 2] or (row_count - outline).sum() < _MIN_AREA_FRACTION * _SIDE**2:
        return empty_mask
    if np.quantile(agreement[outline[is_covered], is_covered], 0.25) < _STATIC_EDGE_AGREEMENT:
        return empty_mask
    outline_v = (first_row + outline + 0.25) / _SIDE
    column_v = np.interp((np.arange(width) + 0.5) / width, (np.arange(_SIDE) + 0.5) / _SIDE, outline_v)
    return (np.arange(height)[:, None] + 0.5) / height >= column_v


def compute_edges(frame: np.ndarray, size: Size) -> np.ndarray:
    """Return the gradient of log luminance, which exposure does not affect: shape (*size, 2), length below 1."""
    log_luminance = np.log(resize_image(frame, size).mean(-1, dtype=np.float32) + 4)
    gradient = np.stack([cv2.Sobel(log_luminance, -1, *order) for order in [(1, 0), (0, 1)]], -1)
    return gradient / np.sqrt((gradient**2).sum(-1, keepdims=True) + _GRADIENT_SATURATION**2)


def compute_edge_agreement(edges: np.ndarray) -> np.ndarray:
    """Return each pixel's mean dot product over all pairs of different frames. Unrelated frames give about 0."""
    count = len(edges)
    return ((edges.sum(0) ** 2).sum(-1) - (edges**2).sum((0, -1))) / (count * (count - 1))


def _trace_outline(agreement: np.ndarray) -> np.ndarray:
    """Return each column's row on the Viterbi path along static edges. `len(agreement)` means no car in that column."""
    rewards = np.minimum(agreement - _STATIC_EDGE_AGREEMENT, _MAX_EDGE_REWARD)
    # The car has static interior edges too, so higher rows get larger rewards.
    rewards = np.where(rewards > 0, rewards * np.linspace(3, 0.1, len(rewards))[:, None], rewards)
    rewards = np.pad(rewards, ((0, 1), (0, 0)))
    rows = np.arange(len(rewards))
    row_steps = rows[:, None] - rows
    totals, backpointers = rewards[:, 0], []
    for column, column_rewards in enumerate(rewards.T[1:], 1):
        # The car's outline descends from its center. Penalizing the opposite keeps the path off curbs.
        outward_rise = np.maximum(row_steps if column <= _SIDE // 2 else -row_steps, 0)
        candidates = totals - _SLOPE_PENALTY * row_steps**2 - _OUTWARD_RISE_PENALTY * outward_rise
        backpointers.append(candidates.argmax(1))
        totals = candidates.max(1) + column_rewards
    outline = [totals.argmax()]
    for previous_rows in reversed(backpointers):
        outline.append(previous_rows[outline[-1]])
    return np.array(outline[::-1])
