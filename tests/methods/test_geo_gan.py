import numpy as np
import pytest
import tensorflow as tf

from tests.geo_gan_samples import write_backbones
from tests.networks.factories import create_preparation, create_tile
from tests.training_samples import CopyRunAfterCheckpoint, assert_equal_checkpoints, create_method
from xview_tf import api
from xview_tf.errors import ConfigurationError, UnavailableError
from xview_tf.geometry.cameras import Pose
from xview_tf.geometry.storage import CVUSA
from xview_tf.methods.geo_gan.augmentation import RandomTileShift, RandomTileSymmetry
from xview_tf.methods.geo_gan.discriminator import compute_spectral_norm
from xview_tf.methods.geo_gan.mean_matching import MeanMatchingLoss
from xview_tf.methods.geo_gan.tasks import add_appearance, select_crop_offsets
from xview_tf.networks.scene_layers import SampleAlongRays

FLAGS = {"method": "geo_gan", "image_size": "32x128", "town_pairs": 60, "steps": 200, "regression_steps": 190}


def sample_ground(example):
    return SampleAlongRays([0.1, 0.3], 16)(tf.cast(example["tile"][None], "float32"), example["columns"][None])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("geo_gan")


@pytest.fixture(scope="module")
def run(directory):
    callback = CopyRunAfterCheckpoint(195, directory / "run", directory / "interrupted")
    flags = FLAGS | write_backbones(directory)
    return api.train(**flags, validate_every=195, run_dir=directory / "run", callbacks=[callback])


@pytest.fixture(scope="module")
def model(run):
    return api.load_model(run)


def test_generalizes_to_test_pairs(run):
    assert run.scores.split == "test"
    assert run.scores.metrics["psnr"] > run.scores.metrics["mean_image_psnr"] + 0.5


def test_saves_lowest_perceptual_distance(run):
    assert run.saved_step == min(run.validations, key=lambda validation: validation["perceptual"])["step"]


def test_resumes_exactly(run, directory, skip_animation):
    assert_equal_checkpoints(api.train(run_dir=directory / "interrupted"), run)


def test_turning_the_camera_rolls_the_panorama(model):
    """This also shows that the panorama has no seam."""
    front, right = model.predict([create_tile()] * 2, [Pose(), Pose(heading=90)])["image"].astype(int)
    # Rounding can move a single ray across the noise's opacity threshold, so each column is bounded by its mean.
    assert np.abs(np.roll(front, -32, 1) - right).mean((0, 2)).max() < 1
    assert np.abs(front - right).mean() > 1


def test_seed_selects_appearance(model):
    first, repeated, other = (model.predict(create_tile(), seed=seed)["image"].astype(int) for seed in (1, 1, 2))
    np.testing.assert_array_equal(repeated, first)
    assert np.abs(other - first).mean() > 0.2


def test_training_uses_target_code_or_typical_code(model):
    targets = np.random.default_rng(0).uniform(-1, 1, (40, 1, 1, 3)).astype("float32").repeat(32, 1).repeat(128, 2)
    codes = add_appearance({"image": targets, "seed": 0}, model.generator)["appearance"].numpy()
    is_typical = ~codes.any(1)
    assert 10 < is_typical.sum() < 30
    np.testing.assert_allclose(codes[~is_typical], model.generator.appearance_encoder(targets)[~is_typical], rtol=1e-5)


def test_export_matches_model_without_backbone_files(run, model, directory, tmp_path):
    (directory / "resnet").rename(tmp_path / "resnet")
    try:
        exported = api.load_model(api.export(model=run, output=tmp_path / "export"))
    finally:
        (tmp_path / "resnet").rename(directory / "resnet")
    actual, expected = (each.predict(create_tile(), seed=3) for each in (exported, model))
    assert actual.keys() == {"image", "segmentation", "height", "depth"}
    np.testing.assert_allclose(actual["image"], expected["image"].astype(int), atol=1)
    np.testing.assert_allclose(actual["height"], expected["height"], atol=1e-4)


