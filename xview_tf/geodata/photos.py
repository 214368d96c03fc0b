"""Resolves a photo's position, orientation and field of view from its tags and its row of `--positions`."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from xview_tf.data.file_discovery import get_image_name
from xview_tf.errors import InvalidInputError
from xview_tf.geodata.photo_tags import PhotoTags, parse_coordinate, parse_reference
from xview_tf.geodata.positions import PositionRecord
from xview_tf.geodata.projections import transform_to_wgs84
from xview_tf.geodata.wgs84 import Position, validate_position, wrap_degrees

POSE_HEADING_TAG, COMPASS_TAG = "PoseHeadingDegrees", "GPSImgDirection"
_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_SAME_HEADING_DEGREES = 0.2
_MIN_PLACEHOLDER_GROUP_SIZE = 3
_ASPECT_TOLERANCE = 0.02
_MAX_PERSPECTIVE_ASPECT = 2.5  # phones take photos of up to 21:9
# The fisheye lenses of 360° cameras are shorter than these.
_MIN_RECTILINEAR_FOCAL_MM = {"FocalLengthIn35mmFilm": 10, "FocalLength": 3}
_TOKYO_DATUM = "EPSG:4301"  # the one datum besides WGS 84 that EXIF names


class RejectedPhotoError(InvalidInputError):
    """A photo cannot make a pair. `reason` is a short category for reports."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Tilt(NamedTuple):
    """A panorama's deviation from level, in degrees, as GPano defines it."""

    pitch: float = 0.0  # positive looks up
    roll: float = 0.0  # positive lowers the right side
    crop_azimuth: float = 0.0  # of the image's center column, from the direction that pitch and roll refer to


class Photo(NamedTuple):
    position: Position
    is_panorama: bool
    tilt: Tilt = Tilt()
    has_magnetic_heading: bool = False  # before the declination was added
    warnings: tuple[str, ...] = ()  # each completes the sentence "In 3 photos, ..."


class _PanoramaCrop(NamedTuple):
    field_of_view: float | None = None
    horizontal_field_of_view: float | None = None
    horizon: float | None = None
    azimuth: float = 0.0  # of the crop's center column, from the full panorama's
    is_stretched: bool = False


def match_records(
    records: Sequence[PositionRecord], names: Collection[str]
) -> tuple[dict[str, PositionRecord], list[PositionRecord]]:
    """Return each photo's record by name, and the records without a photo.

    A record's name may be any unambiguous suffix of the photo's path, or a longer path that ends with it.
    """
    names_by_path = {name.casefold(): name for name in names}
    names_by_suffix = defaultdict(list)
    for name in names:
        for suffix in _list_path_suffixes(name):
            names_by_suffix[suffix].append(name)
    matched: dict[str, PositionRecord] = {}
    unmatched = []
    for record in records:
        if not record.name:
            raise InvalidInputError(f"{record.origin} has no name. Give the photo's file name in a column named name.")
        suffixes = _list_path_suffixes(get_image_name(record.name.replace("\\", "/")))
        full_matches = [names_by_path[suffix] for suffix in suffixes if suffix in names_by_path]
        match full_matches[:1] or names_by_suffix[suffixes[0]]:
            case []:
                unmatched.append(record)
            case [name] if name in matched:
                raise InvalidInputError(f"{matched[name].origin} and {record.origin} are both for {name}. Remove one.")
            case [name]:
                matched[name] = record
            case [first, second, *_]:
                raise InvalidInputError(
                    f"{record.origin}: {record.name} could be {first} or {second}. Include its directory."
                )
    return matched, unmatched


def find_placeholder_tags(tags_by_name: Mapping[str, PhotoTags]) -> dict[str, set[str]]:
    """Return, for each photo, the heading tags that its camera writes without measuring them.

    Among the photos of one camera model in one directory, a tag is a placeholder if it is constant while the other
    heading tag varies, or if it is 0 in all of at least three photos.
    """
    groups = defaultdict(list)
    for name, tags in tags_by_name.items():
        groups[PurePosixPath(name).parent, tags.get_text("Model")].append(name)
    placeholders: dict[str, set[str]] = {}
    for names in groups.values():
        headings: dict[str, list[float]] = {POSE_HEADING_TAG: [], COMPASS_TAG: []}
        for name in names:
            for tag, values in headings.items():
                with suppress(ValueError):  # `resolve_photo` reports it
                    if (heading := tags_by_name[name].parse_number(tag)) is not None:
                        values.append(heading)
        any_tag_varies = any(len(set(values)) > 1 for values in headings.values())
        group_placeholders = set()
        for tag, values in headings.items():
            is_constant = len(values) > 1 and len(set(values)) == 1
            is_always_zero = len(values) >= _MIN_PLACEHOLDER_GROUP_SIZE and not any(values)
            if is_always_zero or (is_constant and any_tag_varies):
                group_placeholders.add(tag)
        placeholders |= dict.fromkeys(names, group_placeholders)
    return placeholders


