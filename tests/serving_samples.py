"""Models, exports and images that the tests of inference, prediction, serving and the viewer share."""

import io
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import pytest
from PIL import Image

from xview_tf import export, serve
from xview_tf.artifacts.model_card import ModelCard
from xview_tf.config.options import build_options
from xview_tf.geometry.cameras import CameraPosition, Panorama
from xview_tf.inference.keras_model import KerasModel
from xview_tf.inference.loading import load_model
from xview_tf.inference.sample_images import create_sample_images
from xview_tf.networks.preprocessing import Preparation
from xview_tf.networks.synthesis_generator import Generator

PANORAMA = Panorama(CameraPosition(0.05), heading=20)
APPEARANCE_GAIN = 0.1  # of the toy network, in its [-1, 1] range for each unit of the code

_stored_models = {}  # A fixture is instantiated once for each module that imports it, so the cache is outside it.


class StoredModel(NamedTuple):
    generator: Generator
    run_directory: Path
    versions_directory: Path


@pytest.fixture(scope="session")
def get_stored_model(make_generator, tmp_path_factory):
    """Return a function from a method's name, or "toy", to its saved and exported model. Each is built once."""

    def get_stored_model(name):
        if name not in _stored_models:
            directory = tmp_path_factory.mktemp(name) / "town"
            directory.mkdir()
            size = (16, 64) if name == "geo" else (32, 32)
            generator = create_appearance_generator() if name == "toy" else make_generator(name, size)
            generator.save(directory / "generator.keras")
            versions_directory = directory.parent / "exports" / "town"
            export.export(export.Options(model=directory, output=versions_directory))
            _stored_models[name] = StoredModel(generator, directory, versions_directory)
        return _stored_models[name]

    return get_stored_model


load_cached_model = cache(load_model)  # Tracing takes seconds.


def create_identity_generator(outputs=("image",), **card_fields):
    """Return a generator whose network is the identity, so that its images show the preprocessing alone."""
    card = ModelCard(**{"method": "identity", "image_size": (32, 32), "outputs": outputs, **card_fields})
    source = keras.Input((*card.image_size, 3), name="source")
    network = keras.Model({"source": source}, {name: keras.layers.Identity()(source) for name in outputs})
    return Generator(Preparation(card.to_record()), network)


def create_appearance_generator():
    """Return a panorama generator that adds its appearance code to the warped tile. A photo's code is its mean color.

    Its segmentation is the warped tile's negative.
    """
    card = ModelCard(
        method="toy",
        preprocessing="warped",
        geometry=PANORAMA,
        image_size=(32, 128),
        outputs=("image", "segmentation"),
        appearance_size=3,
        tile_metres=32,
    )
    source = keras.Input((*card.image_size, 3), name="source")
    appearance = keras.Input((card.appearance_size,), name="appearance")
    tint = keras.layers.Rescaling(APPEARANCE_GAIN)(keras.layers.Reshape((1, 1, 3))(appearance))
    outputs = {"image": source + tint, "segmentation": keras.layers.Rescaling(-1)(source)}
    network = keras.Model({"source": source, "appearance": appearance}, outputs)
    photo = keras.Input((*card.image_size, 3))
    encoder = keras.Model(photo, keras.layers.GlobalAveragePooling2D()(photo))
    return Generator(Preparation(card.to_record()), network, encoder)


@cache
def get_resizing_model():
    """Return a model without a camera whose image and segmentation are its 32 m tile at 32×32."""
    return KerasModel(create_identity_generator(("image", "segmentation"), tile_metres=32))


@cache
def get_panorama_model():
    return KerasModel(create_appearance_generator())


@contextmanager
def start_server(**flags):
    """Run `serve` on a free loopback port, and yield its URL."""
    with serve.start_server(build_options(serve.Options, {"port": 0, **flags})) as url:
        yield url


@cache
def get_sample_image(height=40, width=48):
    return create_sample_images(1, (height, width))[0]


def create_landmark_tile(x, y):
    """Return a black tile with a white square at the tile coordinates (x, y)."""
    tile = np.zeros((200, 200, 3), np.uint8)
    row, column = round(200 * y), round(200 * x)
    tile[row - 3 : row + 3, column - 3 : column + 3] = 255
    return tile


def compute_landmark_bearing(panorama):
    """Return the circular mean direction of a 360° panorama's brightness, in degrees from its center column."""
    brightness = panorama.sum((0, 2))
    u = (np.arange(len(brightness)) + 0.5) / len(brightness)
    return np.angle(brightness @ np.exp(2j * np.pi * (u - 0.5)), deg=True)


def encode_image(pixels, image_format, mode="RGB", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(buffer, image_format, **options)
    return buffer.getvalue()


def compute_max_difference(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).max()


def assert_outputs_close(actual, expected):
    """Assert that two graphs' outputs agree within one gray level, or 1e-3 for floats, as `export` requires.

    A source is rounded to 8 bits after warping. Where a processor's rounding moves a source pixel by one level, the
    outputs around it move further, so 0.1% of the values may be up to three times the tolerance away.
    """
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected)
    tolerance = 1 if actual.dtype == np.uint8 else 1e-3
    differences = np.abs(actual.astype(float) - expected)
    assert np.quantile(differences, 0.999) <= tolerance and differences.max() <= 3 * tolerance
