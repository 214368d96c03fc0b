"""Loads a validated and split data set from the data flags."""

import os
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from xview_tf.config.image_size import SCALE_TOLERANCE, Size
from xview_tf.config.options import build_options
from xview_tf.data.config import DataConfig
from xview_tf.data.content_scan import scan_content
from xview_tf.data.dataset_index import DatasetIndex, IndexEntry
from xview_tf.data.file_discovery import escape_undecodable_bytes, find_file
from xview_tf.data.file_pair import FilePair, PairReader
from xview_tf.data.georeference import Footprint, read_footprint
from xview_tf.data.identity import parse_panorama_id
from xview_tf.data.labels import Palette, load_palette, read_labels
from xview_tf.data.layouts import DatasetLayout, get_layout, resolve_layout_name
from xview_tf.data.locations import assign_locations
from xview_tf.data.pairs import HELD_OUT_SPLITS, LABEL_VIEWS, VIEWS, Pair, PairDataset, make_names_unique
from xview_tf.data.selection import apply_place_pattern, attach_labels, select_entries
from xview_tf.data.splits import split_pairs
from xview_tf.data.validation import check_files, drop_black_panels, find_complete_views, sample_splits
from xview_tf.errors import ConfigurationError, InvalidInputError, UserError
from xview_tf.geometry.storage import load_geometry
from xview_tf.utils.text import format_count

_SPLIT_FLAGS = frozenset({"resplit", "test_share", "validation_share", "split_seed"})
_TOWN_FLAGS = _SPLIT_FLAGS | {"town_pairs", "town_seed", "town_camera"}
_FILE_FLAGS = _SPLIT_FLAGS | {
    *("data", "layout", "labels_dir", "palette", "tile_metres"),
    *("frame_stride", "train_list", "test_list", "place_pattern"),
}
_DEFAULTS = {field.name: field.default for field in fields(DataConfig)}


def load_dataset(config: DataConfig, image_size: Size = (256, 256), stored_flags: Collection[str] = ()) -> PairDataset:
    """Return the data set that `config` describes.

    Every tile and photo is decoded once, unless `content_scan` has cached the result.

    Args:
        config: The data flags.
        image_size: The (height, width) at which the built-in town renders. Files ignore it.
        stored_flags: The flags whose values come from a stored model. They are not refused for being unused.

    Raises:
        ConfigurationError: A flag is invalid for this data, or differs from its default and would have no effect.
        InvalidInputError: A file is missing, malformed or unpaired.
    """
    if config.data is None:
        return _create_town_dataset(config, image_size, stored_flags)
    layout_name = resolve_layout_name(config)
    index = list_entries(config, stored_flags)
    attach_labels(index, config.labels_dir)
    select_entries(index, config)
    reader = _create_validated_reader(index, config)
    # A manifest is the user's own, so its positions correct its split. Any other split is kept as published.
    excludes_own_overlaps = index.manifest_path is not None and index.entries[0].position is not None
    pairs, seed_keys = _create_located_pairs(index, reader, get_layout(layout_name), config)
    tile_metres = _resolve_tile_metres(pairs, config, stored_flags, index.notes)
    split = split_pairs(pairs, config, [entry.split for entry in index.entries], seed_keys, excludes_own_overlaps)
    _refuse_unused_flags(config, split.unused_flags, stored_flags)

    geometry_path = find_file(index.root, "geometry.json")
    summary = f"{format_count(len(pairs), 'pair')} from {config.data.resolve().name}, in the {layout_name} layout."
    return PairDataset(
        description=escape_undecodable_bytes(" ".join([summary, *index.notes, *split.notes])),
        views=reader.views,
        train=make_names_unique(split.train),
        validation=make_names_unique(split.validation),
        test=make_names_unique(split.test),
        palette=reader.palette.key,
        geometry=load_geometry(str(geometry_path)) if geometry_path else index.geometry,
        tile_metres=tile_metres,
        seeded_splits=tuple(split.seeded_splits),
        excluded=split.excluded,
        own_exclusions=split.own_exclusions,
        layout=layout_name,
        manifest_path=index.manifest_path,
        credits=tuple(sorted(index.credits)),
    )


def load_recorded_dataset(flags: Mapping[str, Any], image_size: Size) -> PairDataset | None:
    """Return the data set of the data `flags` that a model records, or None if it can no longer be loaded."""
    try:
        return load_dataset(build_options(DataConfig, flags), image_size, stored_flags=flags)
    except UserError:
        return None


