"""`download`, `train` and `serve`, one after another, on loopback services of the town."""

import pytest
import requests

from tests.geodata.fake_services import serve_town
from tests.serving_samples import start_server
from xview_tf import api
from xview_tf.data.images import decode_image

pytestmark = pytest.mark.usefixtures("eager_functions")


def test_downloaded_area_can_be_trained_on_and_viewed(tmp_path):
    with serve_town(metres=60, photo_count=4) as services:
        api.download(**services.download_flags, output=tmp_path / "area")
        latitude, longitude, *_ = services.photos[0].position
    run_directory = api.train(
        data=tmp_path / "area", method="geo", image_size="16x64", steps=1, test_share=0, run_dir=tmp_path / "run"
    )
    with start_server(model=run_directory, orthophotos=tmp_path / "area/orthophotos") as url:
        response = requests.get(f"{url}/view", {"latitude": latitude, "longitude": longitude, "heading": 90})
    panorama = decode_image(response.content)
    assert panorama.shape == (16, 64, 3) and panorama.std() > 0 and float(response.headers["View-Heading"]) == 90
