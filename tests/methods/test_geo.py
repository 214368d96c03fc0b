import logging
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from scipy import signal, stats
from skimage import metrics

from tests.training_samples import create_method, perturb_weights, write_town_pairs
from xview_tf.artifacts.model_card import ModelCard
from xview_tf.artifacts.run_directory import StoredRun
from xview_tf.data.images import read_image, write_image
from xview_tf.data.town import open_town
from xview_tf.geometry.storage import CVUSA
from xview_tf.methods.geo.inpainting import inpaint_vehicle
from xview_tf.methods.geo.losses import compute_mixture_nll, compute_sliced_wasserstein_loss, create_filter_sets
from xview_tf.methods.geo.method import GeoMethod
from xview_tf.methods.geo.regularization import compute_regularization_scale, mix_synthetic_pairs
from xview_tf.training.input_pipeline import InputPipeline
from xview_tf.training.validation import ScoredSplit, validate_snapshot

CARD = {"method": "geo", "image_size": (16, 64), "geometry": CVUSA}


def create_random_batch(network):
    random = np.random.default_rng(0)
    batch = {
        name: tf.constant(random.uniform(-1, 1, (2, *x.shape[1:])), "float32") for name, x in network.input.items()
    }
    return batch | {"image": batch["source"], "segmentation": batch["source"], "step": tf.constant(0)}


def test_mixture_nll_equals_scipy():
    random = np.random.default_rng(0)
    target, foreground, background = random.uniform(-0.5, 0.5, (3, 2, 4, 4, 3)).astype("float32")
    opacity, log_scale = random.uniform(size=(2, 4, 4, 1)).astype("float32"), np.full_like(target, -0.7)
    axes = np.array([[1, 1, 1] / np.sqrt(3), [1, 0, -1] / np.sqrt(2), [1, -2, 1] / np.sqrt(6)]).T
    front, back = (
        8 * stats.laplace.pdf((target - mean) @ axes, scale=np.array([0.6, 0.25, 0.12]) * factor).prod(-1)
        for mean, factor in ((foreground, 1), (background, np.exp(-0.7)))
    )
    weight = 0.01 + 0.98 * opacity[..., 0]
    expected = -np.log(weight * front + (1 - weight) * back).mean()
    actual = compute_mixture_nll(target, foreground, opacity, background, log_scale)
    assert float(actual) == pytest.approx(expected, abs=0.01)


