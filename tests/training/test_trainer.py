import json
import math
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.training_samples import (
    SMALL,
    TINY,
    CallAfterSteps,
    CopyRunAfterCheckpoint,
    assert_equal_checkpoints,
    create_method,
    read_checkpoint,
    write_noise_pairs,
)
from xview_tf import api
from xview_tf.errors import ConfigurationError, InvalidInputError, ResourceExhaustedError
from xview_tf.methods import runner
from xview_tf.models import load_generator
from xview_tf.training import trainer
from xview_tf.training.distribution import Distribution
from xview_tf.training.fine_tuning import copy_weights_by_name


@pytest.fixture(scope="module")
def completed_run(tmp_path_factory):
    flags = TINY | {"method": "x_fork", "town_pairs": 14, "steps": 3, "validate_every": 1}
    return api.train(**flags, run_dir=tmp_path_factory.mktemp("fork"))


def test_result_is_the_run_directory_with_its_scores(completed_run):
    assert (completed_run.step, completed_run.saved_step, completed_run.scores.split) == (3, 3, "test")
    assert [validation["step"] for validation in completed_run.validations] == [1, 2, 3]
    assert (completed_run / "generator.keras").is_file()


def test_settings_hold_resolved_values_of_used_flags_only(completed_run):
    settings = json.loads((completed_run / "settings.json").read_text())["settings"]
    assert (settings["learning_rate"], settings["epochs"]) == (2e-4, 35)
    assert not settings.keys() & {"capacity", "perceptual_weight", "weight_decay", "run_dir"}


def test_logs_hold_losses_and_validation_scores(completed_run):
    tags = EventAccumulator(str(completed_run / "logs")).Reload().Tags()["tensors"]
    assert {"train/error_segmentation", "train/discriminator_image", "validation/psnr"} <= set(tags)


def test_gallery_shows_the_test_score(completed_run):
    page = (completed_run / "gallery" / "index.html").read_text()
    assert "synthetic" in page and "test pairs" in page and f"{completed_run.scores.metrics['psnr']:.2f} dB" in page


