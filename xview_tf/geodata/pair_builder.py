"""Builds training pairs from a mosaic and geotagged photos."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from xview_tf.data.file_discovery import escape_undecodable_bytes
from xview_tf.data.images import read_image
from xview_tf.errors import InvalidInputError
from xview_tf.geodata.contact_sheet import MAX_PAIR_COUNT, ContactSheetEntry, render_contact_sheet
from xview_tf.geodata.levelling import compute_levelled_position, level_panorama, needs_levelling
from xview_tf.geodata.mosaic import Mosaic, NoImageryError, TileFrame
from xview_tf.geodata.options import PairOptions
from xview_tf.geodata.pair_directory import LEVELLED_PHOTO_DIRECTORY, TILE_DIRECTORY, PairDirectory
from xview_tf.geodata.photo_tags import PhotoTags, read_photo_tags
from xview_tf.geodata.photos import Photo, RejectedPhotoError, find_placeholder_tags, resolve_photo
from xview_tf.geodata.positions import VIEW_COLUMNS, PositionRecord
from xview_tf.geodata.results import (
    CONTACT_SHEET_NAME,
    MANIFEST_NAME,
    REJECTIONS_NAME,
    PrepareResult,
    Rejection,
    format_rejections,
)
from xview_tf.geodata.wgs84 import Position
from xview_tf.utils.parallel import READER_THREAD_COUNT, map_parallel
from xview_tf.utils.progress import create_progress_bar
from xview_tf.utils.sampling import sample_evenly
from xview_tf.utils.text import format_count

logger = logging.getLogger(__name__)

_MAX_DEFAULT_WORKER_COUNT = 8
_LATITUDE_BAND_DEGREES = 0.002  # about 200 m
_REPORTED_NO_DATA_FRACTION = 0.02
_COORDINATE_DECIMALS, _VIEW_DECIMALS = 9, 4
_OPTIONAL_COLUMNS = ("split", "aerial_credit", "ground_credit")


class _OutputImage(NamedTuple):
    name: str  # relative to the output directory
    source_digest: str
    reused_tags: Mapping[str, str] | None  # None if the image must be written


class _PlannedPair(NamedTuple):
    photo: Photo
    position: Position  # after levelling
    tile: _OutputImage
    levelled_photo: _OutputImage | None


class PairBuilder:
    """Cuts a tile for each photo, levels tilted panoramas, and writes the manifest and reports."""

    def __init__(
        self,
        mosaic: Mosaic,
        directory: PairDirectory,
        photo_paths: Mapping[str, Path],
        records: Mapping[str, PositionRecord],
        tile_metres: float,
        options: PairOptions,
    ) -> None:
        """`photo_paths` and `records` are by photo name. A record overrides the photo's tags."""
        self._mosaic = mosaic
        self._directory = directory
        self._photo_paths = photo_paths
        self._records = records
        self._frame = TileFrame(tile_metres, options.tile_pixels)
        self._options = options
        self._rejections: dict[str, Rejection] = {}

    def build_pairs(
        self, magnetic_declination: float | None = None, other_rejections: Sequence[Rejection] = ()
    ) -> PrepareResult:
        """Write the pairs. `other_rejections` are appended to rejected.csv.

        Raises:
            InvalidInputError: Every photo was rejected.
        """
        tags = self._map_photos(self._read_tags, self._photo_paths, "Reading photos")
        placeholders = find_placeholder_tags(tags)

        def plan_pair(name: str, photo_tags: PhotoTags) -> _PlannedPair:
            photo = resolve_photo(photo_tags, self._records.get(name), magnetic_declination, placeholders[name])
            return self._plan_pair(name, photo)

        # Planning finds every file that must not be replaced, before anything is written.
        planned = self._map_photos(plan_pair, tags, "Locating photos")
        self._directory.remove_reports()
        # Neighbors are cut consecutively, so that GDAL's cache still holds the blocks that they share.
        cutting_order = dict(sorted(planned.items(), key=lambda item: _compute_locality_key(item[1].position)))
        no_data_fractions = self._map_photos(self._write_images, cutting_order, "Cutting tiles")
        pairs = {name: pair for name, pair in planned.items() if name in no_data_fractions}

        rejections = [*(self._rejections[name] for name in sorted(self._rejections)), *other_rejections]
        rejections_path = self._directory.write_table(REJECTIONS_NAME, Rejection._fields, rejections)
        rejection_report = f"{format_rejections(rejections)}\n{rejections_path} lists every rejected photo."
        if not pairs:
            raise InvalidInputError(f"No photo makes a pair.\n{rejection_report}")
        manifest_path = self._write_reports(pairs)
        if rejections:
            logger.warning(rejection_report)
        _log_warnings([pair.photo for pair in pairs.values()], list(no_data_fractions.values()), magnetic_declination)
        return PrepareResult(
            manifest_path,
            pair_count=len(pairs),
            reused_tile_count=sum(pair.tile.reused_tags is not None for pair in pairs.values()),
            levelled_photo_count=sum(pair.levelled_photo is not None for pair in pairs.values()),
            rejections=rejections,
        )

    def _map_photos[Input, Output](
        self, function: Callable[[str, Input], Output], inputs: Mapping[str, Input], description: str
    ) -> dict[str, Output]:
        """Return `function(name, input)` by name, computed in parallel. Rejected photos are recorded and omitted."""

        def apply_function(name: str) -> Output | None:
            try:
                return function(name, inputs[name])
            except (RejectedPhotoError, NoImageryError) as error:
                self._rejections[name] = Rejection(self._get_file_name(name), error.reason, str(error))
                return None

        worker_count = self._options.workers or min(READER_THREAD_COUNT, _MAX_DEFAULT_WORKER_COUNT)
        outputs = map_parallel(apply_function, inputs, worker_count, worker_count)
        progress = create_progress_bar(outputs, desc=description, total=len(inputs), unit="photo")
        return {name: output for name, output in zip(inputs, progress, strict=True) if output is not None}

    def _get_file_name(self, name: str) -> str:
        """Return a photo's path relative to the photo directory."""
        return name + self._photo_paths[name].suffix

    def _read_tags(self, name: str, path: Path) -> PhotoTags:
        relative_path = "/".join(path.parts[-1 - name.count("/") :])
        if escape_undecodable_bytes(relative_path) != relative_path:
            raise RejectedPhotoError("invalid name", "Its name is not UTF-8, so a manifest cannot list it. Rename it.")
        try:
            return read_photo_tags(path)
        except InvalidInputError as error:
            raise RejectedPhotoError("unreadable", str(error).replace(str(path), "It")) from error

    def _plan_pair(self, name: str, photo: Photo) -> _PlannedPair:
        position = photo.position
        self._mosaic.require_coverage(position)
        levelled_photo = None
        if needs_levelling(photo):
            position = compute_levelled_position(photo)
            status = self._photo_paths[name].stat()
            photo_source = (status.st_size, status.st_mtime_ns, photo.position, photo.tilt)
            levelled_photo = self._plan_image(f"{LEVELLED_PHOTO_DIRECTORY}/{name}.jpg", photo_source)
        fingerprints = [raster.fingerprint for raster, _ in self._mosaic.find_rasters(position, self._frame)]
        tile_source = (position.latitude, position.longitude, fingerprints)
        tile = self._plan_image(f"{TILE_DIRECTORY}/{name}.png", tile_source)
        return _PlannedPair(photo, position, tile, levelled_photo)

    def _plan_image(self, name: str, source: object) -> _OutputImage:
        source_digest = hashlib.sha256(repr(source).encode()).hexdigest()
        return _OutputImage(name, source_digest, self._directory.find_reusable_image(name, source_digest))

    def _write_images(self, name: str, pair: _PlannedPair) -> float:
        """Write the pair's images unless they are reused, and return its tile's no-data fraction."""
        if pair.tile.reused_tags is None:
            pixels, no_data_fraction = self._mosaic.cut_tile(pair.position, self._frame)
        else:
            pixels, no_data_fraction = None, float(pair.tile.reused_tags["no_data"])
        if no_data_fraction > self._options.max_no_data:
            raise NoImageryError(
                "mostly no-data",
                f"{no_data_fraction:.0%} of its tile is no-data, and --max_no_data is {self._options.max_no_data:g}.",
            )
        if pixels is not None:
            tags = {"source": pair.tile.source_digest, "no_data": repr(no_data_fraction)}
            self._directory.write_image(pair.tile.name, Image.fromarray(pixels), **tags)
        if (output := pair.levelled_photo) and output.reused_tags is None:
            levelled = level_panorama(read_image(self._photo_paths[name]), pair.photo, pair.position)
            self._directory.write_image(output.name, Image.fromarray(levelled), source=output.source_digest)
        return no_data_fraction

    def _write_reports(self, pairs: Mapping[str, _PlannedPair]) -> Path:
        """Remove stale images, write the contact sheet and the manifest, and return the manifest's path."""
        images = [image for pair in pairs.values() for image in (pair.tile, pair.levelled_photo) if image]
        self._directory.remove_stale_images({image.name for image in images})
        entries = [
            ContactSheetEntry(
                name, self._directory.path / pair.tile.name, self._get_ground_path(name, pair), pair.position.heading
            )
            for name, pair in sample_evenly(list(pairs.items()), MAX_PAIR_COUNT)
        ]
        self._directory.write_image(CONTACT_SHEET_NAME, render_contact_sheet(entries))
        rows = [self._create_manifest_row(name, pair) for name, pair in pairs.items()]
        header = [column for column in rows[0] if column not in _OPTIONAL_COLUMNS or any(row[column] for row in rows)]
        return self._directory.write_table(MANIFEST_NAME, header, (map(row.get, header) for row in rows))

    def _get_ground_path(self, name: str, pair: _PlannedPair) -> Path:
        return self._directory.path / pair.levelled_photo.name if pair.levelled_photo else self._photo_paths[name]

    def _create_manifest_row(self, name: str, pair: _PlannedPair) -> dict[str, Any]:
        ground_path = self._get_ground_path(name, pair)
        ground_path = ground_path.parent.resolve() / ground_path.name
        with suppress(ValueError):  # Windows has no relative path to another drive
            ground_path = Path(os.path.relpath(ground_path, self._directory.path.resolve()))
        record = self._records.get(name, PositionRecord())
        view = {column: getattr(pair.position, column) for column in VIEW_COLUMNS}
        return {
            "aerial": pair.tile.name,
            "ground": ground_path,
            **{column: value and round(value, _VIEW_DECIMALS) for column, value in view.items()},
            "tile_metres": self._frame.metres,
            "latitude": round(pair.position.latitude, _COORDINATE_DECIMALS),
            "longitude": round(pair.position.longitude, _COORDINATE_DECIMALS),
            "split": record.split,
            "aerial_credit": self._options.orthophoto_credit,
            "ground_credit": ", ".join(filter(None, (record.author, record.licence))),
        }


