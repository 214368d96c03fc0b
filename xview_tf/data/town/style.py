"""Parameters that all scenes of one town share: colors, sun elevation and density."""

import functools
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

type Color = tuple[float, float, float]  # RGB in [0, 255]


class Label(IntEnum):
    """Cityscapes train IDs."""

    ROAD = 0
    SIDEWALK = 1
    BUILDING = 2
    FENCE = 4
    POLE = 5
    VEGETATION = 8
    TERRAIN = 9
    SKY = 10
    CAR = 13


class GroundMaterial(IntEnum):
    ASPHALT = 0
    PATCH = 1
    PAINT = 2
    CENTER_LINE = 3
    CURB = 4
    PAVEMENT = 5
    YARD = 6
    GRASS = 7
    MEADOW = 8
    GRAVEL = 9


# Both are indexed by GroundMaterial.
GROUND_LABELS = np.array([Label.ROAD] * 4 + [Label.SIDEWALK] * 3 + [Label.TERRAIN] * 3, np.uint8)
GROUND_ROUGHNESS = np.array([0.3, 0.3, 0.2, 0.2, 0.2, 0.25, 0.3, 0.8, 1.0, 0.5])

# A scheme is a roof color and its most likely wall color.
_PITCHED_ROOF_SCHEMES = [
    [(178, 92, 62), (232, 216, 184)],
    [(132, 72, 58), (222, 184, 132)],
    [(84, 90, 102), (176, 98, 76)],
    [(122, 122, 124), (230, 230, 224)],
    [(108, 88, 74), (186, 198, 178)],
]
_FLAT_ROOF_SCHEMES = [
    [(188, 186, 180), (206, 192, 166)],
    [(104, 104, 110), (158, 92, 74)],
    [(150, 142, 128), (216, 204, 190)],
    [(140, 152, 162), (146, 162, 180)],
]
CAR_COLORS = [(232, 232, 230), (176, 180, 186), (44, 46, 52), (176, 40, 38), (42, 76, 150), (214, 176, 58)]
CAR_COLOR_WEIGHTS = [5, 5, 3, 3, 3, 1]


@dataclass(frozen=True, eq=False)
class Style:
    ground_colors: np.ndarray  # shape (len(GroundMaterial), 3)
    pitched_roof_schemes: list[list[Color]]
    flat_roof_schemes: list[list[Color]]
    foliage_color: Color
    zenith_color: np.ndarray
    haze_color: np.ndarray
    sun_elevation: float  # degrees
    building_density: float  # 0 is suburban and 1 is urban
    tree_density: float  # a multiplier near 1


@functools.lru_cache(maxsize=8)
def generate_style(seed: int) -> Style:
    """Return the style of the town with this `seed`."""
    random = np.random.default_rng(seed)

    def jitter_colors(colors: ArrayLike, max_relative_change: float) -> np.ndarray:
        base = np.array(colors, float)
        return np.clip(base * random.uniform(1 - max_relative_change, 1 + max_relative_change, base.shape), 0, 255)

    asphalt = jitter_colors((98, 98, 101), 0.02) * random.uniform(0.85, 1.2)
    paving = jitter_colors((180, 174, 164), 0.04) * random.uniform(0.92, 1.05)
    grass = jitter_colors((104, 136, 68), 0.13)
    white_paint, yellow_paint = (236, 236, 230), (232, 198, 84)
    ground_colors = {
        GroundMaterial.ASPHALT: asphalt,
        GroundMaterial.PATCH: asphalt * 0.88,
        GroundMaterial.PAINT: white_paint,
        GroundMaterial.CENTER_LINE: white_paint if random.random() < 0.5 else yellow_paint,
        GroundMaterial.CURB: paving * 1.14,
        GroundMaterial.PAVEMENT: paving,
        GroundMaterial.YARD: paving * 0.86,
        GroundMaterial.GRASS: grass,
        GroundMaterial.MEADOW: grass * (1.2, 1.06, 1.05),
        GroundMaterial.GRAVEL: (186, 166, 130),
    }
    return Style(
        ground_colors=np.array([ground_colors[material] for material in GroundMaterial]),
        pitched_roof_schemes=(jitter_colors(_PITCHED_ROOF_SCHEMES, 0.05) * jitter_colors((1, 1, 1), 0.07)).tolist(),
        flat_roof_schemes=(jitter_colors(_FLAT_ROOF_SCHEMES, 0.03) * jitter_colors((1, 1, 1), 0.05)).tolist(),
        foliage_color=tuple(jitter_colors((70, 112, 52), 0.13).tolist()),
        zenith_color=jitter_colors((84, 138, 214), 0.1),
        haze_color=jitter_colors((204, 220, 236), 0.03),
        sun_elevation=random.uniform(44, 56),
        building_density=random.uniform(0.3, 0.6),
        tree_density=random.uniform(0.7, 1.2),
    )
