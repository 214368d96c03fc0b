"""Cuts tiles, measured in metres on the ground, from orthophotos in any coordinate system."""

import functools
import itertools
import math
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.windows import Window

from xview_tf.data.bit_depth import infer_white_level, scale_to_uint8
from xview_tf.data.raster_bands import get_declared_white_level, read_color_planes, read_valid_mask
from xview_tf.errors import ConfigurationError, InvalidInputError
from xview_tf.geodata.collars import COMPRESSION_BLOCK_PIXELS, find_blank_pixels, rank_pixels
from xview_tf.geodata.options import DEFAULT_RASTER_OPTIONS, RasterOptions
from xview_tf.geodata.projections import compute_local_matrix, parse_crs, transform_to_wgs84, warn_of_datum_error
from xview_tf.geodata.raster_files import RasterFile, configure_gdal, find_raster_files, reraise_raster_errors
from xview_tf.geodata.wgs84 import Bounds, Position

_MAX_OPEN_FILES = 32
_MIN_SUPERSAMPLED_RATIO = 1.2  # source pixels per tile pixel above which bilinear sampling aliases
_RATIO_TOLERANCE = 0.01  # so that a ratio of 1.999 is decimated by 2
_MIN_COVERAGE = 64  # of 255; a pixel with less imagery under it is no-data
_WHITE_LEVEL_GRID_SIZE = 8  # a file's white level is inferred from this many windows in each direction
_WHITE_LEVEL_WINDOW_PIXELS = 32


class NoImageryError(InvalidInputError):
    """A position has no usable imagery. `reason` is a short category for reports."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class TileFrame(NamedTuple):
    """A tile's size and placement around a position. By default it is square, north-up and centered."""

    metres: float  # the width on the ground
    pixels: int  # the width in pixels
    heading: float = 0.0  # of the tile's upward direction
    x: float = 0.5  # the position's tile coordinates, in [0, 1]
    y: float = 0.5
    aspect: float = 1.0  # height divided by width

    @property
    def shape(self) -> tuple[int, int]:
        """The tile's (height, width) in pixels."""
        return round(self.pixels * self.aspect), self.pixels

    def compute_ground_matrix(self) -> np.ndarray:
        """Return the 3×3 matrix from tile coordinates in [0, 1] to metres east and south of the position."""
        cosine, sine = math.cos(math.radians(self.heading)), math.sin(math.radians(self.heading))
        width, height = self.metres, self.metres * self.aspect
        rotation = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
        return rotation @ np.array([[width, 0, -self.x * width], [0, height, -self.y * height], [0, 0, 1]])


_POINT_FRAME = TileFrame(metres=0.01, pixels=1)


class Tile(NamedTuple):
    image: np.ndarray  # RGB uint8, black where there is no data
    no_data_fraction: float  # of pixels that are masked, beyond the imagery, or pure black or white


class _CrsGroup(NamedTuple):
    """The rasters that share one coordinate system."""

    crs: CRS
    raster_indices: np.ndarray  # (count,)
    extents: np.ndarray  # (count, 2, 2): the minimum and the maximum (x, y)


class _Layer(NamedTuple):
    """One raster's pixels under a tile."""

    image: np.ndarray  # RGB uint8
    masks: list[np.ndarray]  # disjoint, most reliable first
    tile_to_image: np.ndarray  # 2×3, to the coordinates of pixel centers


