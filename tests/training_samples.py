"""Small methods, data sets and runs for the tests of training."""

import shutil
import signal
from pathlib import Path

import keras
import numpy as np

from xview_tf.data.images import write_image
from xview_tf.data.loading import load_dataset
from xview_tf.data.town import open_town
from xview_tf.methods import registry
from xview_tf.methods.base import get_town_image_size
from xview_tf.methods.configuration import merge_config

ROOT = Path(__file__).parents[1]
SMALL = {"image_size": 32, "optional": ["depth=3"], "town_pairs": 14, "batch_size": 2}
TINY = {"method": "x_pix2pix", "image_size": 16, "depth": 2, "batch_size": 2}


def create_method(name, hooks=None, **flags):
    """Return the method of a new run, on the town by default. H-Regions gets masks that include a car."""
    defaults = {"run_dir": ROOT / "tests" / "no_run", "optional": ["depth=3"]}
    if "data" not in flags:
        defaults |= {"image_size": 32, "town_pairs": 12}
    config, _ = merge_config({"method": name, **defaults, **flags})
    dataset = load_dataset(config.dataset, get_town_image_size(config))
    method = registry.load_method_class(name)(config, dataset, hooks)
    if method.card.has_region_masks:
        height = method.card.image_size[0]
        rows = np.broadcast_to(np.arange(height)[:, None] / height, method.card.image_size)
        method.preparation.set_weights([np.stack([rows < 0.5, rows > 0.85], -1).astype("float32")])
    keras.utils.set_random_seed(config.seed)
    return method


def perturb_weights(network, seed=0):
    random = np.random.default_rng(seed)
    for weight in network.weights:
        perturbation = random.normal(0, 0.02 if weight.name == "kernel" else 0.1, weight.shape)
        weight.assign(weight.numpy() + perturbation.astype("float32"))


def write_town_pairs(directory, count, seed=0, camera="perspective", size=(32, 32), views=("aerial", "ground")):
    """Write town pairs in the folders layout, and return their geometry."""
    pairs, geometry = open_town(count, seed, camera, size)
    for pair in pairs:
        for view, image in pair.read(views).items():
            write_image(directory / view / f"{pair.name}.png", image)
    return geometry


def write_noise_pairs(directory, indices, seed=0, ground_size=(32, 32)):
    """Write pairs of unrelated random images. A pair's pixels depend only on its index and `seed`."""
    for index in indices:
        random = np.random.default_rng([seed, index])
        for view, size in (("aerial", (32, 32)), ("ground", ground_size)):
            write_image(directory / view / f"{index}.png", random.integers(0, 256, (*size, 3), np.uint8))
    return directory


def read_checkpoint(run):
    """Return the arrays of a run's newest checkpoint by key."""
    with np.load(max(run.glob("checkpoints/step-*.npz"))) as archive:
        return {key: archive[key] for key in archive if key != "progress"}


def assert_equal_checkpoints(run, expected_run):
    actual, expected = read_checkpoint(run), read_checkpoint(expected_run)
    assert actual.keys() == expected.keys()
    for key in expected:
        np.testing.assert_array_equal(actual[key], expected[key], key)


def read_files(directory):
    """Return the content of every file under `directory` but the lock, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(directory): path.read_bytes() for path in paths}


class CallAfterSteps(keras.callbacks.Callback):
    """Calls `function` once, after `step_count` steps of this session. The default sends SIGINT, as Ctrl-C does."""

    def __init__(self, step_count, function=lambda: signal.raise_signal(signal.SIGINT)):
        super().__init__()
        self.remaining_steps, self.function = step_count, function

    def on_train_batch_end(self, batch, logs=None):
        self.remaining_steps -= 1
        if self.remaining_steps == 0:
            self.function()


class CopyRunAfterCheckpoint(CallAfterSteps):
    """Copies the run as it is after the checkpoint of `step`."""

    def __init__(self, step, run_directory, copy_directory):
        super().__init__(step + 1, lambda: shutil.copytree(run_directory, copy_directory))
