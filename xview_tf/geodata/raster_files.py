"""Discovery of an orthophoto's files, and their georeferences."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from xview_tf.data.file_discovery import is_ignored_name
from xview_tf.errors import InvalidInputError, UserError
from xview_tf.geodata.projections import parse_crs, transform_to_wgs84
from xview_tf.geodata.wgs84 import Position

# Selects rasters in a directory, which also holds world files, overviews and notes. A single file may have any name.
RASTER_SUFFIXES = (
    *(".tif", ".tiff", ".jp2", ".vrt", ".img", ".png", ".jpg", ".jpeg", ".webp"),
    *(".gpkg", ".mbtiles", ".ntf", ".bil", ".ecw", ".sid"),
)

_GDAL_CONFIG = {
    "GDAL_CACHEMAX": 2**27,  # bytes; the default is a fraction of the machine's memory
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # listing the directory for each file would take quadratic time
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # otherwise lost JPEG data is filled with grey
}
_LOSSLESS_DRIVERS = ("GTiff", "PNG", "HFA", "EHdr")
_LOSSY_TIFF_CODECS = ("JPEG", "WEBP", "JXL")

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)  # `read_raster_header` raises an error instead


class RasterFile(NamedTuple):
    """The header of one georeferenced raster."""

    path: Path
    crs: CRS
    pixel_to_crs: np.ndarray  # 3×3; pixel coordinates start at the top left corner of the first pixel
    width: int
    height: int
    dtype: str
    is_lossy: bool  # may have compression artifacts
    fingerprint: str  # changes when the file does

    def compute_center(self) -> Position:
        """Return the position of the raster's center. Raises `InvalidInputError` if it is invalid in the CRS."""
        x, y, _ = self.pixel_to_crs @ [self.width / 2, self.height / 2, 1]
        longitude, latitude = transform_to_wgs84(self.crs, x, y).tolist()
        if not abs(latitude) < 90:
            raise InvalidInputError(
                f"{self.path} is centered on {x:g}, {y:g}, which is invalid in {self.crs}. Correct its CRS."
            )
        return Position(latitude, longitude)


def configure_gdal() -> rasterio.Env:
    """Return a context manager that applies this package's GDAL configuration to the current thread."""
    return rasterio.Env(**_GDAL_CONFIG)


@contextmanager
def reraise_raster_errors(origin: Path | str) -> Iterator[None]:
    """Convert GDAL's errors to an `InvalidInputError` that names `origin`."""
    try:
        yield
    except UserError:
        raise
    except (RasterioError, OSError, UnicodeError) as error:
        raise InvalidInputError(
            f"{origin} cannot be read as a raster ({error.__cause__ or error}). Copy it again, or save it as GeoTIFF."
        ) from error


def find_raster_files(path: Path, crs: str | None = None) -> list[RasterFile]:
    """Return the raster at `path`, or those in and below that directory, sorted by path.

    `crs` applies to files that declare no coordinate system.
    """
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist. Give an orthophoto, or a directory of them.")
    paths = [path]
    if path.is_dir():
        paths = sorted(
            file
            for file in path.rglob("*")
            if file.suffix.lower() in RASTER_SUFFIXES and not any(map(is_ignored_name, file.relative_to(path).parts))
        )
    if not paths:
        raise InvalidInputError(
            f"{path} holds no file that ends in {', '.join(RASTER_SUFFIXES)}. Give other formats as a single file."
        )
    with configure_gdal():
        default_crs = CRS.from_user_input(parse_crs(crs, "crs")) if crs else None
        return [read_raster_header(file, default_crs) for file in paths]


def read_raster_header(path: Path, default_crs: CRS | None = None) -> RasterFile:
    """Return a raster's georeference and size. Raises `InvalidInputError` if it has no transform or no CRS."""
    with reraise_raster_errors(path), rasterio.open(path.absolute()) as raster:
        if not raster.count:
            raise InvalidInputError(f"{path} holds several rasters or none. Select the imagery with gdalbuildvrt.")
        if raster.transform.is_identity or raster.transform.is_degenerate:
            raise InvalidInputError(
                f"{path} is not georeferenced. Put its world file beside it, rectify it with gdalwarp if it has only "
                "control points, or remove it if it is not an orthophoto."
            )
        has_crs = raster.crs and (raster.crs.is_projected or raster.crs.is_geographic)
        crs = raster.crs if has_crs else default_crs
        if crs is None:
            raise InvalidInputError(
                f"{path} has no coordinate system. Give its EPSG code as --crs=EPSG:CODE, or store it with "
                "`rio edit-info --crs EPSG:CODE FILE`."
            )
        codec = raster.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "")
        status = path.stat()
        return RasterFile(
            path=path.absolute(),
            crs=crs,
            pixel_to_crs=np.reshape(raster.transform, (3, 3)),
            width=raster.width,
            height=raster.height,
            dtype=raster.dtypes[0],
            is_lossy=raster.driver not in _LOSSLESS_DRIVERS or codec.endswith(_LOSSY_TIFF_CODECS),
            fingerprint=f"{path.name} {status.st_size} {status.st_mtime_ns} {raster.transform[:6]}",
        )