def resolve_photo(
    tags: PhotoTags,
    record: PositionRecord | None = None,
    magnetic_declination: float | None = None,
    placeholder_tags: Collection[str] = (),
) -> Photo:
    """Return a photo's camera. Values in `record` take priority over tags.

    Raises:
        RejectedPhotoError: The position is missing, a tag is malformed, or the projection is unsupported.
    """
    record = record or PositionRecord()
    warnings: list[str] = []
    try:
        position = Position(*record.coordinates) if record.coordinates else _parse_position(tags)
        is_panorama = _is_panorama(tags, record)
        crop = _parse_crop(tags, record) if is_panorama else _PanoramaCrop()
        heading, is_magnetic = _resolve_heading(tags, record, crop.azimuth, placeholder_tags, warnings)
        field_of_view = record.field_of_view or (crop.field_of_view if is_panorama else _parse_field_of_view(tags))
        tilt = _resolve_tilt(tags, record, crop.azimuth)
    except RejectedPhotoError:
        raise
    except (ValueError, TypeError) as error:
        raise RejectedPhotoError("damaged tags", f"{error}. Correct the tag, or override it in --positions.") from error
    if not is_panorama and (record.pitch or record.roll):
        raise RejectedPhotoError("not a panorama", "--positions gives it pitch or roll, which only panoramas use.")
    if heading is not None and is_magnetic:
        if magnetic_declination is None:
            raise RejectedPhotoError(
                "magnetic heading",
                "Its heading is from magnetic north. Give --magnetic_declination, in degrees east of true north.",
            )
        heading += magnetic_declination
    if crop.is_stretched and not record.field_of_view:
        warnings.append(
            "the GPano crop has a different aspect ratio than the image, which is taken as stretched. If it was "
            "cropped, give field_of_view, horizontal_field_of_view and horizon in --positions"
        )
    position = position._replace(
        heading=None if heading is None else heading % 360,
        field_of_view=field_of_view,
        horizontal_field_of_view=record.horizontal_field_of_view or crop.horizontal_field_of_view,
        horizon=crop.horizon if record.horizon is None else record.horizon,
    )
    return Photo(position, is_panorama, tilt if is_panorama else Tilt(), is_magnetic, tuple(warnings))


def _list_path_suffixes(name: str) -> list[str]:
    parts = name.casefold().split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _parse_position(tags: PhotoTags) -> Position:
    for source in tags.sources:
        latitude = parse_coordinate(source, "GPSLatitude", "NS")
        longitude = parse_coordinate(source, "GPSLongitude", "EW")
        # Without a fix, cameras write zeros or mark the measurement as void.
        if latitude is None or longitude is None or latitude == longitude == 0 or source.get("GPSStatus") == "V":
            continue
        validate_position(Position(latitude, longitude))
        if "TOKYO" in str(source.get("GPSMapDatum")).upper():
            longitude, latitude = transform_to_wgs84(_TOKYO_DATUM, longitude, latitude).tolist()
        return Position(latitude, longitude)
    raise RejectedPhotoError("no position", "Its tags hold no GPS fix. Give its latitude and longitude in --positions.")


def _is_panorama(tags: PhotoTags, record: PositionRecord) -> bool:
    if record.horizontal_field_of_view or record.horizon is not None:
        return True
    projection = tags.get_text("ProjectionType").lower()
    if projection and projection != "equirectangular":
        raise RejectedPhotoError("unsupported projection", f"It is {projection}. Convert it to equirectangular.")
    if projection or tags.get_text("FullPanoWidthPixels"):
        return True
    height, width = tags.size
    is_wide = width / height > _MAX_PERSPECTIVE_ASPECT
    if not any((tags.parse_number(tag) or 0) >= minimum for tag, minimum in _MIN_RECTILINEAR_FOCAL_MM.items()):
        return is_wide or _has_aspect(tags, 2)
    if is_wide and not record.field_of_view:
        raise RejectedPhotoError(
            "unknown span",
            "It looks like a phone's sweep panorama, and has no GPano tags. Give its horizontal_field_of_view and "
            "field_of_view in --positions.",
        )
    return is_wide


