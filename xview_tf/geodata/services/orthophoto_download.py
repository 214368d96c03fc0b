"""Downloads the orthophoto tiles of an area into a directory of GeoTIFFs."""

import hashlib
import logging
import re
from pathlib import Path
from urllib.parse import urlsplit

import shapely

from xview_tf.config.records import read_record, write_record
from xview_tf.errors import ConfigurationError, UnavailableError
from xview_tf.geodata.options import DEFAULT_RASTER_OPTIONS
from xview_tf.geodata.services.areas import Cell
from xview_tf.geodata.services.cog import CogSource
from xview_tf.geodata.services.http_client import HttpClient, RequestError, get_host
from xview_tf.geodata.services.options import DownloadOptions
from xview_tf.geodata.services.tile_sources import TileSource, write_tile
from xview_tf.geodata.services.transfers import run_transfers
from xview_tf.geodata.services.wmts import WmtsSource
from xview_tf.geodata.services.xyz import NAMED_SERVICES, XyzService, XyzSource
from xview_tf.geodata.wgs84 import Position
from xview_tf.utils.atomic_write import write_text
from xview_tf.utils.text import format_count

logger = logging.getLogger(__name__)

ORTHOPHOTO_DIRECTORY = "orthophotos"
_ESTIMATED_BYTES_PER_PIXEL = 0.4  # of a JPEG tile
_WMTS_URL = re.compile(r"wmts|getcapabilities|\.xml(\?|$)", re.IGNORECASE)


class OrthophotoDownload:
    """The tiles that cover an area. A tile that is stored, or known to be absent, is never requested again."""

    def __init__(
        self, client: HttpClient, options: DownloadOptions, area: shapely.Geometry, cache_directory: Path
    ) -> None:
        self.directory = options.output / ORTHOPHOTO_DIRECTORY
        # The URL may hold an API key, so only its digest is stored.
        source_digest = hashlib.sha256(repr((options.orthophotos, options.layer)).encode()).hexdigest()
        self._cache_directory = cache_directory / source_digest
        pixel_metres = options.orthophoto_pixel_metres or options.tile_metres / options.pairs.tile_pixels
        self._validate_source(cache_directory / "orthophotos.json", f"{source_digest} {pixel_metres}")
        self.source = _create_tile_source(client, options, area, self._cache_directory)
        center = Position(area.centroid.y, area.centroid.x)
        self._grid = self.source.select_grid(center, pixel_metres)
        self.pixel_metres = self._grid.compute_pixel_metres(center)
        self.cells = self._grid.list_cells(area, options.max_orthophoto_tiles + 1)
        if not self.cells:
            raise ConfigurationError("--orthophotos does not cover the area. Check that longitude precedes latitude.")
        if len(self.cells) > options.max_orthophoto_tiles:
            raise ConfigurationError(
                f"The area has more than --max_orthophoto_tiles={options.max_orthophoto_tiles} tiles. Give a smaller "
                "area, a larger --orthophoto_pixel_metres, or a higher limit."
            )
        self.missing_cells = [
            cell for cell in self.cells if not (self._get_path(cell).exists() or self._get_marker_path(cell).exists())
        ]
        self.errors: dict[Cell, RequestError] = {}

    def estimate_byte_count(self) -> int:
        """Return the approximate size of the tiles that are still to be downloaded."""
        return round(len(self.missing_cells) * self._grid.tile_pixels**2 * _ESTIMATED_BYTES_PER_PIXEL)

    def download_tiles(self, worker_count: int) -> None:
        """Download the missing tiles. Raises `UnavailableError` if that leaves the area without any imagery."""
        self.errors = run_transfers(self._download_tile, self.missing_cells, "orthophoto tile", worker_count)
        first_error = next(iter(self.errors.values()), None)
        if not any(self._get_path(cell).exists() for cell in self.cells):
            raise UnavailableError(
                f"No orthophoto tile could be downloaded. {first_error}"
                if first_error
                else f"--orthophotos has no imagery of the area at {self.pixel_metres:.2g} m per pixel. Check its URL "
                "and coverage, or give a larger --orthophoto_pixel_metres."
            )
        if first_error:
            logger.warning(
                f"{format_count(len(self.errors), 'orthophoto tile')} failed. {first_error} Run again to retry."
            )

    def find_error(self, area: shapely.Geometry) -> RequestError | None:
        """Return the error of a failed tile that overlaps `area`, if there is one."""
        return next((self.errors[cell] for cell in self._grid.list_cells(area) if cell in self.errors), None)

    def _validate_source(self, record_path: Path, source: str) -> None:
        """Refuse to mix two sources or resolutions, since the mosaic would choose between them by file name."""
        has_tiles = any(self.directory.glob("[!.]*.tif"))
        if has_tiles and record_path.is_file() and read_record(record_path)["source"] != source:
            raise ConfigurationError(
                f"{self.directory} was downloaded with another --orthophotos, --layer or --orthophoto_pixel_metres. "
                "Keep those, or remove that directory."
            )
        write_record(record_path, {"source": source})

    def _get_path(self, cell: Cell) -> Path:
        level = re.sub(r"\W", "_", self._grid.level)
        return self.directory / f"{level}_{cell[0]}_{cell[1]}.tif"

    def _get_marker_path(self, cell: Cell) -> Path:
        return self._cache_directory / f"{self._get_path(cell).stem}.absent"

    def _download_tile(self, cell: Cell) -> None:
        try:
            tile = self.source.fetch_tile(self._grid, cell)
        except RequestError as error:
            if not error.is_absent:
                raise
            write_text(self._get_marker_path(cell), "")
        else:
            write_tile(self._get_path(cell), tile, self._grid, cell)


def is_named_service(name: str) -> bool:
    """Return whether `--orthophotos=name` is one of the built-in services."""
    return name.lower() in NAMED_SERVICES


def _create_tile_source(
    client: HttpClient, options: DownloadOptions, area: shapely.Geometry, cache_directory: Path
) -> TileSource:
    url = options.orthophotos
    is_geotiff = urlsplit(url).path.lower().endswith((".tif", ".tiff"))
    is_xyz = is_named_service(url) or "{" in url
    is_wmts = not is_xyz and not is_geotiff and _WMTS_URL.search(url)
    if options.layer and not is_wmts:
        raise ConfigurationError(f"--layer={options.layer} needs --orthophotos to be a WMTS capabilities URL.")
    if (is_xyz or is_wmts) and options.raster != DEFAULT_RASTER_OPTIONS:
        raise ConfigurationError("--crs and --white_level apply to raster files, not to a tile service. Remove them.")
    if is_wmts:
        return WmtsSource(client, url, options.layer, area, cache_directory)
    if is_xyz:
        return XyzSource(client, NAMED_SERVICES.get(url.lower()) or XyzService(url, credit=get_host(url)))
    return CogSource(client, url, options.raster.crs, cache_directory)
