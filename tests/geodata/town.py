"""The synthetic town, placed on the Earth at `ORIGIN`. Points are complex: metres east + 1j × metres south."""

import cmath
import math

import numpy as np
import rasterio.warp

from tests.geodata.samples import create_local_crs
from xview_tf.data.town import TILE_METRES
from xview_tf.data.town.aerial_renderer import AerialRenderer, Window
from xview_tf.data.town.ray_casting import compute_rays
from xview_tf.data.town.scene import CELLS_PER_METRE
from xview_tf.data.town.shading import ShadowMap
from xview_tf.data.town.street_layout import LANE_OFFSET_METRES, build_scene
from xview_tf.data.town.street_renderer import StreetRenderer
from xview_tf.data.town.style import GroundMaterial
from xview_tf.geometry.cameras import DEFAULT_POSE
from xview_tf.geometry.storage import CVUSA


class Town:
    """Has streets within `metres` / 2 of the origin, and scenery for two more tile widths."""

    def __init__(self, metres, seed=0):
        self.metres = metres
        self._seed = seed
        self._scene = build_scene(seed, -1, metres / 2 + 2 * TILE_METRES)

    def sample_cameras(self, count):
        """Return `count` pairs of a point on a street and a heading."""
        random = np.random.default_rng(self._seed)
        cells = np.array(np.nonzero(self._scene.ground == GroundMaterial.CENTER_LINE))
        souths, easts = (cells - len(self._scene.ground) / 2) / CELLS_PER_METRE
        points = easts + self._scene.bend.compute_shift(souths) + 1j * souths
        is_inside = np.maximum(abs(points.real), abs(points.imag)) < self.metres / 2 - LANE_OFFSET_METRES
        points = random.choice(points[is_inside], count)
        points += random.uniform(-LANE_OFFSET_METRES, LANE_OFFSET_METRES, (count, 2)) @ [1, 1j]
        return list(zip(points.tolist(), random.integers(1, 360, count).tolist(), strict=True))

    def render_raster(self, crs, transform, pixels):
        """Return the orthophoto on a square raster's grid."""
        xs, ys = transform @ (np.array([0, pixels, 0]), np.array([0, 0, pixels]))
        corner, right, below = ([1, -1j] @ np.array(rasterio.warp.transform(crs, create_local_crs(), xs, ys))).tolist()
        return self._render_window(Window(corner, right - corner, below - corner), pixels)

    def render_tile(self, point, pixels=256):
        """Return the north-up tile that is centered on `point`."""
        return self._render_window(Window(point - TILE_METRES * (0.5 + 0.5j), TILE_METRES, TILE_METRES * 1j), pixels)

    def render_panorama(self, point, heading, size=(64, 256)):
        """Return a panorama of 360°×90°."""
        rays = compute_rays(CVUSA, size, DEFAULT_POSE)
        rotation = cmath.rect(1, math.radians(heading))
        renderer = StreetRenderer(self._scene, rays, point, CVUSA.station.height * TILE_METRES, rotation)
        return renderer.render_image(ShadowMap(self._scene, point, 0.8 * TILE_METRES))

    def _render_window(self, window, pixels):
        shadow_map = ShadowMap(self._scene, window.get_point(0.5, 0.5), 0.6 * abs(window.x_axis) + 24)
        return AerialRenderer(self._scene, window, (pixels, pixels)).render_image(shadow_map)