class Mosaic:
    """One raster or a directory of them, read by windows. Thread-safe.

    Where files overlap, the first by name is used, and later ones fill its no-data areas and collars.
    """

    def __init__(self, path: Path, options: RasterOptions = DEFAULT_RASTER_OPTIONS, *, validate: bool = True) -> None:
        """Read the files' headers. `validate` rejects `options` that no file uses, and warns of datum errors."""
        self.path = path
        self.rasters = find_raster_files(path, options.crs)
        self._options = options
        self._inferred_white_levels: dict[Path, float] = {}
        indices_by_crs: dict[str, list[int]] = {}
        for index, raster in enumerate(self.rasters):
            indices_by_crs.setdefault(raster.crs.wkt, []).append(index)
        self._groups = []
        for indices in indices_by_crs.values():
            extents = np.array([_compute_raster_extent(self.rasters[index]) for index in indices])
            self._groups.append(_CrsGroup(self.rasters[indices[0]].crs, np.array(indices), extents))
        if validate:
            self._reject_unused_options()
            for group in self._groups:
                raster = self.rasters[group.raster_indices[0]]
                warn_of_datum_error(raster.crs, raster.compute_center(), str(raster.path))
        # A GDAL dataset cannot be shared between threads.
        self._open_dataset = functools.lru_cache(_MAX_OPEN_FILES)(lambda path, thread_id: rasterio.open(path))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the open files."""
        self._open_dataset.cache_clear()

    def _reject_unused_options(self) -> None:
        """Raise `ConfigurationError` if `--crs` or `--white_level` was given and applies to no file."""
        if self._options.white_level and all(raster.dtype == "uint8" for raster in self.rasters):
            raise ConfigurationError(
                f"--white_level={self._options.white_level:g} applies to imagery of more than 8 bits, and {self.path} "
                "has 8. Remove the flag."
            )
        if self._options.crs:
            crs = CRS.from_user_input(parse_crs(self._options.crs, "crs"))
            if all(group.crs != crs for group in self._groups):
                raise ConfigurationError(
                    f"--crs={self._options.crs} applies to files without a coordinate system, and {self.path} declares "
                    f"{self.rasters[0].crs}. Remove the flag, or correct the files with `rio edit-info --crs`."
                )

    def compute_bounds(self) -> Bounds:
        """Return the bounding box of all rasters' corners in WGS 84."""
        corners = []
        for group in self._groups:
            xs, ys = group.extents[:, [0, 0, 1, 1], 0], group.extents[:, [0, 1, 0, 1], 1]
            corners.append(transform_to_wgs84(group.crs, xs.ravel(), ys.ravel()))
        points = np.hstack(corners)
        return Bounds(*points.min(axis=1).tolist(), *points.max(axis=1).tolist())

    def find_rasters(self, position: Position, frame: TileFrame) -> list[tuple[RasterFile, np.ndarray]]:
        """Return the rasters under a tile by priority, each with the matrix from tile coordinates to its pixels."""
        matrices = {}
        for group in self._groups:
            ground_to_crs = compute_local_matrix(position, group.crs)
            if ground_to_crs is None:
                continue
            tile_to_crs = ground_to_crs @ frame.compute_ground_matrix()
            minimum, maximum = _compute_extent(tile_to_crs)
            intersects = (group.extents[:, 0] < maximum).all(axis=1) & (group.extents[:, 1] > minimum).all(axis=1)
            for index in group.raster_indices[intersects]:
                matrices[index] = np.linalg.solve(self.rasters[index].pixel_to_crs, tile_to_crs)
        return [(self.rasters[index], matrices[index]) for index in sorted(matrices)]

    def require_coverage(self, position: Position) -> None:
        """Raise `NoImageryError` unless `position` is within a raster's extent."""
        if self.find_rasters(position, _POINT_FRAME):
            return
        if self.find_rasters(Position(position.longitude, position.latitude), _POINT_FRAME):
            raise NoImageryError(
                "swapped latitude and longitude",
                f"The position ({position}) is outside the imagery, but its reverse is inside: they look swapped.",
            )
        raise NoImageryError(
            "outside the imagery",
            f"The position ({position}) is outside the imagery, which is around {self.rasters[0].compute_center()}.",
        )

    def cut_tile(self, position: Position, frame: TileFrame) -> Tile:
        """Return the tile that `frame` describes around `position`, resampled without aliasing."""
        rasters = self.find_rasters(position, frame)
        height, width = frame.shape
        is_finer = any(_compute_pixel_ratio(matrix, frame).max() > _MIN_SUPERSAMPLED_RATIO for _, matrix in rasters)
        supersampling = 2 if is_finer else 1
        composite: np.ndarray = np.zeros((height * supersampling, width * supersampling, 4), np.uint8)
        for layer, mask in self._iterate_masks(rasters, frame):
            composite = _composite_under(composite, layer, mask)
            if composite[..., 3].min() == 255:
                break
        composite = cv2.resize(composite, (width, height), interpolation=cv2.INTER_AREA)
        coverage = cv2.threshold(composite[..., 3], _MIN_COVERAGE, 0, cv2.THRESH_TOZERO)[1]
        # OpenCV's integer division by zero gives zero, which is black.
        image = cv2.divide(cv2.cvtColor(composite, cv2.COLOR_RGBA2RGB), cv2.merge([coverage] * 3), scale=255)
        blank_mask = find_blank_pixels(image, any(raster.is_lossy for raster, _ in rasters))
        return Tile(image, cv2.countNonZero(blank_mask) / blank_mask.size)

    def _iterate_masks(
        self, rasters: list[tuple[RasterFile, np.ndarray]], frame: TileFrame
    ) -> Iterator[tuple[_Layer, np.ndarray]]:
        """Yield each raster's most reliable pixels, then each one's next most reliable. Files are read on demand."""
        layers = []
        for raster, tile_to_pixels in rasters:
            if layer := self._read_layer(raster, tile_to_pixels, frame, has_alternative=len(rasters) > 1):
                layers.append(layer)
                yield layer, layer.masks[0]
        for masks in zip(*(layer.masks[1:] for layer in layers), strict=True):
            yield from ((layer, mask) for layer, mask in zip(layers, masks, strict=True) if mask.any())

    def _read_layer(
        self, raster: RasterFile, tile_to_pixels: np.ndarray, frame: TileFrame, has_alternative: bool
    ) -> _Layer | None:
        """Return the part of `raster` under a tile, decimated to at most twice the tile's resolution, if any."""
        decimation = np.maximum(np.floor(_compute_pixel_ratio(tile_to_pixels, frame) + _RATIO_TOLERANCE), 1)
        fringe_radius = int(decimation.max() > 1)
        if raster.is_lossy and has_alternative:
            fringe_radius += math.ceil(COMPRESSION_BLOCK_PIXELS / decimation.min())
        margin = 1 + fringe_radius
        minimum, maximum = _compute_extent(tile_to_pixels)
        start = np.maximum((np.floor(minimum / decimation) - margin) * decimation, 0)
        stop = np.minimum((np.ceil(maximum / decimation) + margin) * decimation, [raster.width, raster.height])
        size = stop - start
        if size.min() <= 0:
            return None
        column_count, row_count = np.ceil(size / decimation).astype(int).tolist()
        read_options = {"window": Window(*start, *size), "out_shape": (row_count, column_count)}
        with configure_gdal(), reraise_raster_errors(raster.path):
            dataset = self._open_dataset(raster.path, threading.get_ident())
            planes = read_color_planes(dataset, resampling=Resampling.average, **read_options)
            is_valid = read_valid_mask(dataset, planes, **read_options)
            planes = np.where(is_valid, planes, 0)
            if planes.dtype != np.uint8:
                planes = scale_to_uint8(planes, self._get_white_level(raster, dataset, planes[:, is_valid]))
        image = cv2.merge(list(np.broadcast_to(planes, (3, row_count, column_count))))
        masks = rank_pixels(image, is_valid, raster.is_lossy, fringe_radius) if has_alternative else [is_valid]
        scale = [column_count, row_count] / size
        return _Layer(image, masks, np.column_stack([np.diag(scale), -start * scale - 0.5]) @ tile_to_pixels)

    def _get_white_level(self, raster: RasterFile, dataset: Any, window_values: np.ndarray) -> float:
        """Return one level for the whole file, so that a dark tile stays dark."""
        if white_level := self._options.white_level or get_declared_white_level(dataset):
            return white_level
        if raster.path not in self._inferred_white_levels:
            samples = _sample_values(dataset)
            if not samples.size:  # the sampled windows all missed the imagery of a sparse file
                return infer_white_level(window_values, str(raster.path)) if window_values.size else 1
            self._inferred_white_levels[raster.path] = infer_white_level(samples, str(raster.path))
        return self._inferred_white_levels[raster.path]


