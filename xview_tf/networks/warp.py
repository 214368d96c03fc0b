"""Resampling of one image through a geometry, from its full resolution and without aliasing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from xview_tf.config.image_size import FULL_CROP, Crop, Size
from xview_tf.geometry.cameras import (
    BASIC_POSE_LENGTH,
    DEFAULT_POSE,
    POSE_LENGTH,
    Array,
    Geometry,
    Panorama,
    Perspective,
    wraps_horizontally,
)

# From (u, v, pose, array library) in the whole target to (x, y, is_visible) in the whole source, all from 0 to 1.
CoordinateMap = Callable[..., tuple[Array, Array, Array]]
Sampler = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_BAND_RATIO = 3  # rows whose footprints are within this factor are sampled together
_MIN_FOOTPRINT = 1 / 2000  # of the source's side: one pixel or less in any usual image
_PROBES_PER_ROW = 4  # several, since the ground can begin in the middle of a row
_SOURCE_MARGIN = 0.1  # footprints this far outside the source count too, since a pose may move them inside
_ROUNDING_TOLERANCE = 1e-3  # pixels; keeps rounding from doubling the samples of a one-to-one warp
_MAX_BAND_SIDE = 4096  # samples along each axis of a projective band, which bounds the memory
_MAX_FLOAT_PIXELS = 4096**2  # of a projective warp's source, which takes 12 bytes a pixel
# Per output pixel, vertically and horizontally. Gathering is slow, and curved sampling grids alias less than lines do.
_MAX_GATHERED_SAMPLES = (16, 8)


def complete_poses(poses: Array) -> tf.Tensor:
    """Return float32 poses of shape (..., POSE_LENGTH), with the default value in each field that `poses` lacks."""
    poses = tf.cast(poses, tf.float32) if tf.is_tensor(poses) else tf.constant(np.array(poses, np.float32))
    if poses.shape[-1] == POSE_LENGTH:
        return poses
    if poses.shape[-1] not in (BASIC_POSE_LENGTH, None):
        raise ValueError(f"A pose has {BASIC_POSE_LENGTH} or {POSE_LENGTH} numbers, but poses has shape {poses.shape}.")
    defaults = tf.constant(np.array(DEFAULT_POSE, np.float32))[tf.shape(poses)[-1] :]
    defaults = tf.broadcast_to(defaults, tf.concat([tf.shape(poses)[:-1], tf.shape(defaults)], 0))
    return tf.ensure_shape(tf.concat([poses, defaults], -1), (*poses.shape[:-1], POSE_LENGTH))


@dataclass(frozen=True)
class Warp:
    """Averages, for each output pixel, as many bilinear samples as there are source pixels in its footprint.

    That is dozens near the horizon and one below the camera, so rows are processed in bands of similar footprints.
    Pixels that the source does not cover are 0.
    """

    geometry: Geometry
    map_coordinates: CoordinateMap
    size: Size
    crop: Crop = FULL_CROP
    compute_homography: Callable[[tf.Tensor], tf.Tensor] | None = None  # `map_coordinates` by pose, if projective
    source_is_view: bool = False  # then a 360° source wraps horizontally

    @classmethod
    def between_views(cls, geometry: Geometry, direction: str, size: Size, crop: Crop = FULL_CROP) -> Warp:
        """Create the warp from the tile to `crop` of the view ("a2g"), or from the view to `crop` of the tile."""
        source_is_view = direction == "g2a"
        map_coordinates = geometry.to_view if source_is_view else geometry.to_tile
        if not isinstance(geometry, Perspective):
            return cls(geometry, map_coordinates, size, crop, source_is_view=source_is_view)

        def compute_homography(pose: tf.Tensor) -> tf.Tensor:
            view_to_tile = geometry.compute_inverse_homography(pose, ops)
            return tf.linalg.inv(view_to_tile) if source_is_view else view_to_tile

        return cls(geometry, map_coordinates, size, crop, compute_homography, source_is_view)

    def __call__(self, image: tf.Tensor, pose: Array) -> tf.Tensor:
        """Return `image`, of shape (height, width, 3), resampled to float32 (*size, 3) in the same value range."""
        image, pose = tf.convert_to_tensor(image), complete_poses(pose)
        if self.compute_homography:
            image = _convert_to_float(image)
        source_size = tf.cast(tf.shape(image)[:2], tf.float32)
        wraps = self.source_is_view and wraps_horizontally(self.geometry, FULL_CROP, pose, ops)
        sampler = None if self.compute_homography else _create_image_sampler(image, wraps)
        left, top, right, bottom = self.crop
        height, width = self.size
        first_rows, row_counts, footprints = _group_rows(self._get_footprints(pose))

        def append_band(index: tf.Tensor, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            first_row, row_count = tf.cast(first_rows[index], tf.float32), row_counts[index]
            footprint_pixels = tf.reduce_max(footprints[index] * source_size, axis=1)
            sample_counts = tf.cast(tf.math.ceil(footprint_pixels - _ROUNDING_TOLERANCE), tf.int32)
            limits = _MAX_GATHERED_SAMPLES if sampler else tf.maximum(_MAX_BAND_SIDE // tf.stack([row_count, width]), 1)
            vertical_count, horizontal_count = tf.unstack(tf.clip_by_value(sample_counts, 1, limits))
            rows = first_row + compute_pixel_centers(row_count * vertical_count) * tf.cast(row_count, tf.float32)
            v = top + rows / height * (bottom - top)
            u = left + compute_pixel_centers(width * horizontal_count) * (right - left)
            x, y, is_visible = self.map_coordinates(u[None], v[:, None], pose, ops)
            if sampler:
                samples = sampler(x, tf.where(is_visible, y, -1.0))
            else:
                samples = tf.where(is_visible[..., None], self._apply_homography(image, pose, u, v), 0.0)
            samples = tf.reduce_mean(tf.reshape(samples, [row_count, vertical_count, -1]), 1)
            band = tf.reduce_mean(tf.reshape(samples, [row_count, width, horizontal_count, 3]), 2)
            return index + 1, tf.concat([output, band], 0)

        # A loop in the graph keeps it small, which shortens every start-up and every export.
        _, output = tf.while_loop(
            lambda index, _: index < tf.size(row_counts),
            append_band,
            (0, tf.zeros((0, width, 3))),
            shape_invariants=(tf.TensorShape(()), tf.TensorShape((None, width, 3))),
            parallel_iterations=1,
        )
        return tf.ensure_shape(output, (height, width, 3))

    def _apply_homography(self, image: tf.Tensor, pose: tf.Tensor, u: tf.Tensor, v: tf.Tensor) -> tf.Tensor:
        """Sample `image` on the grid of the evenly spaced target coordinates `u` and `v`."""
        assert self.compute_homography
        height, width = tf.unstack(tf.cast(tf.shape(image)[:2], tf.float32))
        # The operation puts pixel centers on integers.
        to_pixels = tf.stack([[width, 0.0, -0.5], [0.0, height, -0.5], [0.0, 0.0, 1.0]])
        step_u, step_v = (
            (axis[-1] - axis[0]) / tf.cast(tf.maximum(tf.size(axis) - 1, 1), tf.float32) for axis in (u, v)
        )
        from_pixels = tf.stack([[step_u, 0.0, u[0]], [0.0, step_v, v[0]], [0.0, 0.0, 1.0]])
        matrix = tf.reshape(to_pixels @ self.compute_homography(pose) @ from_pixels, [1, 9])
        # The operation fixes the last entry at 1, and it is 0 when the first sample lies on the horizon.
        last_entry = tf.where(matrix[0, 8] == 0, 1e-12, matrix[0, 8])
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=image[None],
            transforms=matrix[:, :8] / last_entry,
            output_shape=[tf.size(v), tf.size(u)],
            fill_value=0.0,
            interpolation="BILINEAR",
        )[0]

    def _get_footprints(self, pose: tf.Tensor) -> tf.Tensor:
        """Return the geometry's footprints, or compute them if `pose` has its own horizontal span or horizon."""
        if not isinstance(self.geometry, Panorama):
            return tf.constant(self._default_footprints)
        return tf.cond(
            (pose[4] > 0) | ~tf.math.is_nan(pose[5]),
            lambda: self._compute_footprints(pose, ops),
            lambda: tf.constant(self._default_footprints),
        )

    @cached_property
    def _default_footprints(self) -> np.ndarray:
        return self._compute_footprints(DEFAULT_POSE, np).astype("float32")

    def _compute_footprints(self, pose: Array, library: Any) -> Array:
        """Return each row's largest source displacement per output pixel, as (row, target axis, source axis)."""
        left, top, right, bottom = self.crop
        height, width = self.size
        u = library.linspace(float(left), float(right), width + 1)
        v = library.linspace(float(top), float(bottom), _PROBES_PER_ROW * height + 1)
        x, y, is_visible = self.map_coordinates(*library.meshgrid(u, v), pose, library)
        is_inside = is_visible & (library.maximum(abs(x - 0.5), abs(y - 0.5)) < 0.5 + _SOURCE_MARGIN)
        is_valid = is_inside[:-1, :-1] & is_inside[1:, :-1] & is_inside[:-1, 1:]
        y_steps, x_steps = (abs(library.stack([axis[1:, :-1], axis[:-1, 1:]]) - axis[:-1, :-1]) for axis in (y, x))
        if self.source_is_view and isinstance(self.geometry, Panorama):
            x_steps = library.minimum(x_steps, abs(1 - x_steps))  # a step across the seam is a short one
        steps = library.where(is_valid, library.stack([y_steps, x_steps], 1), 0.0)
        largest_steps = library.max(library.reshape(steps, (2, 2, height, -1)), -1)
        return library.transpose(largest_steps, (2, 0, 1)) * library.array([[float(_PROBES_PER_ROW)], [1.0]])


