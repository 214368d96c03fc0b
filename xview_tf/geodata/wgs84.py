"""Positions on the WGS 84 ellipsoid, and short distances between them."""

import math
from typing import NamedTuple

import numpy as np

EQUATORIAL_RADIUS_METRES = 6_378_137.0
_ECCENTRICITY_SQUARED = 0.00669437999014


class Position(NamedTuple):
    """A camera's location and, where known, its view. Angles are in degrees."""

    latitude: float
    longitude: float
    heading: float | None = None  # of the image's center column, clockwise from true north
    field_of_view: float | None = None  # horizontal for a perspective photo, vertical for a panorama
    horizontal_field_of_view: float | None = None  # of a panorama
    horizon: float | None = None  # a panorama's horizon row, as a fraction of its height from the top

    def __str__(self) -> str:
        return f"latitude {self.latitude:.6f}, longitude {self.longitude:.6f}"


class Bounds(NamedTuple):
    """A bounding box in degrees."""

    west: float
    south: float
    east: float
    north: float


def compute_metres_per_degree(latitude: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lengths of one degree of longitude and of one degree of latitude, at `latitude`."""
    denominator = 1 - _ECCENTRICITY_SQUARED * np.sin(np.radians(latitude)) ** 2
    prime_vertical_arc = math.radians(EQUATORIAL_RADIUS_METRES) / np.sqrt(denominator)
    meridian_arc = prime_vertical_arc * (1 - _ECCENTRICITY_SQUARED) / denominator
    return prime_vertical_arc * np.cos(np.radians(latitude)), meridian_arc


def wrap_degrees[Degrees: (float, np.ndarray)](angle: Degrees) -> Degrees:
    """Return the equivalent angle in [-180, 180)."""
    return (angle + 180) % 360 - 180


def offset_position(position: Position, east_metres: float, north_metres: float) -> Position:
    """Return `position` moved by a distance that is short enough to ignore the Earth's curvature."""
    metres_per_longitude, metres_per_latitude = compute_metres_per_degree(position.latitude)
    return position._replace(
        latitude=float(position.latitude + north_metres / metres_per_latitude),
        longitude=wrap_degrees(float(position.longitude + east_metres / metres_per_longitude)),
    )


def validate_position(position: Position) -> None:
    """Raise ValueError, naming the likely cause, if the latitude or longitude is out of range."""
    if abs(position.longitude) <= 90 < abs(position.latitude) <= 180:
        raise ValueError(f"{position} is out of range, so latitude and longitude look swapped")
    if not (abs(position.latitude) <= 90 and abs(position.longitude) <= 180):
        raise ValueError(f"{position} is not in degrees")
