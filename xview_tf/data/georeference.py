"""The ground area that a georeferenced image covers."""

import functools
import math
import warnings
from pathlib import Path
from typing import Any, NamedTuple


class Footprint(NamedTuple):
    latitude: float  # of the center, in WGS 84 degrees
    longitude: float
    width_metres: float
    height_metres: float


def read_footprint(path: Path) -> Footprint | None:
    """Return an image's footprint, or None if GDAL finds no geotransform or no coordinate system for it."""
    import rasterio  # deferred: it is slow to import, and few data sets need it

    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    try:
        # Listing the directory for each file would take quadratic time.
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"), rasterio.open(path.absolute()) as raster:
            crs, transform, width, height = raster.crs, raster.transform, raster.width, raster.height
    except rasterio.errors.RasterioError, UnicodeError:
        return None
    if transform.is_identity or not crs or not (crs.is_projected or crs.is_geographic):
        return None
    pixels = [(width / 2, height / 2), (0, height / 2), (width, height / 2), (width / 2, 0), (width / 2, height)]
    transformer, ellipsoid = _create_transformer(crs.wkt)
    center, left, right, top, bottom = transformer.itransform([transform @ pixel for pixel in pixels])
    footprint = Footprint(center[1], center[0], ellipsoid.inv(*left, *right)[2], ellipsoid.inv(*top, *bottom)[2])
    return footprint if all(map(math.isfinite, footprint)) else None


@functools.lru_cache
def _create_transformer(wkt: str) -> tuple[Any, Any]:
    import pyproj

    return pyproj.Transformer.from_crs(wkt, "EPSG:4326", always_xy=True), pyproj.Geod(ellps="WGS84")