def _convert_to_float(image: tf.Tensor) -> tf.Tensor:
    """Return `image` as float32, downscaled to `_MAX_FLOAT_PIXELS` if it is larger."""
    size = tf.cast(tf.shape(image)[:2], tf.float32)
    scale = tf.sqrt(_MAX_FLOAT_PIXELS / tf.reduce_prod(size))
    return tf.cond(
        scale < 1,
        lambda: tf.image.resize(image, tf.cast(tf.math.ceil(size * scale), tf.int32), antialias=True),
        lambda: tf.cast(image, tf.float32),
    )


def _group_rows(footprints: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the first row, the row count and the largest footprint of each run of rows with similar footprints."""
    relative_sizes = tf.maximum(tf.reduce_max(footprints, (1, 2)) / _MIN_FOOTPRINT, 1.0)
    levels = tf.floor(tf.math.log(relative_sizes) / math.log(_BAND_RATIO))
    band_indices = tf.cumsum(tf.pad(tf.cast(tf.not_equal(levels[1:], levels[:-1]), tf.int32), [[1, 0]]))
    band_count = band_indices[-1] + 1
    row_counts = tf.math.unsorted_segment_sum(tf.ones_like(band_indices), band_indices, band_count)
    band_footprints = tf.math.unsorted_segment_max(footprints, band_indices, band_count)
    return tf.cumsum(row_counts, exclusive=True), row_counts, band_footprints


def _create_image_sampler(image: tf.Tensor, wraps: bool | tf.Tensor) -> Sampler:
    """Return `create_batch_sampler`'s function for one image and grids of shape (rows, columns).

    It is one native operation, and several times as fast, but XLA and LiteRT do not have that operation.
    """
    padded = _pad_edges(image[None], wraps)
    height, width = tf.unstack(tf.cast(tf.shape(image)[:2], tf.float32))

    def sample_grid(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        # A box is (top, left, bottom, right), from 0 to 1 between the centers of the first and last pixel of `padded`.
        row, column = (value * (side / (side + 2)) + 0.5 / (side + 2) for value, side in ((y, height), (x, width)))
        # This is `tf.stack([row, column, row, column], -1)`, which copies one number at a time and is far slower.
        corners = tf.bitcast(tf.complex(row, column), tf.float64)
        boxes = tf.reshape(tf.bitcast(tf.complex(corners, corners), tf.float32), (-1, 4))
        samples = tf.image.crop_and_resize(padded, boxes, tf.zeros(tf.size(x), tf.int32), (1, 1))
        return tf.reshape(samples, (*tf.unstack(tf.shape(x)), image.shape[-1]))

    return sample_grid


def _pad_edges(images: tf.Tensor, wraps: bool | tf.Tensor) -> tf.Tensor:
    """Pad a batch by one pixel before and two after: columns circularly where `wraps` is true, and else with zeros."""
    if wraps is False:
        return tf.pad(images, [[0, 0], [1, 2], [1, 2], [0, 0]])
    wraps = tf.convert_to_tensor(wraps)[..., None, None, None]
    before, after = (tf.where(wraps, edge, tf.zeros_like(edge)) for edge in (images[:, :, -1:], images[:, :, :2]))
    return tf.pad(tf.concat([before, images, after], 2), [[0, 0], [1, 2], [0, 0], [0, 0]])


def create_batch_sampler(images: tf.Tensor, wraps: bool | tf.Tensor = False) -> Sampler:
    """Return a function that interpolates `images` bilinearly on grids of (x, y) in [0, 1], with 0 beyond the edges.

    Args:
        images: Float32 of shape (batch, height, width, channels), for grids of shape (batch, rows, columns).
        wraps: Whether the left and right edges join: a bool, or a boolean tensor with one element for each image.
    """
    height, width = tf.shape(images)[1], tf.shape(images)[2]
    pixels = tf.reshape(_pad_edges(images, wraps), [-1, images.shape[-1]])
    row_stride = width + 3

    def sample_grid(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        column, row = (
            tf.clip_by_value(position * tf.cast(side, tf.float32) + 0.5, 0.0, tf.cast(side + 1, tf.float32))
            for position, side in ((x, width), (y, height))
        )
        index = tf.cast(row, tf.int32) * row_stride + tf.cast(column, tf.int32)
        index += tf.range(tf.shape(images)[0])[:, None, None] * (height + 3) * row_stride
        corners = tf.gather(pixels, tf.stack([index, index + 1, index + row_stride, index + row_stride + 1]))
        # Channels go first because TensorFlow broadcasts slowly along a short last axis.
        upper_left, upper_right, lower_left, lower_right = tf.unstack(ops.moveaxis(corners, -1, 1), 4)
        column_fraction, row_fraction = column - tf.floor(column), row - tf.floor(row)
        upper = upper_left + (upper_right - upper_left) * column_fraction
        lower = lower_left + (lower_right - lower_left) * column_fraction
        return ops.moveaxis(upper + (lower - upper) * row_fraction, 0, -1)

    return sample_grid


def compute_pixel_centers(count: int | tf.Tensor) -> tf.Tensor:
    """Return the centers of `count` equal intervals of [0, 1]."""
    total = tf.cast(count, tf.float32)
    return (tf.range(total) + 0.5) / total