def test_sliced_wasserstein_loss_equals_scipy_in_each_cell():
    generated, target = np.random.default_rng(0).uniform(-1, 1, (2, 1, 32, 64, 3)).astype("float32")
    distances = []
    for factor, stride in ((1, 4), (2, 2), (4, 1)):
        for kernel in np.moveaxis(create_filter_sets()[5], -1, 0):
            cells = []
            for image in (generated[0], target[0]):
                reduced = image.reshape(32 // factor, factor, -1, factor, 3).mean((1, 3))
                padded = np.pad(reduced, [(2, 2), (2, 2), (0, 0)], "reflect")
                responses = signal.correlate(padded, kernel, "valid")[::stride, ::stride, 0]
                cells.append(responses.reshape(4, 2, 4, 4).swapaxes(1, 2).reshape(16, -1))
            distances += map(stats.wasserstein_distance, *cells, strict=False)
    actual = compute_sliced_wasserstein_loss(generated, target, tf.constant(69))
    assert float(actual) == pytest.approx(np.mean(distances), rel=1e-4)


@pytest.fixture(scope="module")
def task():
    method = create_method("geo", image_size=(16, 64), adversarial_weight=1)
    model = method.build_model()
    perturb_weights(model.network)
    model.network.get_layer("scene").bias.assign(np.eye(15)[0] * 2)  # so that there is a foreground to texture
    return method.build_stages(model)[0].task


def test_texture_loss_reaches_only_the_texture_layers(task):
    batch, weights = create_random_batch(task.model.network), task.generator_variables
    with tf.GradientTape() as tape:
        loss = task.compute_losses(batch, task.compute_outputs(batch))["error_texture"]
    gradients = zip(weights, tape.gradient(loss, weights), strict=True)
    layers = {weight.path.split("/")[0] for weight, gradient in gradients if gradient is not None and np.any(gradient)}
    assert layers == {"texture_in", "texture_mix", "texture_out"}


def test_masked_target_pixels_affect_no_loss(task):
    batch = create_random_batch(task.model.network)
    is_masked = np.broadcast_to(np.arange(16)[:, None, None] >= 11, (2, 16, 64, 1))
    mask = {"vehicle_mask": tf.where(is_masked, 1.0, -1.0)}
    edited = batch | dict.fromkeys(("image", "segmentation"), tf.where(is_masked, 1.0, batch["image"]))
    outputs = task.compute_outputs(batch)

    def compute_losses(batch):
        losses = task.compute_losses(batch, outputs) | task.compute_discriminator_losses(batch, outputs)
        return {name: float(loss) for name, loss in losses.items()}

    assert compute_losses(edited | mask) == pytest.approx(compute_losses(batch | mask), rel=1e-6)
    assert compute_losses(edited)["error_image"] != pytest.approx(compute_losses(batch)["error_image"], rel=1e-3)


def test_black_nadir_is_masked_within_the_crop(tmp_path):
    write_town_pairs(tmp_path, 4, camera="panorama", size=(32, 128))
    for path in tmp_path.glob("ground/*"):
        write_image(path, read_image(path) * (np.arange(32) < 28)[:, None, None])
    flags = {"data": tmp_path, "geometry": "cvusa", "image_size": (16, 64), "ground_crop": (0, 0.5, 1, 1)}
    mask = create_method("geo", **flags).create_constant_tensors()["vehicle_mask"]
    np.testing.assert_array_equal(mask[:, 0, 0], np.where(np.arange(16) < 12, 0, 255))
    assert create_method("geo", **flags, mask_vehicle=False).create_constant_tensors() == {}


def test_validation_scores_no_masked_pixel(tmp_path):
    write_town_pairs(tmp_path / "data", 6, camera="panorama", size=(32, 128))
    for path in tmp_path.glob("data/ground/*"):
        write_image(path, read_image(path) * (np.arange(32) < 24)[:, None, None])
    method = create_method("geo", data=tmp_path / "data", geometry="cvusa", image_size=(32, 128))
    pairs, seen_batches = method.dataset.train[:1], []
    target = pairs[0].read(["ground"])["ground"]
    generated, mean_image = np.where(method.target_mask[..., None], 255, target // 2), np.full_like(target, 90)
    outputs = {"image": generated[None], "height": np.zeros((1, 4, 4))}
    snapshot = SimpleNamespace(render=lambda inputs, poses: outputs)
    method.compute_metrics = lambda batches: seen_batches.extend(batches) or {}
    with closing(InputPipeline(pairs, method.preparation, tmp_path, 0)) as pipeline:
        split = ScoredSplit("validation", pipeline, mask=method.target_mask)
        result = validate_snapshot(snapshot, split, mean_image, method)
    top = np.argmax(method.target_mask[:, 0])
    assert top in (23, 24)  # The nadir's edge may be masked with it.
    ssim_options = {"channel_axis": 2, "gaussian_weights": True, "use_sample_covariance": False}
    expected = {
        "psnr": metrics.peak_signal_noise_ratio(target[:top], generated[:top]),
        "ssim": metrics.structural_similarity(target[:top], generated[:top], **ssim_options),
        "mean_image_psnr": metrics.peak_signal_noise_ratio(target[:top], mean_image[:top]),
    }
    assert result.metrics == pytest.approx(expected, abs=1e-4)
    (batch,) = seen_batches
    np.testing.assert_array_equal(batch.outputs["image"][0, top:], batch.inputs["image"][0, top:])
    np.testing.assert_array_equal(batch.outputs["image"][0, :top], generated[:top])
    np.testing.assert_array_equal(result.gallery_rows[0][1]["Generated"], generated)


def test_inpainting_recovers_ground_of_another_exposure():
    random = np.random.default_rng(0)
    ground = random.uniform(-0.4, 0.4, (3, 24, 80, 3)).astype("float32")
    rows, columns = np.indices((24, 80, 1))[:2]
    is_masked = np.stack([rows > 16 + 3 * np.sin(columns / 9), (rows > 15) & (columns < 20), rows < 0])
    photo = ground + random.uniform(-0.5, 0.5, (3, 1, 1, 3)).astype("float32")
    batch = {"image": np.where(is_masked, -1, photo), "source": ground, "vehicle_mask": np.where(is_masked, 1.0, -1.0)}
    np.testing.assert_allclose(inpaint_vehicle(batch), photo, atol=1e-4)


def test_inpainting_continues_each_column_and_converges_at_the_nadir():
    rows, columns = np.indices((1, 24, 80, 3))[1:3]
    photo = (0.1 + 0.5 * np.sin(2 * np.pi * columns / 80)).astype("float32")
    batch = {"image": photo, "source": np.zeros_like(photo), "vehicle_mask": np.where(rows >= 16, 1.0, -1.0)[..., :1]}
    filled = np.asarray(inpaint_vehicle(batch))
    np.testing.assert_allclose(filled[0, 16], photo[0, 15], atol=0.01)
    np.testing.assert_allclose(filled[0, -1], 0.1, atol=1e-4)


@pytest.mark.parametrize(("pair_count", "expected"), [(5, 1), (50, 1), (158, 0.5), (500, 0), (9000, 0)])
def test_regularization_scale_is_linear_in_log_pair_count(pair_count, expected):
    assert compute_regularization_scale(pair_count) == pytest.approx(expected, abs=0.01)


def test_town_fills_half_of_an_epoch_of_few_panoramas():
    own_pairs, _ = open_town(7, 3, "panorama", (16, 64))
    pairs, epoch_indices = mix_synthetic_pairs(own_pairs, ModelCard(**CARD, ground_crop=(0, 0, 0.5, 1)))
    assert pairs[:7] == own_pairs and set(epoch_indices) == set(range(len(pairs)))
    assert np.mean(np.less(epoch_indices, 7)) == pytest.approx(0.5, abs=0.01)
    assert pairs[-1].read(["ground"])["ground"].shape == (16, 128, 3)


@pytest.mark.parametrize(
    ("pair_count", "fields"), [(50, {}), (7, {"outputs": ("image", "segmentation"), "palette": "cvusa"})]
)
def test_town_is_not_mixed_into_many_pairs_or_other_labels(pair_count, fields):
    own_pairs, _ = open_town(pair_count, 3, "panorama", (16, 64))
    assert mix_synthetic_pairs(own_pairs, ModelCard(**CARD, **fields)) == (own_pairs, None)


def test_geo_calibrates_itself_only_in_a_new_run(tmp_path, caplog):
    write_town_pairs(tmp_path, 24, seed=3, camera="panorama", size=(32, 128))
    method = create_method("geo", data=tmp_path)
    assert method.card.image_size == (64, 256)
    assert method.card.geometry.station.height == pytest.approx(CVUSA.station.height, rel=0.1)
    caplog.set_level(logging.INFO, "xview_tf.methods.geo")
    caplog.clear()
    resumed = GeoMethod(method.config, method.dataset, stored_run=StoredRun({}, method.card, {}))
    assert resumed.card == method.card and not caplog.records
