"""LiteRT's results are compared with those of TensorFlow's own kernels."""

import logging

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.networks.factories import create_geo_generator, create_preparation, create_tile
from tests.serving_samples import PANORAMA, assert_outputs_close
from xview_tf.geometry.cameras import CameraPosition, Perspective, Pose
from xview_tf.inference import litert_selection
from xview_tf.inference.exported_model import ExportedModel
from xview_tf.inference.keras_model import KerasModel
from xview_tf.inference.litert_function import LiteRtFunction
from xview_tf.networks.synthesis_generator import Generator
from xview_tf.serving.saved_model_export import write_saved_model

POSES = [Pose(), Pose(40, 0.1, -0.05), Pose(-100, 0, 0.1, 70)]


@pytest.fixture
def litert_calls(monkeypatch):
    """Return a list that receives the output names of each call of a `LiteRtFunction`."""
    calls, call_function = [], LiteRtFunction.__call__

    def record_call(*arguments):
        outputs = call_function(*arguments)
        calls.append(list(outputs))
        return outputs

    monkeypatch.setattr(LiteRtFunction, "__call__", record_call)
    return calls


def create_tile_model(activation):
    """Return a model that adds `activation` of the tile's mean color, and the appearance code, to the warp."""
    preparation = create_preparation("scene", geometry=PANORAMA, appearance_size=3)
    shapes = {"source": (16, 16, 3), "tile": preparation.get_output_signature()["tile"].shape, "appearance": (3,)}
    inputs = {name: keras.Input(tuple(shape), name=name) for name, shape in shapes.items()}
    color = keras.layers.Dense(3, activation, kernel_initializer="identity")(
        10 * keras.ops.mean(inputs["tile"], (1, 2))
    )
    image = inputs["source"] + 0.2 * (color + inputs["appearance"])[:, None, None]
    photo = keras.Input((16, 16, 3))
    encoder = keras.Model(photo, keras.ops.mean(photo, (1, 2)))
    return KerasModel(Generator(preparation, keras.Model(inputs, {"image": image}), encoder))


def run_both_runtimes(function, *arrays):
    specs = [tf.TensorSpec(array.shape) for array in arrays]
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    names = [f"input_{index}" for index in range(len(arrays))]
    converted = LiteRtFunction(traced, dict(zip(names, traced.inputs, strict=False)), traced.graph.structured_outputs)
    return converted(dict(zip(names, arrays, strict=True)), 2), function(*arrays)


def test_rewritten_operations_match_tensorflow():
    random = np.random.default_rng(0)
    kernel = tf.Variable(random.normal(0, 0.04, (3, 3, 64, 72)).astype("float32"))

    def compute_outputs(images, matrices, numbers):
        return {
            "same": tf.nn.conv2d(images[:, 2:, 2:], kernel, 1, "SAME"),
            "valid": tf.nn.conv2d(images, kernel, 1, "VALID"),
            "partial_tiles": tf.nn.conv2d(images, kernel, 1, "SAME"),
            "strided": tf.nn.conv2d(images, kernel, 2, "VALID"),
            "inverse": tf.linalg.inv(matrices + 4 * tf.eye(3)),
            "tangent": tf.tan(tf.tanh(numbers)),
            "arctangent": tf.atan(100 * numbers),
            "arcsinh": tf.asinh(100 * numbers),
        }

    arrays = [random.standard_normal(shape, np.float32) for shape in ((1, 18, 26, 64), (2, 1, 3, 3), (50,))]
    actual, expected = run_both_runtimes(compute_outputs, *arrays)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-3, err_msg=name)


def test_geo_gives_the_same_outputs_in_litert(litert_calls):
    geometry = Perspective.from_pinhole(CameraPosition(0.05), 90)
    model, tiles = KerasModel(create_geo_generator((16, 16), geometry)), [create_tile(seed) for seed in range(3)]
    expected = model.predict(tiles, POSES)
    assert not litert_calls
    model.optimize()
    for name, actual in model.predict(tiles, POSES).items():
        assert_outputs_close(actual, expected[name])
    assert len(litert_calls) == len(tiles)


def test_a_model_converts_after_enough_images_and_encodes_each_tile_once(litert_calls, monkeypatch):
    monkeypatch.setattr(litert_selection, "MIN_OPTIMIZED_IMAGE_COUNT", 4)
    model, tiles = create_tile_model("tanh"), [create_tile(0), create_tile(1) // 2, create_tile(0)]
    expected = model.predict(tiles, POSES, seed=1)["image"]
    assert not litert_calls
    assert_outputs_close(model.predict(tiles, POSES, seed=1)["image"], expected)
    assert_outputs_close(model.predict(tiles[1], POSES[1:2], seed=1)["image"], expected[1:2])
    assert (litert_calls.count(["image"]), len(litert_calls)) == (4, 6)


def test_an_export_gives_the_same_outputs_in_litert(litert_calls, tmp_path):
    model, tiles = create_tile_model("tanh"), [create_tile(0), create_tile(1)[:50] // 2, create_tile(2)]
    write_saved_model(model.generator, tmp_path)
    export = ExportedModel(tmp_path)
    export.optimize()
    assert_outputs_close(export.predict(tiles, POSES, seed=1)["image"], model.predict(tiles, POSES, seed=1)["image"])
    assert litert_calls.count(["image"]) == len(tiles)


def test_an_operation_that_litert_lacks_runs_in_tensorflow(litert_calls, caplog, capfd):
    model = create_tile_model(tf.math.bessel_i0e)
    with caplog.at_level(logging.INFO, litert_selection.logger.name):
        model.optimize()
    assert "runs in TensorFlow" in caplog.text and not capfd.readouterr().err
    assert model.predict(create_tile())["image"].shape == (1, 16, 16, 3) and not litert_calls
