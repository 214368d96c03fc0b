"""Generates a scene: a street grid, its blocks, and the objects along each block's edges.

Lengths are in metres. The order of calls to the random generator determines every scene: changing it changes the
pixels.
"""

import cmath
import itertools
import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from xview_tf.data.town.scene import Bend, Scene
from xview_tf.data.town.scene_builder import SceneBuilder
from xview_tf.data.town.style import GroundMaterial, generate_style
from xview_tf.data.town.textures import NOISE_SIZE, Texture

LANE_OFFSET_METRES = 1.6  # from a street's center line to its traffic
_PAVEMENT_WIDTH = 2.5
_CURB_WIDTH = 0.25
_STREET_HALF_WIDTHS = [3.25, 3.75, 5.25, 5.75]
_MIN_PARKING_HALF_WIDTH = 5.0  # wider streets have parked cars
_MIN_CAR_DISTANCE = 7.5  # from the origin, where the camera is, to a car's center
_LAND_USE_WEIGHTS = {"park": 0.13, "car park": 0.07, "buildings": 0.8}
_MIN_TERRACE_DENSITY, _MIN_PAVED_LOT_DENSITY = 0.5, 0.75
_PARK_AREA_PER_TREE, _BLOCK_AREA_PER_TREE = 130, 260
_MAX_STOREY_COUNT = 7

_CROSS_STREET_PROBABILITY = 0.75  # per block; an omitted cross street leaves T-junctions
_ROAD_PATCH_PROBABILITY = 0.25
_CROSSWALK_PROBABILITY = 0.6
_MOVING_CAR_PROBABILITY, _PARKED_CAR_PROBABILITY, _DRIVEWAY_CAR_PROBABILITY = 0.1, 0.4, 0.25
_TREE_ROW_PROBABILITY, _LAMP_ROW_PROBABILITY = 0.3, 0.6
_VACANT_HOUSE_PLOT_PROBABILITY, _VACANT_TERRACE_PLOT_PROBABILITY = 0.12, 0.1
_HEDGE_OR_FENCE_PROBABILITY = 0.4


class Street(NamedTuple):
    center: float  # its coordinate on the perpendicular axis
    half_width: float


class BlockEdge(NamedTuple):
    """One side of a block, directed clockwise."""

    start: complex
    direction: complex
    length: float
    street_half_width: float

    def get_point(self, distance: float, inset: float) -> complex:
        """Return the point at `distance` along the edge and `inset` into the block."""
        return self.start + self.direction * complex(distance, inset)


def build_scene(seed: int, scene_index: int, half_size: float = 72) -> Scene:
    """Return a square scene in which a street runs approximately north to south through the origin."""
    style, random = generate_style(seed), Random(f"{seed} {scene_index}")
    metres_per_radian = random.uniform(35, 70)
    bend = Bend(metres_per_radian * random.choice([0, 0.15, 0.3]), metres_per_radian, random.uniform(0, math.tau))
    builder = SceneBuilder(style, random, half_size, bend)
    density = style.building_density + random.uniform(-0.45, 0.45)
    cross_streets = _generate_streets(random, random.uniform(-35, 35), half_size, 45, 80)
    for west, east in itertools.pairwise(_generate_streets(random, 0, half_size, 48, 72)):
        inner_streets = [street for street in cross_streets[1:-1] if random.random() < _CROSS_STREET_PROBABILITY]
        for north, south in itertools.pairwise([cross_streets[0], *inner_streets, cross_streets[-1]]):
            _add_block(builder, west, north, east, south, density + random.uniform(-0.2, 0.2))
    builder.add_tree(half_size * (1 + 1j), 2)  # the renderers require at least one crown
    sun_slope = math.tan(math.radians(style.sun_elevation + random.uniform(-2, 2)))
    sun_direction = cmath.rect(1, random.uniform(0, math.tau))
    noise_offset = complex(random.uniform(0, NOISE_SIZE), random.uniform(0, NOISE_SIZE))
    faces, crowns = builder.build_objects()
    cloud_bias = random.uniform(-1.6, -0.2)
    return Scene(style, builder.ground, bend, faces, crowns, sun_direction, sun_slope, noise_offset, cloud_bias)


def _generate_streets(
    random: Random, first_center: float, half_size: float, min_spacing: float, max_spacing: float
) -> list[Street]:
    """Return parallel streets in ascending order. The outermost two are outside the scene."""
    centers, limit = [first_center], half_size + 8
    while centers[-1] < limit:
        centers.append(centers[-1] + random.uniform(min_spacing, max_spacing))
    while centers[0] > -limit:
        centers.insert(0, centers[0] - random.uniform(min_spacing, max_spacing))
    return [Street(center, random.choice(_STREET_HALF_WIDTHS)) for center in centers]