@pytest.mark.parametrize(
    ("flags", "interrupted_step"),
    [
        ({"method": "x_pix2pix", "image_size": 64, "depth": 6, "steps": 3}, 2),  # deep enough to have dropout
        ({"method": "h_regions", "depth": 2, "steps": 9}, 8),  # in the middle of the last stage
    ],
)
def test_resumed_run_equals_uninterrupted_run(flags, interrupted_step, tmp_path):
    flags = SMALL | flags
    expected_run = api.train(**flags, run_dir=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        callbacks = [CallAfterSteps(interrupted_step)]
        api.train(**flags, run_dir=tmp_path / "interrupted", validate_every=interrupted_step, callbacks=callbacks)
    moved_run = (tmp_path / "interrupted").rename(tmp_path / "moved")
    assert [path.name for path in moved_run.glob("checkpoints/*")] == [f"step-{interrupted_step:09d}.npz"]
    assert_equal_checkpoints(api.train(**flags, run_dir=moved_run), expected_run)


def test_resumed_geo_run_equals_uninterrupted_run(tmp_path, skip_animation):
    """A copy stands in for an interrupted run, because each session traces geo's step again."""
    flags = SMALL | {"method": "geo", "image_size": "16x64", "steps": 4, "adversarial_weight": 1}
    callbacks = [CopyRunAfterCheckpoint(1, tmp_path / "whole", tmp_path / "copy")]
    expected_run = api.train(**flags, run_dir=tmp_path / "whole", validate_every=1, callbacks=callbacks)
    assert [path.name for path in tmp_path.glob("copy/checkpoints/*")] == ["step-000000001.npz"]
    assert_equal_checkpoints(api.train(**flags, run_dir=tmp_path / "copy", validate_every=100), expected_run)
    first, second = (create_method("geo", image_size=(16, 64)).build_network().get_weights() for _ in range(2))
    np.testing.assert_equal(first, second)


def test_non_finite_loss_keeps_the_last_checkpoint_and_model(completed_run, tmp_path, monkeypatch):
    run = shutil.copytree(completed_run, tmp_path / "run")
    monkeypatch.setattr("xview_tf.methods.conditional_gan.tasks.REAL_LABEL", math.nan)
    with pytest.raises(ConfigurationError, match="step 3"):
        api.train(run_dir=run, steps=5)
    assert_equal_checkpoints(run, completed_run)
    assert (run / "generator.keras").read_bytes() == (completed_run / "generator.keras").read_bytes()


def test_corrupted_file_is_named_and_loses_no_step(tmp_path):
    data, run = write_noise_pairs(tmp_path / "pairs", range(6)), tmp_path / "run"
    corrupted_path = data / "ground" / "0.png"
    callbacks = [CallAfterSteps(1, lambda: corrupted_path.write_bytes(b"not an image"))]
    with pytest.raises(InvalidInputError, match=corrupted_path.name) as caught:
        api.train(**TINY, data=data, test_share=0, steps=40, run_dir=run, callbacks=callbacks)
    step = int(read_checkpoint(run)["pix2pix.optimizer/iteration"])
    assert step and f"step {step}" in str(caught.value)
    for path in data.glob(f"*/{corrupted_path.name}"):
        path.unlink()
    assert read_checkpoint(api.train(run_dir=run, steps=step + 1))["pix2pix.optimizer/iteration"] == step + 1


@pytest.mark.parametrize(("method", "precision"), [("x_seq", "mixed_bfloat16"), ("geo", "mixed_float16")])
def test_gpu_configuration_compiles_and_saves_float32(method, precision, tmp_path, monkeypatch, skip_animation):
    distribution = Distribution(tf.distribute.get_strategy(), precision, jit_compile=True, description="XLA")
    monkeypatch.setattr(runner, "create_distribution", lambda *_: distribution)
    run = api.train(**SMALL | {"image_size": 16, "test_share": 0}, method=method, steps=2, run_dir=tmp_path)
    assert {layer.compute_dtype for layer in load_generator(run).network.layers} == {"float32"}
    assert read_checkpoint(run)[f"{method.removeprefix('x_')}.optimizer/iteration"] == 2


def test_out_of_memory_names_the_batch_size(tmp_path, monkeypatch):
    def exhaust_memory(batch):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    monkeypatch.setattr(trainer, "compile_train_step", lambda *_: exhaust_memory)
    with pytest.raises(ResourceExhaustedError, match=r"--batch_size \(now 2\)"):
        api.train(**TINY, town_pairs=4, run_dir=tmp_path)


def test_early_stopping_sees_one_epoch_per_validation(tmp_path):
    stopping = keras.callbacks.EarlyStopping("val_psnr", min_delta=100, patience=1, mode="max")
    history = keras.callbacks.History()
    flags = TINY | {"town_pairs": 14, "steps": 50, "validate_every": 2, "adversarial_weight": 0}
    run = api.train(**flags, run_dir=tmp_path, callbacks=[stopping, history])
    assert (run.step, run.saved_step, history.epoch) == (4, 4, [0, 1])
    assert history.history["val_psnr"] == [validation["psnr"] for validation in run.validations]


def test_init_from_copies_the_weights(completed_run, tmp_path):
    flags = TINY | {"method": "x_fork", "town_pairs": 4, "steps": 1, "learning_rate": 0, "seed": 5, "town_seed": 1}
    run = api.train(**flags, init_from=completed_run, run_dir=tmp_path)
    weights = (load_generator(path).network.trainable_weights for path in (run, completed_run))
    for actual, expected in zip(*weights, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_init_from_rejects_another_network(completed_run):
    model = create_method("x_fork", depth=3).build_model()
    with pytest.raises(ConfigurationError, match="image_encoder_3_convolution"):
        copy_weights_by_name(load_generator(completed_run), model, completed_run)
