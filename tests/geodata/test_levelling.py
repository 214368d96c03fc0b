import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.geodata.samples import compute_max_error, render_sphere
from xview_tf.geodata.levelling import compute_levelled_position, level_panorama
from xview_tf.geodata.photos import Photo, RejectedPhotoError, Tilt
from xview_tf.geodata.wgs84 import Position


def create_photo(tilt, span=360, top=90, bottom=-90):
    return Photo(Position(0, 0, 0, top - bottom, span, top / (top - bottom)), is_panorama=True, tilt=tilt)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("span", "top", "bottom", "azimuth"), [(360, 90, -90, 0), (360, 45, -45, 0), (360, 90, -30, 0), (150, 50, -30, 70)]
)
def test_levelled_panorama_matches_a_level_camera(seed, span, top, bottom, azimuth):
    pitch, roll = np.random.default_rng(seed).uniform(-10, 10, 2).tolist()
    rotation = Rotation.from_euler("XY", [pitch, roll], degrees=True)  # GPano: R_X(pitch) × R_Y(roll)
    image = render_sphere(2 * span, 2 * (top - bottom), rotation, span, top, bottom, azimuth)
    photo = create_photo(Tilt(pitch, roll, azimuth), span, top, bottom)
    position = compute_levelled_position(photo)
    levelled = level_panorama(image, photo, position)
    levelled_top = position.horizon * position.field_of_view
    extent = position.horizontal_field_of_view, levelled_top, levelled_top - position.field_of_view
    assert compute_max_error(levelled, render_sphere(*levelled.shape[1::-1], None, *extent, azimuth)) <= 2
    assert position.field_of_view >= top - bottom - 2 * np.hypot(pitch, roll) * 1.5


def test_full_sphere_keeps_its_extent():
    photo = create_photo(Tilt(80, 170))
    assert compute_levelled_position(photo) == photo.position


def test_camera_that_looks_up_has_its_center_above_the_horizon():
    image = np.zeros((180, 360, 3), np.uint8)
    image[89:91, 179:181] = 255
    photo = create_photo(Tilt(pitch=20))
    rows, _ = np.nonzero(level_panorama(image, photo, photo.position)[..., 0] > 128)
    assert rows.mean() == pytest.approx(69.5, abs=0.5)


def test_crop_without_a_level_view_is_rejected():
    with pytest.raises(RejectedPhotoError, match="40°"):
        compute_levelled_position(create_photo(Tilt(pitch=40), top=20, bottom=-20))