def list_entries(config: DataConfig, stored_flags: Collection[str] = ()) -> DatasetIndex:
    """Return what the layout of `config.data` lists, before any selection. No image is opened."""
    assert config.data is not None
    layout_name = resolve_layout_name(config)
    layout = get_layout(layout_name)
    unused = _DEFAULTS.keys() - _FILE_FLAGS - layout.flag_names
    reasons = dict.fromkeys(unused, f"--data={config.data} is in the {layout_name} layout")
    _refuse_unused_flags(config, reasons, stored_flags)
    if not (config.data.is_dir() or layout.accepts_file):
        raise ConfigurationError(f"--layout={layout_name} needs a directory, but --data={config.data} is a file.")
    return layout.list_entries(config.data, config)


def create_pair_reader(index: DatasetIndex, config: DataConfig) -> PairReader:
    """Return the reader of the views that every entry of `index` has."""
    palette = load_palette(config.palette or ("cityscapes" if config.labels_dir else index.palettes[0]))
    return PairReader(
        root=index.root.resolve(),
        views=find_complete_views(index),
        palette=palette,
        panels=index.panels,
        panel_count=index.panel_count,
        panel_aspect=config.panel_aspect,
    )


def load_image_pairs(
    directory: Path, files: Mapping[str, dict[str, str]], palette: Palette, place_pattern: str | None, prefix: str = ""
) -> list[Pair]:
    """Return pairs that have a street view and no tile.

    Args:
        directory: The directory at which the paths in `files` start.
        files: By pair name, the path of the "ground" view and optionally of "ground_labels".
        palette: The labels' palette.
        place_pattern: Extracts a `location_id` from each name. Without it, that is the panorama ID in the name, if any.
        prefix: Precedes the name in the `location_id` of any other pair, to tell two directories' pairs apart.
    """
    entries = [IndexEntry(name, paths, prefix, location_id=parse_panorama_id(name)) for name, paths in files.items()]
    if place_pattern:
        apply_place_pattern(entries, place_pattern)
    views = tuple(view for view in VIEWS if all(paths.get(view) for paths in files.values()))
    reader = PairReader(directory, views, palette)
    return [reader.create_pair(entry) for entry in entries]


def _refuse_unused_flags(config: DataConfig, reasons: Mapping[str, str], stored_flags: Collection[str]) -> None:
    for name, reason in sorted(reasons.items()):
        if name not in stored_flags and (value := getattr(config, name)) != _DEFAULTS[name]:
            raise ConfigurationError(f"--{name}={value} would have no effect, because {reason}. Remove the flag.")


def _create_validated_reader(index: DatasetIndex, config: DataConfig) -> PairReader:
    reader = create_pair_reader(index, config)
    if config.labels_dir and not set(reader.views) & set(LABEL_VIEWS):
        raise ConfigurationError(
            f"--labels_dir={config.labels_dir} has no labels for these pairs. "
            "`python -m xview_tf.label` writes them, given the same data flags."
        )
    check_files(index, reader)
    if index.panels:
        drop_black_panels(index, reader)
        reader = replace(reader, views=tuple(view for view in reader.views if view in index.entries[0].files))
    reader = _select_palette(index, reader, () if config.palette else index.palettes)

    label_files = [index.entries[0].files[view] for view in LABEL_VIEWS if view in set(reader.views) - {*reader.panels}]
    is_assumed = not config.palette and reader.palette.key == "cityscapes"
    if is_assumed and any(read_labels(reader.root / file).ndim == 2 for file in label_files):
        index.notes.append("Label indices are taken as Cityscapes' training ids; --palette names other classes.")
    return reader


def _select_palette(index: DatasetIndex, reader: PairReader, alternatives: Sequence[str]) -> PairReader:
    """Return `reader` with the first of its own palette and `alternatives` that fits a sample of the labels."""
    label_views = [view for view in reader.views if view in LABEL_VIEWS]
    errors = []
    for palette in dict.fromkeys([reader.palette, *map(load_palette, alternatives)]):
        candidate = replace(reader, palette=palette)
        try:
            for entries in sample_splits(index):
                for entry in entries:
                    candidate.create_pair(entry).read(label_views)
        except InvalidInputError as error:
            errors.append(error)
        else:
            if errors:
                index.notes.append(f"The labels have the colors of --palette={palette.key}.")
            return candidate
    raise errors[0]


