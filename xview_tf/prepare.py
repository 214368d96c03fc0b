"""Builds training pairs from an orthophoto and geotagged photos: a north-up tile, centered on each photo.

It writes manifest.csv, which `train --data` takes, a contact sheet, and rejected.csv with the reason for each rejected
photo. The photos are not moved. A rerun resumes, and cuts only the tiles that are new or changed.
"""

from dataclasses import dataclass, field
from pathlib import Path

from xview_tf import cli
from xview_tf.config.options import option
from xview_tf.errors import ConfigurationError, InvalidInputError
from xview_tf.geodata.options import (
    MAX_TILE_METRES,
    PairOptions,
    RasterOptions,
    declare_positions_crs,
    validate_maximum,
)
from xview_tf.geodata.results import PrepareResult, Rejection


@dataclass(frozen=True, kw_only=True)
class Options:
    orthophotos: Path = option(..., "A GeoTIFF or another raster that GDAL reads, or a directory of them.")
    photos: Path = option(..., "A directory of street photos or panoramas. Subdirectories are read too.")
    tile_metres: float = option(..., "A tile's width on the ground.", minimum=1)
    output: Path = option(..., "A new directory, or that of an earlier run.")
    positions: Path | None = option(
        None, "A CSV or GeoJSON file with each photo's name, position and optionally its view. It overrides the tags."
    )
    positions_crs: str | None = declare_positions_crs()
    magnetic_declination: float | None = option(
        None, "Degrees by which magnetic north is east of true north. Magnetic headings need it.", minimum=-180
    )
    raster: RasterOptions = field(default_factory=RasterOptions)
    pairs: PairOptions = field(default_factory=PairOptions)

    def __post_init__(self) -> None:
        validate_maximum("tile_metres", self.tile_metres, MAX_TILE_METRES)
        validate_maximum("magnetic_declination", self.magnetic_declination or 0, 180)
        if self.positions_crs and not self.positions:
            raise ConfigurationError(f"--positions_crs={self.positions_crs} needs --positions.")
        for flag in ("photos", "orthophotos"):
            if self.output.resolve().is_relative_to(getattr(self, flag).resolve()):
                raise ConfigurationError(
                    f"--output={self.output} is inside --{flag}, so a rerun would read its own tiles. Give another "
                    "directory."
                )


def prepare(options: Options) -> PrepareResult:
    """Write the pairs to `options.output`, and return the manifest's path with the run's counts."""
    # Deferred, so that --help does not load GDAL.
    from xview_tf.artifacts.migrations import migrate_pair_directory
    from xview_tf.data.file_discovery import list_images
    from xview_tf.geodata.mosaic import Mosaic
    from xview_tf.geodata.pair_builder import PairBuilder
    from xview_tf.geodata.pair_directory import open_pair_directory
    from xview_tf.geodata.photos import match_records
    from xview_tf.geodata.positions import PHOTO_COLUMNS, read_position_records

    photo_paths = list_images(options.photos, recursive=True)
    if not photo_paths:
        raise InvalidInputError(f"--photos={options.photos} holds no images. Give the directory of the street photos.")
    records = []
    if options.positions:
        records = read_position_records(options.positions, PHOTO_COLUMNS, options.positions_crs)
    records_by_name, unmatched_records = match_records(records, photo_paths)
    missing_photos = [
        Rejection(record.name, "no such photo", "--positions names it, but it is not in --photos.")
        for record in unmatched_records
    ]
    migrate_pair_directory(options.output)
    with (
        Mosaic(options.orthophotos, options.raster) as mosaic,
        open_pair_directory(options.output, options.tile_metres, options.pairs, options.raster) as output,
    ):
        builder = PairBuilder(mosaic, output, photo_paths, records_by_name, options.tile_metres, options.pairs)
        return builder.build_pairs(options.magnetic_declination, missing_photos)


if __name__ == "__main__":
    cli.main(Options, prepare, PrepareResult.format_summary)
