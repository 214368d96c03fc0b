"""geo_gan runs as releases stored them. Never regenerate the files in tests/stored.

"geo_gan" and its export are from 0.3.0, and "geo_gan_tile" is from 0.4.0.

Each run has 4 steps on the town, with the seeded backbones of `write_backbones`. All but five channels of each hidden
layer start at zero and stay there, so that the archive is small.
"""

import shutil

import numpy as np
import pytest

from tests.geo_gan_samples import write_backbones
from tests.training_samples import ROOT, create_method
from xview_tf import api
from xview_tf.data.images import read_image

STORED = ROOT / "tests" / "stored" / "2"
TILE = read_image(ROOT / "saved_models" / "town" / "tiles" / "1.jpg")
RUN_NAMES = ("geo_gan", "geo_gan_tile")
PINNED = {name: dict(np.load(STORED / f"{name}_predictions.npz")) for name in RUN_NAMES}
OUTPUT_NAMES = {"image", "segmentation", "height", "depth"}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    for name in RUN_NAMES:
        shutil.unpack_archive(STORED / f"{name}.tar.xz", directory)
    return directory


@pytest.mark.parametrize("name", [*RUN_NAMES, "geo_gan_export"])
def test_model_gives_pinned_predictions(name, directory):
    model = api.load_model(directory / name)
    outputs = model.predict([TILE])
    assert outputs.keys() == OUTPUT_NAMES
    for key, (output,) in (outputs | {"seeded_image": model.predict([TILE], seed=3)["image"]}).items():
        errors = np.abs(output.astype(float) - PINNED[name.removesuffix("_export")][key])
        # Rounding can move a single ray across the noise's opacity threshold, so a few pixels may differ.
        assert np.mean(errors > (1 if output.dtype == np.uint8 else 1e-4)) < 0.01, key


@pytest.mark.parametrize(("run_name", "scene_grid"), [("geo_gan", "rays"), ("geo_gan_tile", "tile")])
def test_fine_tuning_keeps_the_stored_network(run_name, scene_grid, directory):
    config = create_method("geo_gan", init_from=directory / run_name).config
    assert (config.scene_grid, config.synthesis) == (scene_grid, "plain")


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_resumed_run_matches_the_release_that_wrote_it(run_name, directory, tmp_path, monkeypatch, skip_animation):
    monkeypatch.chdir(tmp_path)  # The run names its backbones by relative paths.
    write_backbones(tmp_path)
    run = api.train(run_dir=shutil.copytree(directory / run_name, tmp_path / "run"), steps=8)
    assert (run.step, run.saved_step) == (8, 8)
    for name, (output,) in api.load_model(run).predict([TILE]).items():
        expected = PINNED[run_name][f"resumed_{name}"].astype(float)
        # The optimizers amplify rounding differences, so the bound is relative to what the four steps changed.
        assert np.abs(output - expected).mean() < 0.2 * np.abs(PINNED[run_name][name] - expected).mean(), name
