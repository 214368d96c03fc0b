import importlib
import inspect

import numpy as np
import pytest
from PIL import Image

from tests.serving_samples import create_identity_generator
from xview_tf import api
from xview_tf.config.options import list_option_fields
from xview_tf.data.images import read_image
from xview_tf.errors import ConfigurationError

COMMANDS = ["train", "predict", "evaluate", "export", "calibrate", "label", "prepare", "download", "serve"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_keyword_is_a_flag_or_a_hook(command):
    flags = {field.name for field in list_option_fields(importlib.import_module(f"xview_tf.{command}").Options)}
    keywords = set(inspect.signature(getattr(api, command)).parameters)
    assert keywords - flags <= {"flagfile", "flags", "discriminator", "extra_losses", "callbacks"}


@pytest.mark.parametrize("command", COMMANDS)
def test_unknown_keyword_is_rejected(command):
    with pytest.raises(ConfigurationError, match="--colour"):
        getattr(api, command)(colour="red")


def test_fractional_value_of_an_integer_flag_is_rejected():
    with pytest.raises(ConfigurationError, match=r"--steps=2\.5"):
        api.train(steps=2.5)


@pytest.mark.parametrize("direction", ["a2g", "g2a"])
def test_predict_applies_raster_flags_to_a_list_of_paths(direction, tmp_path):
    create_identity_generator(direction=direction).save(tmp_path / "model.keras")
    Image.fromarray(np.full((32, 32), 1000, np.uint16)).save(tmp_path / "deep, gray.png")
    images = [tmp_path / "deep, gray.png", np.full((32, 32, 3), 9, np.uint8)]
    paths = api.predict(model=tmp_path / "model.keras", input=images, output=tmp_path / "views", white_level=5000)
    assert {path.name: np.unique(read_image(path)).tolist() for path in paths} == {"0.png": [51], "1.png": [9]}