def _sample_values(dataset: Any) -> np.ndarray:
    """Return the valid, non-zero values in a grid of small windows across a dataset, as a flat array."""
    size = np.minimum(_WHITE_LEVEL_WINDOW_PIXELS, [dataset.width, dataset.height])
    columns, rows = np.linspace(0, [dataset.width, dataset.height] - size, _WHITE_LEVEL_GRID_SIZE, dtype=int).T
    samples = []
    for row, column in itertools.product(rows, columns):
        window = Window(column, row, *size)
        planes = read_color_planes(dataset, window=window)
        samples.append(planes[(planes != 0) & read_valid_mask(dataset, planes, window=window)])
    return np.concatenate(samples)


def _composite_under(composite: np.ndarray, layer: _Layer, mask: np.ndarray) -> np.ndarray:
    """Add the masked pixels of `layer` to premultiplied RGBA `composite`, up to the coverage that it still lacks.

    Coverages are summed, not blended, so bilinear interpolation continues across the seam between adjacent files.
    """
    height, width = composite.shape[:2]
    pixel_to_tile = np.array([[1 / width, 0, 0.5 / width], [0, 1 / height, 0.5 / height], [0, 0, 1]])
    source = cv2.copyTo(cv2.cvtColor(layer.image, cv2.COLOR_RGB2RGBA), mask.view(np.uint8))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(source, layer.tile_to_image @ pixel_to_tile, (width, height), flags=flags)
    if not composite.any():
        return warped
    weight = cv2.divide(255 - composite[..., 3], warped[..., 3], scale=255)  # saturates at 255
    return cv2.add(composite, cv2.multiply(warped, cv2.merge([weight] * 4), scale=1 / 255))


def _compute_extent(matrix: np.ndarray) -> np.ndarray:
    """Return the minimum and the maximum (x, y) of the unit square under an affine `matrix`, shape (2, 2)."""
    corners = matrix[:2] @ [[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]]
    return np.array([corners.min(axis=1), corners.max(axis=1)])


def _compute_raster_extent(raster: RasterFile) -> np.ndarray:
    return _compute_extent(raster.pixel_to_crs @ np.diag([raster.width, raster.height, 1]))


def _compute_pixel_ratio(tile_to_pixels: np.ndarray, frame: TileFrame) -> np.ndarray:
    """Return how many of a raster's columns, and how many of its rows, one tile pixel spans."""
    return np.linalg.norm(tile_to_pixels[:2, :2] / frame.shape[::-1], axis=1)
