"""The tile in polar form: sampled outwards from the camera, along the direction of each of the view's columns."""

from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from xview_tf.config.image_size import Crop, Size
from xview_tf.geometry.cameras import DEFAULT_POSE, Array, Geometry, wraps_horizontally
from xview_tf.networks.warp import Warp, complete_poses, compute_pixel_centers, create_batch_sampler

RAY_SAMPLE_COUNT = 48  # along each direction
HEIGHT_MAP_SIDE = 128
RESIZED_TILE_SIZE = (160, 160)  # the samples resolve no more than this, and a larger tile would only take longer
_MIN_DISTANCE = 0.02  # of the first sample, in tile widths
_MIN_RANGE = 0.25  # the lower bound of the last sample's distance, in tile widths
_RANGE_QUANTILE = 0.8  # the fraction of directions that are sampled up to the tile's edge
_DISTANCE_EXPONENT = 1.5  # samples are denser near the camera, where objects look larger
_HORIZON_DISTANCE = 100  # tile widths; ground this far away projects onto the horizon


def resize_tile(tile: tf.Tensor) -> tf.Tensor:
    """Return `tile` as float32 (*RESIZED_TILE_SIZE, 3), antialiased."""
    return tf.image.resize(tile, RESIZED_TILE_SIZE, antialias=True)


class Rays:
    """The sampling grid, of shape (RAY_SAMPLE_COUNT, view width), for `crop` of a view at the output `size`."""

    def __init__(self, geometry: Geometry, size: Size, crop: Crop) -> None:
        if geometry.station is None:
            raise ValueError("Cannot compute rays from a homography alone: geometry.station is None.")
        self.geometry, self.station, self.size, self.crop = geometry, geometry.station, size, crop
        self.circular_padding: bool = wraps_horizontally(geometry, crop)
        self._warp = Warp(geometry, self.map_to_tile, (RAY_SAMPLE_COUNT, size[1]))

    @cached_property
    def distances(self) -> list[float]:
        """Each sample's distance from the camera, in tile widths."""
        return self._compute_distance((np.arange(RAY_SAMPLE_COUNT) + 0.5) / RAY_SAMPLE_COUNT).tolist()

    def sample_tile(self, tile: tf.Tensor, pose: Array) -> tf.Tensor:
        """Return the tile's colors on the grid, as float32 (RAY_SAMPLE_COUNT, view width, 3)."""
        return self._warp(resize_tile(tile), pose)

    def compute_elevations(self, pose: Array) -> tf.Tensor:
        """Return the elevation in radians of the ray through each 2×2 pixel block, as (height / 2, width / 2, 1)."""
        height, width = (side // 2 for side in self.size)
        u, v = self.map_crop_to_view(compute_pixel_centers(width)[None], compute_pixel_centers(height)[:, None])
        _, _, slopes = self.geometry.compute_rays(u, v, complete_poses(pose), ops)
        return tf.broadcast_to(tf.atan(slopes), (height, width))[..., None]

    def project_to_tile(self, values: tf.Tensor, poses: Array) -> tf.Tensor:
        """Resample values on the grid to the tile. Ground outside the view is 0.

        Args:
            values: Shape (batch, RAY_SAMPLE_COUNT, any width, channels).
            poses: One pose for each batch element.

        Returns:
            Shape (batch, HEIGHT_MAP_SIDE, HEIGHT_MAP_SIDE, channels).
        """
        fields = tf.transpose(complete_poses(poses))
        pose = fields[..., None, None]
        camera_x, camera_y = self.station.x + pose[1], self.station.y + pose[2]
        centers = compute_pixel_centers(HEIGHT_MAP_SIDE)
        right = centers[None] - camera_x
        down = (centers[:, None] - camera_y) * self.station.tile_aspect
        distance = tf.maximum(tf.sqrt(right**2 + down**2), _MIN_DISTANCE)
        row = ((distance - _MIN_DISTANCE) / (self._max_distance - _MIN_DISTANCE)) ** (1 / _DISTANCE_EXPONENT)
        # A direction belongs to the column in which it meets the horizon.
        scale = _HORIZON_DISTANCE / distance
        x, y = camera_x + scale * right, camera_y + scale * down / self.station.tile_aspect
        u, _, is_visible = self.geometry.to_view(x, y, pose, ops)
        column = (u - self.crop[0]) / (self.crop[2] - self.crop[0])
        sampler = create_batch_sampler(values, wraps_horizontally(self.geometry, self.crop, fields, ops))
        return tf.where(is_visible[..., None], sampler(column, row), 0.0)

    def map_to_tile(self, column: Array, row: Array, pose: Array, library: Any) -> tuple[Array, Array, Array]:
        """Return the tile's (x, y, True) at the grid coordinates `column` and `row`, which run from 0 to 1."""
        u, _ = self.map_crop_to_view(column, 0)
        right, down, _ = self.geometry.compute_rays(u, self._horizon, pose, library)
        distance = self._compute_distance(row)
        x = self.station.x + pose[1] + distance * right
        y = self.station.y + pose[2] + distance * down / self.station.tile_aspect
        return x, y, distance > 0

    def map_crop_to_view(self, column: Array, row: Array) -> tuple[Array, Array]:
        """Return the whole view's (u, v) at `column` and `row`, which run from 0 to 1 within the crop."""
        left, top, right, bottom = self.crop
        return left + column * (right - left), top + row * (bottom - top)

    def _compute_distance(self, row: Array) -> Array:
        return _MIN_DISTANCE + (self._max_distance - _MIN_DISTANCE) * row**_DISTANCE_EXPONENT

    @cached_property
    def _horizon(self) -> float:
        """The v whose rays are closest to horizontal. Each column takes its direction from there."""
        v = np.linspace(0, 1, 257)
        _, _, slopes = self.geometry.compute_rays(np.full_like(v, 0.5), v)
        return float(v[np.argmin(abs(slopes))])

    @cached_property
    def _max_distance(self) -> float:
        """The distance within which most of the default pose's directions leave the tile."""
        u = np.linspace(self.crop[0], self.crop[2], 65)
        right, down, _ = self.geometry.compute_rays(u, np.full_like(u, self._horizon), DEFAULT_POSE)
        distances = np.linspace(0, 2, 401)[:, None]
        x, y = self.station.x + distances * right, self.station.y + distances * down / self.station.tile_aspect
        is_inside = np.maximum(abs(x - 0.5), abs(y - 0.5)) <= 0.5
        exit_distances = np.where(is_inside, distances, 0).max(0)
        return max(float(np.quantile(exit_distances, _RANGE_QUANTILE)), _MIN_RANGE)
