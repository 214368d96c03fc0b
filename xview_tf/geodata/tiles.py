"""Tiles at a model's scale, cut from georeferenced rasters for prediction."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from rasterio.errors import RasterioError

from xview_tf.config.image_size import SCALE_TOLERANCE
from xview_tf.data.file_discovery import get_image_name
from xview_tf.errors import InvalidInputError
from xview_tf.geodata.mosaic import Mosaic, NoImageryError, TileFrame
from xview_tf.geodata.options import DEFAULT_RASTER_OPTIONS, RasterOptions
from xview_tf.geodata.positions import VIEW_COLUMNS, read_position_records
from xview_tf.geodata.raster_files import configure_gdal
from xview_tf.geodata.routes import read_route
from xview_tf.geodata.wgs84 import Position
from xview_tf.geometry.cameras import Geometry, Pose

MAX_NO_DATA_FRACTION = 0.5
_MAX_GRID_CONVERGENCE_DEGREES = 4  # a national grid's north is within this of true north
_MAX_CENTERED_OFFSET = 0.15  # in tile widths
_MIN_TILE_PIXELS, _MAX_TILE_PIXELS = 16, 1024
_UNSAFE_NAME_CHARACTERS = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^\.')
_MAX_NAME_BYTES = 200  # leaves room for suffixes within the usual limit of 255


class ModelTile(NamedTuple):
    image: np.ndarray  # RGB uint8
    pose: Pose  # to predict with
    frame: TileFrame


def read_positions(path: Path, crs: str | None = None) -> dict[str, Position]:
    """Return the positions in a CSV or GeoJSON file, by a name that is a valid file name. `crs` is `--positions_crs`.

    An unnamed position is named by its index, as 00000.
    """
    positions = {}
    folded_names = set()
    for index, record in enumerate(read_position_records(path, VIEW_COLUMNS, crs)):
        name = _UNSAFE_NAME_CHARACTERS.sub("_", get_image_name(record.name)) or f"{index:05d}"
        name = name.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
        if name.casefold() in folded_names:
            raise InvalidInputError(f"{record.origin} repeats the name {name}. Give each position a unique name.")
        if record.coordinates is None:
            raise InvalidInputError(f"{record.origin} has no coordinates. Add them, or remove that position.")
        folded_names.add(name.casefold())
        heading = None if record.heading is None else record.heading % 360
        positions[name] = Position(
            *record.coordinates, heading, record.field_of_view, record.horizontal_field_of_view, record.horizon
        )
    return positions


def read_route_positions(path: Path, step_metres: float = 2.0, crs: str | None = None) -> dict[str, Position]:
    """Return the positions along a GeoJSON route, named 00000, 00001 and so on."""
    return {f"{index:05d}": position for index, position in enumerate(read_route(path, step_metres, crs))}


def cut_model_tile(mosaic: Mosaic, position: Position, tile_metres: float, geometry: Geometry | None) -> ModelTile:
    """Return the tile and pose that put the model's camera at `position`, facing its heading.

    The tile is north-up and centered, as `prepare` cuts it, and the pose carries the heading. If the geometry's camera
    is off-center, the tile is rotated and shifted instead, because such a model has seen only one viewing direction.

    Raises:
        NoImageryError: `position` is outside the imagery, or its tile is mostly no-data.
    """
    mosaic.require_coverage(position)
    frame = TileFrame(tile_metres, _compute_native_pixels(mosaic, position, tile_metres))
    heading = position.heading or 0.0
    if geometry and geometry.station:
        camera = geometry.station
        frame = frame._replace(aspect=camera.tile_aspect)
        if position.heading is not None:
            right, down, _ = geometry.compute_rays(np.array(0.5), np.array(0.5))
            heading -= math.degrees(math.atan2(right, -down))
        if math.hypot(camera.x - 0.5, camera.y - 0.5) >= _MAX_CENTERED_OFFSET:
            frame = frame._replace(heading=heading, x=camera.x, y=camera.y)
            heading = 0.0
    tile = mosaic.cut_tile(position, frame)
    if tile.no_data_fraction > MAX_NO_DATA_FRACTION:
        raise NoImageryError(
            "mostly no-data", f"{tile.no_data_fraction:.0%} of the tile around the position ({position}) is no-data."
        )
    pose = Pose(
        heading=heading,
        field_of_view=position.field_of_view or 0.0,
        horizontal_field_of_view=position.horizontal_field_of_view or 0.0,
        horizon=position.horizon,
    )
    return ModelTile(tile.image, pose, frame)


def fit_tile(
    path: Path,
    tile_metres: float | None,
    tile_aspect: float = 1.0,
    raster_options: RasterOptions = DEFAULT_RASTER_OPTIONS,
) -> np.ndarray | None:
    """Return the north-up center of a georeferenced image, `tile_metres` wide, as RGB uint8.

    Returns None if the file should be read as a plain image: it is not georeferenced, it already has that size and
    orientation, or `tile_metres` is None.

    Raises:
        InvalidInputError: The image covers less ground than the tile.
    """
    if tile_metres is None or not is_georeferenced(path):
        return None
    with Mosaic(path, raster_options, validate=False) as mosaic:
        center = mosaic.rasters[0].compute_center()
        raster, ground_to_pixels = mosaic.find_rasters(center, TileFrame(metres=1, pixels=1))[0]
        # Each column is one edge of the image, in metres east and south.
        edges = np.linalg.inv(ground_to_pixels[:2, :2]) * [raster.width, raster.height]
        extent_metres = np.linalg.norm(edges, axis=0)
        scale = extent_metres / [tile_metres, tile_metres * tile_aspect]
        is_north_up = (np.diag(edges) / extent_metres).min() > math.cos(math.radians(_MAX_GRID_CONVERGENCE_DEGREES))
        if is_north_up and abs(scale - 1).max() <= SCALE_TOLERANCE:
            return None
        frame = TileFrame(tile_metres, _compute_native_pixels(mosaic, center, tile_metres), aspect=tile_aspect)
        tile = mosaic.cut_tile(center, frame)
    max_no_data_fraction = MAX_NO_DATA_FRACTION if is_north_up else SCALE_TOLERANCE
    if scale.min() < 1 - SCALE_TOLERANCE or tile.no_data_fraction > max_no_data_fraction:
        raise InvalidInputError(
            f"{path} covers {extent_metres[0]:.1f}×{extent_metres[1]:.1f} m, which leaves {tile.no_data_fraction:.0%} "
            f"of the model's north-up {tile_metres:g} m tile without data. Give an image of a larger area."
        )
    return tile.image


def is_georeferenced(path: Path) -> bool:
    """Return whether GDAL finds a geotransform for `path`. False for unreadable files, which `read_image` reports."""
    try:
        with configure_gdal(), rasterio.open(path.absolute()) as raster:
            return not raster.transform.is_identity
    except RasterioError, UnicodeError:
        return False


def _compute_native_pixels(mosaic: Mosaic, position: Position, tile_metres: float) -> int:
    """Return the tile's width at the imagery's resolution, so that the model's own resize is the only loss."""
    _, tile_to_pixels = mosaic.find_rasters(position, TileFrame(tile_metres, pixels=1))[0]
    width = np.linalg.norm(tile_to_pixels[:2, :2], axis=0).max()
    return int(np.clip(np.rint(width), _MIN_TILE_PIXELS, _MAX_TILE_PIXELS))