def _compute_locality_key(position: Position) -> tuple[float, float]:
    return position.latitude // _LATITUDE_BAND_DEGREES, position.longitude


def _log_warnings(photos: list[Photo], no_data_fractions: list[float], magnetic_declination: float | None) -> None:
    for warning, count in Counter(warning for photo in photos for warning in photo.warnings).items():
        logger.warning(f"In {format_count(count, 'photo')}, {warning}.")
    if count := sum(photo.position.heading is None for photo in photos):
        logger.warning(
            f"No heading for {format_count(count, 'pair')}, so training takes them to face north. Give headings in "
            "--positions, or estimate those of panoramas with `python -m xview_tf.calibrate`."
        )
    if magnetic_declination is not None and not any(photo.has_magnetic_heading for photo in photos):
        logger.warning(f"--magnetic_declination={magnetic_declination:g} has no effect: no heading is magnetic.")
    if 0 < (count := sum(photo.is_panorama for photo in photos)) < len(photos):
        logger.warning(
            f"Panoramas ({count:,}) are mixed with perspective photos. A model has one projection, so prepare them "
            "separately."
        )
    if count := sum(fraction > _REPORTED_NO_DATA_FRACTION for fraction in no_data_fractions):
        logger.warning(
            f"Partly without data: {format_count(count, 'tile')}. --max_no_data={_REPORTED_NO_DATA_FRACTION} rejects "
            "such tiles."
        )