def _has_aspect(tags: PhotoTags, aspect: float) -> bool:
    height, width = tags.size
    return math.isclose(width / height, aspect, rel_tol=_ASPECT_TOLERANCE)


def _parse_crop(tags: PhotoTags, record: PositionRecord) -> _PanoramaCrop:
    """Return the part of the sphere that a panorama covers. Omitted GPano offsets mean a centered crop."""
    height, width = tags.size
    full_width = tags.parse_number("FullPanoWidthPixels")
    crop_width = tags.parse_number("CroppedAreaImageWidthPixels")
    crop_height = tags.parse_number("CroppedAreaImageHeightPixels")
    full_height = tags.parse_number("FullPanoHeightPixels") or (full_width and full_width / 2)
    if not (full_height and crop_height):
        if span := record.horizontal_field_of_view:
            return _PanoramaCrop(min(span * height / width, 180.0), span, 0.5)
        return _PanoramaCrop(180.0, 360.0, 0.5) if _has_aspect(tags, 2) else _PanoramaCrop()
    full_width = full_width or 2 * full_height
    crop_width = crop_width or full_width
    if not (0 < crop_width <= full_width and 0 < crop_height <= full_height):
        if record.field_of_view and record.horizontal_field_of_view:
            return _PanoramaCrop()
        raise ValueError(f"The GPano crop of {crop_width:g}×{crop_height:g} exceeds {full_width:g}×{full_height:g}")
    left, top = tags.parse_number("CroppedAreaLeftPixels"), tags.parse_number("CroppedAreaTopPixels")
    return _PanoramaCrop(
        field_of_view=180 * crop_height / full_height,
        horizontal_field_of_view=360 * crop_width / full_width,
        horizon=0.5 if top is None else (full_height / 2 - top) / crop_height,
        azimuth=0.0 if left is None else 360 * (left + crop_width / 2) / full_width - 180,
        is_stretched=not _has_aspect(tags, crop_width / crop_height),
    )


def _parse_field_of_view(tags: PhotoTags) -> float | None:
    """Return a perspective photo's horizontal field of view. The 35 mm equivalent refers to the diagonal."""
    focal_mm = tags.parse_number("FocalLengthIn35mmFilm") or 0
    focal_pixels = focal_mm * math.hypot(*tags.size) / _FULL_FRAME_DIAGONAL_MM
    return 2 * math.degrees(math.atan(tags.size[1] / 2 / focal_pixels)) if focal_pixels > 0 else None


def _resolve_heading(
    tags: PhotoTags, record: PositionRecord, crop_azimuth: float, placeholder_tags: Collection[str], warnings: list[str]
) -> tuple[float | None, bool]:
    """Return the center column's heading and whether it is magnetic. Appends to `warnings`."""
    if record.heading is not None:
        return record.heading, False
    if record.magnetic_heading is not None:
        return record.magnetic_heading, True
    headings = {tag: value for tag in (POSE_HEADING_TAG, COMPASS_TAG) if (value := tags.parse_number(tag)) is not None}
    for tag in list(headings):
        # Next to a non-zero heading, 0 is a default even in a single photo.
        if tag in placeholder_tags or (headings[tag] == 0 and any(headings.values())):
            warnings.append(f"the heading tag {tag} holds a constant default value, and is not used")
            del headings[tag]
    pose_heading, compass_heading = headings.get(POSE_HEADING_TAG), headings.get(COMPASS_TAG)
    is_magnetic = compass_heading is not None and parse_reference(tags.find_source(COMPASS_TAG), COMPASS_TAG) == "M"
    if pose_heading is None:
        return compass_heading, is_magnetic
    # GPano names no north reference. A value that repeats the compass has the compass's.
    if compass_heading is not None and abs(wrap_degrees(pose_heading - compass_heading)) >= _SAME_HEADING_DEGREES:
        is_magnetic = False
        if abs(wrap_degrees(pose_heading + crop_azimuth - compass_heading)) >= _SAME_HEADING_DEGREES:
            warnings.append(f"the heading tags {POSE_HEADING_TAG} and {COMPASS_TAG} differ, and the first is used")
    return pose_heading + crop_azimuth, is_magnetic


def _resolve_tilt(tags: PhotoTags, record: PositionRecord, crop_azimuth: float) -> Tilt:
    pitch = tags.parse_number("PosePitchDegrees") if record.pitch is None else record.pitch
    roll = tags.parse_number("PoseRollDegrees") if record.roll is None else record.roll
    return Tilt(wrap_degrees(pitch or 0.0), wrap_degrees(roll or 0.0), crop_azimuth)