def test_regression_must_leave_adversarial_steps(tmp_path):
    with pytest.raises(ConfigurationError, match="--regression_steps=200"):
        api.train(**FLAGS | {"regression_steps": 200}, run_dir=tmp_path)


def test_unavailable_backbone_is_named(tmp_path):
    with pytest.raises(UnavailableError, match=r"owner/missing.*--method=geo"):
        api.train(**FLAGS, resnet="owner/missing", run_dir=tmp_path)


@pytest.mark.parametrize("parameters", list(np.ndindex(2, 2, 2)))
def test_tile_symmetry_keeps_the_ground_of_each_ray(parameters):
    example = create_preparation("scene", (16, 16), geometry=CVUSA).prepare_array(create_tile(), Pose(20, 0.1, -0.05))
    example = {name: tf.constant(example[name][::8, ::8] if name == "tile" else x) for name, x in example.items()}
    augmented = RandomTileSymmetry().apply(example, tf.constant(parameters, tf.float32))
    np.testing.assert_allclose(sample_ground(augmented), sample_ground(example), atol=0.01)
    assert np.array_equal(augmented["tile"], example["tile"]) == (not any(parameters))


@pytest.mark.parametrize("parameters", [(4, -4), (-3, 0), (0, 1)])
def test_tile_shift_keeps_the_ground_of_each_ray(parameters):
    example = create_preparation("scene", (16, 16), geometry=CVUSA).prepare_array(create_tile(), Pose(20, 0.1, -0.05))
    augmented = RandomTileShift().apply(example, tf.constant(parameters, tf.float32))
    np.testing.assert_allclose(sample_ground(augmented), sample_ground(example), atol=0.01)
    assert not np.array_equal(augmented["tile"], example["tile"])


@pytest.mark.parametrize("shape", [(64, 1), (200, 16), (600, 64)])
def test_spectral_norm_is_close_to_largest_singular_value(shape):
    matrix = np.random.default_rng(0).normal(size=shape).astype("float32")
    assert 0.93 < compute_spectral_norm(tf.constant(matrix)) / np.linalg.norm(matrix, 2) < 1.0001


def test_fine_tuning_keeps_the_default_network(run):
    config = create_method("geo_gan", init_from=run).config
    assert (config.scene_grid, config.synthesis) == ("tile", "residual")


def test_weight_decay_falls_on_many_pairs():
    assert create_method("geo_gan", town_pairs=60).config.weight_decay == 0.3
    assert create_method("geo_gan", town_pairs=60, weight_decay=0).config.weight_decay == 0
    method = create_method("geo_gan", town_pairs=2000)
    assert method.config.weight_decay * len(method.dataset.train) == pytest.approx(150)


def test_mean_matching_finds_a_shift_that_is_smaller_than_the_batch_noise():
    random, loss = np.random.default_rng(0), MeanMatchingLoss(16)
    shift = np.eye(16, dtype="float32")[3]  # One batch's difference has a norm of about 3.
    values = []
    for generated, real in random.normal(size=(400, 2, 4, 1, 1, 16)).astype("float32"):
        generated = tf.constant(generated + shift)
        with tf.GradientTape() as tape:
            tape.watch(generated)
            values.append(loss(generated, real))
    assert np.mean(values[100:]) == pytest.approx(1, abs=0.25)
    assert tape.gradient(values[-1], generated).numpy().sum((0, 1, 2)) @ shift > 0.9


def test_edge_crops_keep_an_edge_of_the_image():
    # A side of 128 px has 8 px of padding at each end, and a crop of 112 px.
    offsets = select_crop_offsets(tf.range(0, 1, 0.01)[:, None], [33], at_edges=True)
    assert set(offsets.numpy().flat) == {*range(9), *range(24, 33)}


def test_unknown_recipe_is_refused(tmp_path):
    with pytest.raises(ConfigurationError, match="--recipe=0"):
        api.train(**FLAGS, recipe=0, run_dir=tmp_path)


def test_fine_tuning_skips_regression(run):
    assert create_method("geo_gan", steps=80).config.regression_steps == 10
    assert create_method("geo_gan", steps=80, init_from=run).config.regression_steps == 0
