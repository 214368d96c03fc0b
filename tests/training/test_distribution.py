import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from xview_tf.errors import ConfigurationError
from xview_tf.training.distribution import create_distribution


@pytest.fixture(scope="module")
def results():
    command = [sys.executable, "-m", "tests.training.multi_device_scenarios"]
    process = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300, check=False
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def test_second_run_on_same_devices_reduces_other_shapes(results):
    assert results["first"]["values"] == [[-3]] * 2
    assert results["other_shape"]["values"] == [[-5, -7, -9]] * 2


def test_second_run_on_other_device_count(results):
    assert results["other_device_count"]["values"] == [[-3, -6]] * 3


def test_finite_float16_gradients_are_unscaled_and_summed(results):
    assert results["finite"] == {"values": [[-3]] * 2, "scale": 128}


@pytest.mark.parametrize("replica", [0, 1])
def test_overflow_on_any_replica_skips_step_and_halves_scale(replica, results):
    assert results[f"overflow_{replica}"] == {"values": [[0]] * 2, "scale": 64}


def test_xla_compiles_each_replica_and_keeps_the_update(results):
    compiled, uncompiled = results["compiled"], results["uncompiled"]
    np.testing.assert_allclose(compiled["kernel"], uncompiled["kernel"], atol=1e-4)
    for device in ("CPU:0", "CPU:1"):
        assert ["Exp", device] in uncompiled["operations"]
        assert ["_XlaRun", device] in compiled["operations"]
        assert ["Exp", device] not in compiled["operations"]


def test_device_count_divides_batch_size(results):
    assert results["description"].startswith("3 CPU of 4")


def test_missing_gpu_is_rejected(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [])
    with pytest.raises(ConfigurationError, match="--device=gpu"):
        create_distribution("gpu", "auto", 4)


def test_scope_restores_precision_policy(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [])
    with create_distribution("cpu", "mixed_bfloat16", 1).scope():
        assert keras.layers.Dense(1).compute_dtype == "bfloat16"
    assert keras.layers.Dense(1).compute_dtype == "float32"
