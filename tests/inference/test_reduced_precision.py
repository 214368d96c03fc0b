import keras
import numpy as np
import pytest

from tests.networks.factories import create_preparation, create_tile
from xview_tf.inference import reduced_precision
from xview_tf.inference.keras_model import KerasModel
from xview_tf.networks.convolution import Convolution
from xview_tf.networks.synthesis_generator import Generator


def create_model(offset):
    """Return a model whose last convolution adds `offset`, which the network then subtracts."""
    keras.utils.set_random_seed(0)
    source = keras.Input((16, 16, 3), name="source")
    x = Convolution(8, "up", 0.2)(Convolution(8, "down", 0.2)(source))
    image = keras.layers.Conv2D(3, 1, bias_initializer=keras.initializers.Constant(offset))(x) - offset
    return KerasModel(Generator(create_preparation(), keras.Model({"source": source}, {"image": image})))


@pytest.mark.parametrize(
    ("dtype", "offset", "min_speedup", "is_reduced"),
    [
        ("bfloat16", 0.0, 0, True),
        ("float16", 0.0, 0, True),
        ("bfloat16", 100.0, 0, False),  # The images' step would be 64 gray levels.
        ("bfloat16", 0.0, np.inf, False),
    ],
)
def test_reduced_precision_is_used_only_if_accurate_and_faster(dtype, offset, min_speedup, is_reduced, monkeypatch):
    monkeypatch.setattr(reduced_precision, "select_reduced_dtype", lambda: dtype)
    monkeypatch.setattr(reduced_precision, "_MIN_SPEEDUP", min_speedup)
    model, tiles = create_model(offset), [create_tile(seed) for seed in range(4)]
    expected = model.predict(tiles)["image"].astype(int)
    model.optimize()
    differences = np.abs(model.predict(tiles)["image"] - expected)
    assert differences.any() == is_reduced and differences.mean() < 1
