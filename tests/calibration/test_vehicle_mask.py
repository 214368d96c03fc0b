import numpy as np
import pytest

from tests.calibration.samples import InMemoryPair
from xview_tf.calibration.vehicle_mask import MASK_SIZE, compute_vehicle_mask, find_vehicle_mask
from xview_tf.data.town import open_town
from xview_tf.geometry.cameras import DEFAULT_POSE, CameraPosition, Panorama

V, U = (np.indices(MASK_SIZE) + 0.5) / np.reshape(MASK_SIZE, (2, 1, 1))
SEDAN = V > 0.74 - 0.07 * np.cos(4 * np.pi * U)  # noqa: SIM300
SIDEWAYS_VAN = V > 0.76 + 0.1 * np.cos(4 * np.pi * U)  # noqa: SIM300
BONNET = ((U - 0.5) / 0.15) ** 2 + ((V - 1) / 0.3) ** 2 < 1
NADIR = V > 0.875


@pytest.fixture(scope="module")
def panoramas():
    pairs, _ = open_town(24, 5, Panorama(CameraPosition(0.036), 180), MASK_SIZE)
    return np.array([pair.read(["ground"])["ground"] for pair in pairs])


def add_vehicle(panoramas, mask, color):
    """Return `panoramas` with a glossy vehicle, each at its own exposure."""
    vehicles = 0.85 * np.array(color) + 0.15 * panoramas[:, ::-1]
    exposures = np.random.default_rng(0).uniform(0.5, 1, (len(panoramas), 1, 1, 1))
    return (exposures * np.where(mask[..., None], vehicles, panoramas)).astype(np.uint8)


def assert_mask_covers(mask, expected):
    assert mask[expected].mean() > 0.99
    assert (mask & ~expected).mean() < 0.04


@pytest.mark.parametrize(("expected", "color"), [(SEDAN, (15, 15, 20)), (SEDAN, (240, 240, 240)), (BONNET, (90, 0, 0))])
def test_single_vehicle_is_found(panoramas, expected, color):
    assert_mask_covers(compute_vehicle_mask(add_vehicle(panoramas[:12], expected, color)), expected)


def test_mask_is_union_of_common_and_rare_vehicles(panoramas):
    views = [*add_vehicle(panoramas[:19], SEDAN, (15, 15, 20)), *add_vehicle(panoramas[19:], SIDEWAYS_VAN, (250,) * 3)]
    views = np.where(NADIR[..., None], 0, views)
    pairs = [InMemoryPair(str(index), str(index), DEFAULT_POSE, {"ground": view}) for index, view in enumerate(views)]
    assert_mask_covers(find_vehicle_mask(pairs), SEDAN | SIDEWAYS_VAN)


@pytest.mark.parametrize("panorama_count", [1, 12])
def test_black_nadir_of_one_panorama_is_found(panoramas, panorama_count):
    views = panoramas[:panorama_count].copy()
    views[0, NADIR] = 0
    np.testing.assert_array_equal(compute_vehicle_mask(views), NADIR)


def test_mask_is_empty_without_vehicle(panoramas):
    assert not compute_vehicle_mask(panoramas).any()


def test_mask_is_empty_for_repeated_scene(panoramas):
    assert not compute_vehicle_mask(panoramas[:1].repeat(10, 0)).any()


def test_mask_is_empty_for_black_panoramas():
    assert not compute_vehicle_mask(np.zeros((5, 32, 64, 3), np.uint8)).any()


def test_static_curbs_are_not_masked(panoramas):
    """A drive along one straight road, whose curbs are two camera heights to each side."""
    is_road = abs(np.sin(2 * np.pi * U)) < 2 * np.tan(np.pi * np.maximum(V - 0.5, 0))
    assert not compute_vehicle_mask(np.where(is_road[..., None], 40, panoramas[:12])).any()
