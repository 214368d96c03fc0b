import keras
import numpy as np
import pytest
import tensorflow as tf

from xview_tf.training import optimizers
from xview_tf.training.distribution import use_precision_policy
from xview_tf.training.optimizers import Muon


def apply_gradients(optimizer, gradients):
    """Return the value of a variable that starts at zero, after one step for each of `gradients`."""
    variable = keras.Variable(np.zeros(gradients[0].shape, "float32"))
    for gradient in gradients:
        optimizer.apply([tf.constant(gradient, tf.float32)], [variable])
    return variable.numpy()


def compute_muon_reference(gradients, beta):
    """Muon at learning rate 1 in float64, with the Newton-Schulz polynomial applied to the singular values."""
    momentum = total = np.zeros_like(gradients[0])
    for gradient in gradients:
        momentum = beta * momentum + (1 - beta) * gradient
        matrix = (beta * momentum + (1 - beta) * gradient).reshape(-1, gradient.shape[-1])
        left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        total = total - 0.2 * max(matrix.shape) ** 0.5 * ((left * values) @ right).reshape(gradient.shape)
    return total


def test_fused_adam_matches_keras_adam():
    gradients = np.random.default_rng(0).normal(size=(4, 5, 3))
    expected = apply_gradients(keras.optimizers.Adam(0.01, 0.5, 0.999, 1e-8), gradients)
    np.testing.assert_allclose(apply_gradients(optimizers.create_adam_optimizer(0.01), gradients), expected, atol=1e-6)


@pytest.mark.parametrize("momentum", [0.9, 0.7])
@pytest.mark.parametrize("shape", [(3, 3, 8, 6), (1, 1, 5, 20), (24, 6), (6, 24)])
def test_muon_matches_singular_value_reference(shape, momentum):
    gradients = np.random.default_rng(0).normal(size=(3, *shape))
    # Five steps amplify float32's rounding (6e-8) by at most 3.4445^5 = 485, in each of three updates of size 1.
    actual = apply_gradients(Muon(1.0, include_dense=len(shape) == 2, momentum=momentum), gradients)
    np.testing.assert_allclose(actual, compute_muon_reference(gradients, momentum), atol=2e-4)


@pytest.mark.parametrize(("shape", "include_dense"), [((7,), True), ((3, 3, 3, 8), True), ((8, 8), False)])
def test_muon_uses_adam_for_other_variables(shape, include_dense):
    gradients = np.random.default_rng(0).normal(size=(3, *shape))
    expected = apply_gradients(keras.optimizers.Adam(0.01, 0.9, 0.99, 1e-9), gradients)
    np.testing.assert_allclose(apply_gradients(Muon(0.01, include_dense), gradients), expected, atol=1e-6)


def test_muon_config_keeps_include_dense():
    assert Muon.from_config(
        optimizers.create_muon_optimizer(0.01, 100, 0, include_dense=True).get_config()
    ).include_dense


@pytest.mark.parametrize(("policy", "scale"), [("float32", 1), ("mixed_bfloat16", 1), ("mixed_float16", 128)])
def test_loss_is_scaled_only_in_float16(policy, scale):
    inner = keras.optimizers.SGD()
    with use_precision_policy(policy):
        optimizer = optimizers.add_loss_scaling(inner)
    assert optimizer.scale_loss(1.0) == scale and optimizers.get_inner_optimizer(optimizer) is inner
