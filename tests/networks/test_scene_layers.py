import numpy as np
import pytest
from scipy import ndimage

from tests.networks.factories import create_preparation, create_tile
from xview_tf.geometry.cameras import Pose
from xview_tf.geometry.storage import CVUSA
from xview_tf.networks.appearance import AppearanceStatistics, build_appearance_encoder
from xview_tf.networks.scene_layers import ProjectOntoGround, SampleAlongRays
from xview_tf.networks.scene_noise import SceneNoise

CAMERA_HEIGHT, MAX_DISTANCE = 0.05, 0.5


def create_columns(x, y, azimuths):
    """Return "columns" for a camera at (x, y), with azimuths in radians clockwise from the top of the tile."""
    azimuths = np.array(azimuths)
    values = [np.full_like(azimuths, x), np.full_like(azimuths, y), np.sin(azimuths), -np.cos(azimuths)]
    return np.stack(values, -1)[None, None].astype("float32")


def compute_noise(x, y, azimuth, elevation, depth=None, tile_level=0.0, plane_spacing=None):
    """Return the noise of one ray, which meets an object at `depth`, or else the ground or the sky."""
    ray = (np.full((1, 1, 1, 1), value, "float32") for value in (depth or MAX_DISTANCE, bool(depth), elevation))
    tile = np.full((1, 4, 4, 3), tile_level, "float32")
    return SceneNoise(CAMERA_HEIGHT, MAX_DISTANCE, 0.02, 1, plane_spacing)(*ray, create_columns(x, y, [azimuth]), tile)[
        0
    ].numpy()


def test_columns_give_camera_position_and_directions():
    preparation = create_preparation("scene", (16, 64), geometry=CVUSA)
    columns = preparation.prepare_array(create_tile(), Pose(30, 0.1, -0.2))["columns"]
    azimuths = np.radians(30 + ((np.arange(64) + 0.5) / 64 - 0.5) * 360)
    np.testing.assert_allclose(columns, create_columns(0.6, 0.3, azimuths)[0], atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_sample_along_rays_matches_scipy(seed):
    random = np.random.default_rng(seed)
    features, distances = random.normal(size=(1, 6, 6, 1)).astype("float32"), np.array([0.05, 0.3, 0.9])
    columns = create_columns(*random.uniform(0.2, 0.8, 2), random.uniform(0, 7, 5))
    points = (columns[0, ..., :2] + distances[:, None, None] * columns[0, ..., 2:]) * 6 - 0.5
    expected = ndimage.map_coordinates(features[0, ..., 0], [points[..., 1], points[..., 0]], order=1, mode="nearest")
    np.testing.assert_allclose(
        SampleAlongRays(distances.tolist(), 5)(features, columns)[0, ..., 0], expected, atol=1e-4
    )


def test_ground_projection_reads_sample_at_ground_distance():
    distances = np.linspace(0.05, 0.5, 10, dtype="float32")
    elevations = np.array([0.2, -np.arctan(CAMERA_HEIGHT / 0.33), -np.pi / 8], "float32").reshape(1, 3, 1, 1)
    projected = ProjectOntoGround(distances.tolist(), CAMERA_HEIGHT)(distances.reshape(1, -1, 1, 1), elevations)
    np.testing.assert_allclose(np.ravel(projected), [0, 0.33, CAMERA_HEIGHT / np.tan(np.pi / 8)], atol=1e-4)


@pytest.mark.parametrize(("elevation", "depth"), [(0.3, 0.1), (-np.arctan(CAMERA_HEIGHT / 0.1), None)])
def test_noise_is_equal_at_one_point_from_two_cameras(elevation, depth):
    from_south = compute_noise(0.5, 0.5, 0.0, elevation, depth)
    np.testing.assert_allclose(compute_noise(0.4, 0.4, np.pi / 2, elevation, depth), from_south, atol=1e-2)
    assert np.abs(compute_noise(0.52, 0.5, 0.0, elevation, depth) - from_south).max() > 0.3


@pytest.mark.parametrize("azimuth", [0.3, 1.4, 3.5, 4.4])
def test_noise_on_planes_ignores_small_depth_errors(azimuth):
    near, slightly_further, far = (
        compute_noise(0.5, 0.5, azimuth, 0.2, depth, plane_spacing=0.1) for depth in (0.13, 0.18, 0.26)
    )
    np.testing.assert_allclose(slightly_further, near, atol=1e-3)
    assert np.abs(far - near).max() > 0.3


def test_noise_on_planes_is_that_of_the_nearest_plane():
    expected = compute_noise(0.5, 0.5, 0.3, 0.2, 0.15 / np.cos(0.3))  # on the plane y = 0.35
    np.testing.assert_allclose(compute_noise(0.5, 0.5, 0.3, 0.2, 0.18, plane_spacing=0.1), expected, atol=1e-2)


def test_sky_noise_depends_on_direction_and_not_on_position():
    noise = compute_noise(0.5, 0.5, 1.0, 0.4)
    np.testing.assert_allclose(compute_noise(0.2, 0.7, 1.0, 0.4), noise, atol=1e-4)
    assert np.abs(compute_noise(0.5, 0.5, 1.2, 0.4) - noise).max() > 0.3


def test_sky_noise_differs_between_tiles():
    assert np.abs(compute_noise(0.5, 0.5, 1.0, 0.4, tile_level=0.1) - compute_noise(0.5, 0.5, 1.0, 0.4)).max() > 0.3


def test_appearance_separates_sky_from_trees():
    sky, tree = np.array([0.1, 0.4, 0.9]), np.array([-0.6, -0.3, -0.7])
    photo = np.broadcast_to(tree, (1, 32, 32, 3)).astype("float32")
    photo[:, :16, :24] = sky
    statistics = AppearanceStatistics()(photo)[0]
    np.testing.assert_allclose(statistics[:3], sky, atol=0.03)
    np.testing.assert_allclose(statistics[4:], [*tree, 0], atol=0.01)


def test_appearance_codes_of_training_photos_are_white():
    blocks = np.random.default_rng(0).uniform(-1, 1, (200, 2, 2, 3)).astype("float32")
    photos = blocks.repeat(8, 1).repeat(8, 2)
    codes = build_appearance_encoder((16, 16), AppearanceStatistics()(photos).numpy())(photos).numpy()
    np.testing.assert_allclose(codes.mean(0), 0, atol=1e-3)
    np.testing.assert_allclose(np.cov(codes.T), np.eye(8), atol=0.05)