def _add_block(builder: SceneBuilder, west: Street, north: Street, east: Street, south: Street, density: float) -> None:
    top_left = complex(west.center + west.half_width, north.center + north.half_width)
    bottom_right = complex(east.center - east.half_width, south.center - south.half_width)
    size = bottom_right - top_left
    land_use = builder.random.choices(list(_LAND_USE_WEIGHTS), list(_LAND_USE_WEIGHTS.values()))[0]
    lot_material = {
        "park": GroundMaterial.MEADOW,
        "car park": GroundMaterial.PATCH,
        "buildings": GroundMaterial.YARD if density > _MIN_PAVED_LOT_DENSITY else GroundMaterial.GRASS,
    }[land_use]
    layers = (0, GroundMaterial.CURB), (_CURB_WIDTH, GroundMaterial.PAVEMENT), (_PAVEMENT_WIDTH, lot_material)
    for inset, material in layers:
        builder.fill_ground(top_left + inset * (1 + 1j), bottom_right - inset * (1 + 1j), material, 3.5 - inset)
    edges = [
        BlockEdge(top_left, 1, size.real, north.half_width),
        BlockEdge(top_left + size.real, 1j, size.imag, east.half_width),
        BlockEdge(bottom_right, -1, size.real, south.half_width),
        BlockEdge(bottom_right - size.real, -1j, size.imag, west.half_width),
    ]
    for edge in edges:
        is_north_south = bool(edge.direction.imag)
        if abs(edge.start.real if is_north_south else edge.start.imag) > builder.half_size:
            continue
        if edge.direction in (1, 1j):  # two blocks border each street, and only one adds its markings
            _add_road_markings(builder, edge)
        _add_street_cars(builder, edge)
        _add_trees_or_lamps(builder, edge)
        margin = _PAVEMENT_WIDTH + (2 if is_north_south else 15)  # north-south edges get the corner plots
        if land_use == "buildings" and density > _MIN_TERRACE_DENSITY:
            _add_terrace(builder, edge, margin, density)
        elif land_use == "buildings":
            _add_houses(builder, edge, margin)
        elif land_use == "park":
            path_start = edge.get_point(edge.length / 2 - 1, _PAVEMENT_WIDTH)
            path_end = (top_left + bottom_right) / 2 + edge.direction * (1 + 1j)
            builder.fill_ground(path_start, path_end, GroundMaterial.GRAVEL)
        elif is_north_south:
            _add_parking_bays(builder, edge)
    _scatter_trees(builder, top_left, size, _PARK_AREA_PER_TREE if land_use == "park" else _BLOCK_AREA_PER_TREE)


def _scatter_trees(builder: SceneBuilder, top_left: complex, size: complex, area_per_tree: float) -> None:
    random, vegetated = builder.random, (GroundMaterial.GRASS, GroundMaterial.MEADOW)
    for _ in range(round(size.real * size.imag * builder.style.tree_density / area_per_tree)):
        point = top_left + complex(random.uniform(4, size.real - 4), random.uniform(4, size.imag - 4))
        if builder.contains_point(point * 1.02) and builder.ground[builder.get_cell(point)] in vegetated:
            builder.add_tree(point, random.uniform(1.8, 3.8))


def _split_edge(
    builder: SceneBuilder, edge: BlockEdge, margin: float, min_length: float, max_length: float
) -> Iterator[tuple[float, float]]:
    """Yield the midpoint distance and the length of consecutive segments of the part of `edge` inside the scene."""
    origin_distance = -(edge.start / edge.direction).real
    start = max(margin, origin_distance - builder.half_size)
    stop = min(edge.length - margin, origin_distance + builder.half_size)
    while stop - start >= min_length:
        length = min(builder.random.uniform(min_length, max_length), stop - start)
        yield start + length / 2, length
        start += length


def _fill_along_edge(
    builder: SceneBuilder,
    edge: BlockEdge,
    distances: tuple[float, float],
    insets: tuple[float, float],
    material: GroundMaterial,
) -> None:
    corner, opposite_corner = map(edge.get_point, distances, insets, strict=True)
    builder.fill_ground(corner, opposite_corner, material)


def _add_road_markings(builder: SceneBuilder, edge: BlockEdge) -> None:
    random, center_inset = builder.random, -edge.street_half_width
    for distance, length in _split_edge(builder, edge, 5, 12, 30):
        if random.random() < _ROAD_PATCH_PROBABILITY:
            inset = center_inset + random.uniform(-3, 1)
            distances = distance - length / 4, distance + length / 4
            _fill_along_edge(builder, edge, distances, (inset, inset + 2), GroundMaterial.PATCH)
    dash_half_length = random.choice([1.5, 1.5, 3])  # 3 gives a continuous line
    for distance, _ in _split_edge(builder, edge, 7, 6, 6):
        distances = distance - dash_half_length, distance + dash_half_length
        insets = center_inset - 0.125, center_inset + 0.125
        _fill_along_edge(builder, edge, distances, insets, GroundMaterial.CENTER_LINE)
    if edge.street_half_width > _MIN_PARKING_HALF_WIDTH:
        for inset in (-2.1, 2 * center_inset + 2):
            _fill_along_edge(builder, edge, (8, edge.length - 8), (inset, inset + 0.125), GroundMaterial.PAINT)
    for distance in (2.5, edge.length - 5.5):
        if random.random() < _CROSSWALK_PROBABILITY and builder.contains_point(edge.get_point(distance, 0)):
            for stripe in range(int(2 * edge.street_half_width)):
                insets = -stripe - 0.5, -stripe - 1
                _fill_along_edge(builder, edge, (distance, distance + 3), insets, GroundMaterial.PAINT)


