import pytest

from tests.geodata.samples import create_ground_image, write_raster
from tests.serving_samples import create_appearance_generator, create_identity_generator, start_server
from xview_tf.geometry.cameras import CameraPosition, Perspective


@pytest.fixture(autouse=True)
def disable_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def start_map_server(generator, directory):
    generator.save(directory / "generator.keras")
    return start_server(model=directory, orthophotos=write_raster(directory / "map.tif", *create_ground_image()))


@pytest.fixture(scope="package")
def panorama_url(tmp_path_factory):
    """A server of the toy panorama model, on 100 m of patterned ground."""
    with start_map_server(create_appearance_generator(), tmp_path_factory.mktemp("panorama")) as url:
        yield url


@pytest.fixture(scope="package")
def perspective_url(tmp_path_factory):
    geometry = Perspective.from_pinhole(CameraPosition(0.05, y=0.9), 80)
    credits = ("<b>Survey</b> & Co, CC BY 4.0", "Open orthophotos")
    generator = create_identity_generator(preprocessing="warped", geometry=geometry, tile_metres=32, credits=credits)
    with start_map_server(generator, tmp_path_factory.mktemp("perspective")) as url:
        yield url


@pytest.fixture(scope="package")
def town_url():
    """`serve` without flags: the shipped model and orthophoto."""
    with start_server() as url:
        yield url
