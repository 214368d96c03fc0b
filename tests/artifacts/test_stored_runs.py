"""Files that a release wrote must open whole in every later one. Never regenerate the files in tests/stored."""

import json
import shutil

import cv2
import numpy as np
import pytest

from tests.training_samples import ROOT, create_method, read_checkpoint
from xview_tf import api
from xview_tf.artifacts.model_card import ModelCard
from xview_tf.artifacts.provenance import load_trained_pairs
from xview_tf.data.config import DataConfig
from xview_tf.data.images import read_image
from xview_tf.data.loading import load_dataset
from xview_tf.errors import ConfigurationError
from xview_tf.geometry.storage import load_geometry
from xview_tf.inference.keras_model import KerasModel
from xview_tf.methods.configuration import merge_config
from xview_tf.models import load_generator

STORED = ROOT / "tests" / "stored" / "1"
SHIPPED = ROOT / "saved_models" / "town"
TILE = read_image(SHIPPED / "tiles" / "1.jpg")
METHODS = ("geo", "x_seq", "h_regions")


def predict_tile(model_path):
    return {name: batch[0] for name, batch in api.load_model(model_path).predict([TILE]).items()}


def assert_pinned_predictions(outputs, method):
    pinned = np.load(STORED / f"{method}_predictions.npz")
    assert set(outputs) == {name for name in pinned if not name.startswith("resumed_")}
    for name, output in outputs.items():
        np.testing.assert_allclose(output.astype(float), pinned[name], atol=1 if output.dtype == np.uint8 else 1e-4)


@pytest.fixture
def copy_run(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / name)


@pytest.mark.parametrize(("name", "method"), [*zip(METHODS, METHODS, strict=True), ("geo_export", "geo")])
def test_model_gives_pinned_predictions(name, method):
    assert_pinned_predictions(predict_tile(STORED / name), method)


@pytest.mark.parametrize("method", METHODS)
def test_export_gives_pinned_predictions(method, tmp_path):
    api.export(model=STORED / method, output=tmp_path)
    assert_pinned_predictions(predict_tile(tmp_path), method)


@pytest.mark.parametrize("method", METHODS)
def test_evaluate_reproduces_stored_validation_score(method, tmp_path):
    progress = json.loads(str(np.load(STORED / method / "checkpoints" / "step-000000004.npz")["progress"]))
    scores = api.evaluate(model=STORED / method, output=tmp_path, split="validation", classifier="none")
    assert scores["pairs"] == 2
    assert scores["standard"]["psnr"] == pytest.approx(progress["validations"][0]["psnr"], abs=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_resumed_run_matches_the_release_that_wrote_it(method, copy_run, skip_animation):
    run = api.train(run_dir=copy_run(method), steps=8)
    pinned = np.load(STORED / f"{method}_predictions.npz")
    for name, output in predict_tile(run).items():
        expected = pinned[f"resumed_{name}"].astype(float)
        # Adam amplifies rounding differences, so the bound is relative to what the four steps changed.
        assert np.abs(output - expected).mean() < 0.2 * np.abs(pinned[name] - expected).mean(), name
    assert json.loads((run / "settings.json").read_text())["format_version"] == 2
    assert any(key.startswith("network/") for key in read_checkpoint(run))


def test_checkpoint_restores_a_deleted_model(copy_run):
    run = copy_run("run")
    expected = read_image(STORED / "h_pix2pix.png").astype(int)
    np.testing.assert_allclose(predict_tile(run)["image"], expected, atol=1)
    (run / "generator.keras").unlink()
    api.train(
        method="h_pix2pix",
        image_size=16,
        depth=2,
        town_pairs=4,
        steps=2,
        run_dir=run,
        geometry=STORED / "geometry.json",
    )
    np.testing.assert_allclose(predict_tile(run)["image"], expected, atol=2)


def test_geometry_file_loads():
    assert load_geometry(str(STORED / "geometry.json")).field_of_view == 80


@pytest.mark.parametrize(
    ("name", "preprocessing", "has_region_masks"),
    [("geo", "rays", False), ("x_seq", "resized", False), ("run", "warped", False), ("h_regions", "warped", True)],
)
def test_card_declares_what_its_method_name_implied(name, preprocessing, has_region_masks):
    card = ModelCard.from_record(json.loads((STORED / name / "settings.json").read_text())["card"])
    assert (card.preprocessing, card.has_region_masks, card.appearance_size) == (preprocessing, has_region_masks, 0)
    assert ModelCard.from_record(json.loads(json.dumps(card.to_record()))) == card


@pytest.mark.parametrize("name", ["geo", "geo/generator.keras", "geo_export/1"])
def test_trained_pairs_are_recovered(name):
    dataset = load_dataset(DataConfig(town_pairs=12), (16, 64))
    trained_pairs = load_trained_pairs(STORED / name)
    assert trained_pairs.train == {pair.compute_identity() for pair in dataset.train}
    assert not any(trained_pairs.find_exposures(dataset.test))


def test_omitted_flags_keep_their_earlier_behavior(copy_run):
    run = copy_run("geo")
    record = json.loads((run / "settings.json").read_text())
    del record["settings"]["texture"], record["settings"]["mix_town"], record["settings"]["weight_decay"]
    del record["card"]["held_out"], record["card"]["landmarks"]
    (run / "settings.json").write_text(json.dumps(record))
    config, _ = merge_config({"run_dir": run})
    assert (config.texture, config.mix_town, config.weight_decay) == (False, False, 0)
    with pytest.raises(ConfigurationError, match="--texture"):
        merge_config({"run_dir": run, "texture": True})


def test_untextured_geo_network_keeps_its_variable_order():
    stored = load_generator(STORED / "geo.keras")
    network = create_method("geo", image_size=stored.card.image_size, texture=False).build_network()
    assert [weight.path for weight in network.weights] == [weight.path for weight in stored.network.weights]


def test_untextured_geo_model_initializes_a_textured_one():
    parent = load_generator(STORED / "geo.keras")
    method = create_method("geo", image_size=parent.card.image_size)
    model = method.build_model()
    method.load_initial_weights(model, parent)
    assert "smooth" in model.network.output
    for generator in (parent, model):
        image = KerasModel(generator).predict([TILE])["image"][0]
        np.testing.assert_allclose(image, read_image(STORED / "geo.png").astype(int), atol=2)


def test_shipped_model_and_its_export_render_the_street_of_their_tile():
    real = load_dataset(DataConfig(town_pairs=1000), (64, 256)).test[1].read(["ground"])["ground"]
    image, exported = (predict_tile(SHIPPED / name)["image"] for name in ("generator.keras", "1"))
    np.testing.assert_allclose(exported, image.astype(int), atol=2)
    assert cv2.PSNR(image, real) > max(18, cv2.PSNR(image, real[:, ::-1].copy()) + 2)
    assert sum(path.stat().st_size for path in [SHIPPED / "generator.keras", *SHIPPED.glob("1/**/*")]) < 4.8e6