def _add_street_cars(builder: SceneBuilder, edge: BlockEdge) -> None:
    has_parking = edge.street_half_width > _MIN_PARKING_HALF_WIDTH
    lanes = [
        (LANE_OFFSET_METRES - edge.street_half_width, _MOVING_CAR_PROBABILITY),
        (-1.05, _PARKED_CAR_PROBABILITY if has_parking else 0),
    ]
    for inset, probability in lanes:
        for distance, _ in _split_edge(builder, edge, 7, 5.6, 7):
            point = edge.get_point(distance, inset)
            if builder.random.random() < probability and abs(point) > _MIN_CAR_DISTANCE:
                builder.add_car(point, edge.direction)


def _add_trees_or_lamps(builder: SceneBuilder, edge: BlockEdge) -> None:
    random = builder.random
    if random.random() < _TREE_ROW_PROBABILITY * builder.style.tree_density:
        radius = random.uniform(1.7, 2.5)
        _fill_along_edge(builder, edge, (6, edge.length - 6), (_CURB_WIDTH, 1.25), GroundMaterial.GRASS)
        for distance, _ in _split_edge(builder, edge, 4, 9, 12):
            builder.add_tree(edge.get_point(distance, 0.8), radius * random.uniform(0.85, 1.15))
    elif random.random() < _LAMP_ROW_PROBABILITY:
        for distance, _ in _split_edge(builder, edge, 2, 22, 26):
            builder.add_lamp(edge.get_point(distance, 0.6), edge.direction * -1j)


def _add_houses(builder: SceneBuilder, edge: BlockEdge, margin: float) -> None:
    random = builder.random
    for distance, plot_width in _split_edge(builder, edge, margin, 13, 19):
        if random.random() < _VACANT_HOUSE_PLOT_PROBABILITY:
            continue
        extent = complex(plot_width / 2 - random.uniform(2.2, 3.2), random.uniform(3.5, 5))
        setback = _PAVEMENT_WIDTH + random.uniform(2.5, 6)
        driveway_distance = distance + plot_width / 2 - 1.6
        distances = driveway_distance - 1.4, driveway_distance + 1.4
        _fill_along_edge(builder, edge, distances, (_PAVEMENT_WIDTH, setback + 5), GroundMaterial.YARD)
        storey_count = 2 if extent.imag + random.uniform(-0.4, 0.4) > 4.1 else 1
        center = edge.get_point(distance - 1.5, setback + extent.imag)
        builder.add_building(center, edge.direction, extent, storey_count, Texture.HOUSE)
        if random.random() < _DRIVEWAY_CAR_PROBABILITY:
            builder.add_car(edge.get_point(driveway_distance, setback + 1), edge.direction * 1j)
        if random.random() < _HEDGE_OR_FENCE_PROBABILITY:
            center = edge.get_point(distance - 1.7, _PAVEMENT_WIDTH + 0.6)
            builder.add_hedge_or_fence(center, edge.direction, plot_width - 4)


def _add_terrace(builder: SceneBuilder, edge: BlockEdge, margin: float, density: float) -> None:
    random = builder.random
    setback = _PAVEMENT_WIDTH + random.uniform(0.5, 2.5)
    distances = _PAVEMENT_WIDTH, edge.length - _PAVEMENT_WIDTH
    _fill_along_edge(builder, edge, distances, (_PAVEMENT_WIDTH, setback), GroundMaterial.PAVEMENT)
    for distance, plot_width in _split_edge(builder, edge, margin, 10, 20):
        if random.random() < _VACANT_TERRACE_PLOT_PROBABILITY:
            continue
        storey_count = min(_MAX_STOREY_COUNT, 2 + int(random.random() * density * 6))
        half_length = plot_width / 2 - random.choice([0.05, 0.05, 1.5])
        extent = complex(half_length, random.uniform(4.5, 5.5) + 0.2 * storey_count)
        texture = Texture.OFFICE if storey_count + random.uniform(-1.5, 1.5) > 4.5 else Texture.FLATS
        center = edge.get_point(distance, setback + extent.imag)
        builder.add_building(center, edge.direction, extent, storey_count, texture)


def _add_parking_bays(builder: SceneBuilder, edge: BlockEdge) -> None:
    for distance, _ in _split_edge(builder, edge, 6, 2.75, 2.75):
        _fill_along_edge(builder, edge, (distance + 1.3, distance + 1.425), (4, 9), GroundMaterial.PAINT)
        if builder.random.random() < _PARKED_CAR_PROBABILITY:
            builder.add_car(edge.get_point(distance, 6.5), edge.direction * 1j)
