"""Scores every heading of a panorama at once, by circular correlation of the ring of ground around its camera.

Real tiles and panoramas differ in season, lighting and tint, so no single feature is reliable. Each is scored
separately.
"""

import numpy as np
from scipy import fft, ndimage

from xview_tf.calibration.image_features import blur_stack, create_stack, sample_bilinear
from xview_tf.calibration.samples import Sample
from xview_tf.geometry.cameras import Panorama

ROTATION_COUNT = 180
ROTATIONS = np.arange(ROTATION_COUNT) * 360 / ROTATION_COUNT  # clockwise, in degrees
_ROW_COUNT = 12
# Rings are sampled at twice the features' resolution. The capture vehicle occludes steeper angles.
_DEPRESSION_ANGLES = np.linspace(1.5, 26.5, 2 * _ROW_COUNT)
_HIGH_PASS_DEGREES = (5, 40)  # the scale of markings and curbs, and that of whole roads
_ORIENTATION_BIN_COUNT = ROTATION_COUNT // 2  # over 180°


class RingCorrelator:
    """Correlates a sample's panoramas with its tiles. Only the projection of `camera` is used, not its position."""

    def __init__(self, sample: Sample, camera: Panorama) -> None:
        u = (np.arange(2 * ROTATION_COUNT) + 0.5) / (2 * ROTATION_COUNT)
        self._grid = np.meshgrid(u, camera.horizon + _DEPRESSION_ANGLES / camera.vertical_field_of_view)
        self._tiles = blur_stack(create_stack(sample.normalize_tiles()), 0.7)
        views = create_stack(sample.normalize_views(is_panorama=True))
        self._view_spectra = _compute_spectra(sample_bilinear(views, *self._grid)).conj()

    def correlate_pairs(self, camera: Panorama) -> np.ndarray:
        """Return each pair's correlation at each of `ROTATIONS`, with shape (pair, rotation, feature)."""
        return fft.irfft(np.einsum("cfrn,cfrn->nfc", self._view_spectra, self._compute_tile_spectra(camera)), axis=1)

    def correlate_all(self, camera: Panorama) -> np.ndarray:
        """Return the correlation of every view with every tile, with shape (view, tile, rotation, feature)."""
        products = self._view_spectra.swapaxes(2, 3) @ self._compute_tile_spectra(camera)
        return fft.irfft(products.transpose(2, 3, 1, 0), axis=2)

    def _compute_tile_spectra(self, camera: Panorama) -> np.ndarray:
        return _compute_spectra(sample_bilinear(self._tiles, *camera.to_tile(*self._grid)[:2]))


def _compute_spectra(stack: np.ndarray) -> np.ndarray:
    """Return the spectra of a stack's unit-norm ring features, with shape (feature, frequency, row, pair)."""
    rings = stack.reshape(*stack.shape[:2], 3, -1)
    luminance, red, yellow = np.moveaxis(rings, 2, 0)
    green = yellow - 1.5 * red
    # Both of these are low in the direction of a road.
    radial_variation = np.log(_smooth_rings(abs(np.gradient(luminance, axis=0)), 2) + 0.005)
    road_color = np.median(rings[-_ROW_COUNT // 2 :], axis=(0, 1))
    road_color_distance = np.log(np.linalg.norm(rings - road_color, axis=2) + 0.1)

    channels = np.stack([luminance, red, yellow, green, radial_variation, road_color_distance])
    channels = _smooth_rings(channels, 1)[:, ::2, ::2]
    sigmas = [degrees * ROTATION_COUNT / 360 for degrees in _HIGH_PASS_DEGREES]
    features = np.concatenate([channels - _smooth_rings(channels, sigma, row_sigma=0) for sigma in sigmas])
    features = np.tanh(features / (features.std((1, 2), keepdims=True) + 3e-3))
    features = np.concatenate([features, [_compute_edge_histogram(luminance), _compute_edge_histogram(yellow)]])
    features -= features.mean(2, keepdims=True)
    features /= np.sqrt((features**2).sum((1, 2), keepdims=True)) + 0.1  # a uniform ring stays near 0
    return np.ascontiguousarray(fft.rfft(features, axis=2).swapaxes(1, 2))


def _compute_edge_histogram(rings: np.ndarray) -> np.ndarray:
    """Return each row's edge magnitude by orientation on the ground, which a position error does not change."""
    smoothed, depression = _smooth_rings(rings, 1), np.radians(_DEPRESSION_ANGLES)[:, None, None]
    radial = -np.gradient(smoothed, _DEPRESSION_ANGLES, axis=0) * np.sin(depression) * np.cos(depression)
    tangential = (np.roll(smoothed, -1, 1) - np.roll(smoothed, 1, 1)) / 2
    orientation = np.arange(360)[:, None] + np.degrees(np.arctan2(-radial, tangential))  # a column is one degree
    orientation_bins = np.rint(orientation * _ORIENTATION_BIN_COUNT / 180).astype(int) % _ORIENTATION_BIN_COUNT
    rows, _, pair_indices = np.indices(rings.shape)
    shape = _ROW_COUNT, _ORIENTATION_BIN_COUNT, rings.shape[2]
    bins = np.ravel_multi_index((rows // 2, orientation_bins, pair_indices), shape)
    histogram = np.bincount(bins.ravel(), np.hypot(radial, tangential).ravel(), np.prod(shape)).reshape(shape)
    return _smooth_rings(np.tile(histogram, (1, 2, 1)), 1.5, row_sigma=3).astype(np.float32)


def _smooth_rings(rings: np.ndarray, column_sigma: float, row_sigma: float = 1) -> np.ndarray:
    sigmas = row_sigma, column_sigma
    return ndimage.gaussian_filter(rings, sigmas, mode=("nearest", "wrap"), axes=(-3, -2), truncate=2.5)
