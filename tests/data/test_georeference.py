import numpy as np
import pytest

from tests.geodata.samples import ORIGIN, UTM, compute_centered_transform, write_raster
from xview_tf.data.georeference import read_footprint
from xview_tf.data.images import write_image

IMAGE = np.zeros((100, 100, 3), np.uint8)


@pytest.mark.parametrize("crs", [UTM, "EPSG:3857", "EPSG:3006"])
def test_footprint_is_in_ground_metres(tmp_path, crs):
    path = write_raster(tmp_path / "a.tif", IMAGE, compute_centered_transform(crs, 0.5, 100), crs)
    footprint = read_footprint(path)
    assert footprint[:2] == pytest.approx(ORIGIN[:2], abs=1e-7)
    assert footprint[2:] == pytest.approx((50, 50), rel=0.005)


def test_plain_image_has_no_footprint(tmp_path):
    write_image(tmp_path / "a.tif", IMAGE)
    assert read_footprint(tmp_path / "a.tif") is None