def _create_located_pairs(
    index: DatasetIndex, reader: PairReader, layout: DatasetLayout, config: DataConfig
) -> tuple[list[FilePair], dict[str, str]]:
    """Return one pair for each entry, with all that is known of its ground, and `assign_locations`' seed keys."""
    if config.place_pattern:
        apply_place_pattern(index.entries, config.place_pattern)
    pairs = [reader.create_pair(entry) for entry in index.entries]
    footprints = [_read_tile_footprint(pair) for pair in pairs]
    is_georeferenced = all(
        footprint or (pair.position and pair.tile_metres) for pair, footprint in zip(pairs, footprints, strict=True)
    )
    scan = scan_content(pairs, find_overlaps=not is_georeferenced)
    for i, (pair, footprint, tile_aspect) in enumerate(zip(pairs, footprints, scan.tile_aspects, strict=True)):
        position, tile_metres = pair.position, pair.tile_metres
        if footprint:
            position = position or (footprint.latitude, footprint.longitude)
            tile_metres = tile_metres or footprint.width_metres
            tile_aspect = footprint.height_metres / footprint.width_metres
        tile_metres = tile_metres or config.tile_metres or index.default_tile_metres
        pairs[i] = replace(pair, position=position, tile_metres=tile_metres, tile_aspect=tile_aspect)
    site_keys = [entry.location_id or layout.get_location_id(entry) for entry in index.entries]
    return assign_locations(pairs, site_keys, all(entry.location_id for entry in index.entries), scan)


def _read_tile_footprint(pair: FilePair) -> Footprint | None:
    """Return the georeference of a tile whose entry has none. GDAL finds one in a TIFF or in a sidecar file."""
    if pair.reader.panels or (pair.position and pair.tile_metres):  # a strip's would describe all of its panels
        return None
    path = pair.get_path("aerial")
    has_georeference = path.suffix.lower() in (".tif", ".tiff") or os.path.exists(f"{path}.aux.xml")  # noqa: PTH110
    return read_footprint(path) if has_georeference else None


def _resolve_tile_metres(
    pairs: Sequence[Pair], config: DataConfig, stored_flags: Collection[str], notes: list[str]
) -> float | None:
    """Return the width that all tiles share within SCALE_TOLERANCE, or --tile_metres if the data agrees with it."""
    widths = [pair.tile_metres for pair in pairs if pair.tile_metres]
    if len(widths) < len(pairs):
        return None
    minimum, maximum, tolerance = min(widths), max(widths), 1 + SCALE_TOLERANCE
    if config.tile_metres:
        if not minimum / tolerance <= config.tile_metres <= maximum * tolerance:
            reason = f"the data states that its tiles are {statistics.median(widths):g} m wide"
            _refuse_unused_flags(config, {"tile_metres": reason}, stored_flags)
        return config.tile_metres
    if maximum > tolerance * minimum:
        notes.append(f"Its tiles are {minimum:g} to {maximum:g} m wide, so a model has no single scale.")
        return None
    return statistics.median(widths)


def _create_town_dataset(config: DataConfig, image_size: Size, stored_flags: Collection[str]) -> PairDataset:
    from xview_tf.data import town  # deferred: files do not need its renderer

    unused = _DEFAULTS.keys() - _TOWN_FLAGS
    if config.tile_metres == town.TILE_METRES:
        unused.remove("tile_metres")
    reasons = dict.fromkeys(unused, "--data is missing, so the built-in town is used")
    _refuse_unused_flags(config, reasons, stored_flags)
    height, width = image_size
    camera = config.town_camera
    if camera == "auto":
        camera = "panorama" if width >= 2 * height else "perspective"
    pairs, geometry = town.open_town(config.town_pairs, config.town_seed, camera, image_size)
    split = split_pairs(pairs, config)
    _refuse_unused_flags(config, split.unused_flags, stored_flags)
    return PairDataset(
        description=f"{format_count(len(pairs), 'pair')} from the built-in synthetic town, with a {camera} camera.",
        views=VIEWS,
        train=split.train,
        validation=split.validation,
        test=split.test,
        geometry=geometry,
        tile_metres=town.TILE_METRES,
        seeded_splits=HELD_OUT_SPLITS,
        layout="town",
    )
