"""Optimizers and loss scaling. All of them also run on Keras' JAX backend."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import KerasTensor, ops

_MAX_WARMUP_STEPS = 20
_INITIAL_RATE_DIVISOR, _FINAL_RATE_FRACTION = 20, 0.02  # relative to the peak learning rate
# The pixel weight has already scaled the loss, and a scale that starts too high skips the first steps.
_INITIAL_LOSS_SCALE = 2.0**7
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5  # Jordan et al.'s


def create_adam_optimizer(learning_rate: float) -> keras.Optimizer:
    """Create Adam with pix2pix's momentum."""
    return FusedAdam(learning_rate, beta_1=0.5, beta_2=0.999, epsilon=1e-8)


def create_muon_optimizer(
    learning_rate: float, step_count: int, weight_decay: float, include_dense: bool = False
) -> keras.Optimizer:
    """Create `Muon` with a linear warm-up to `learning_rate` and a cosine decay that ends at `step_count`."""
    warmup_steps = min(_MAX_WARMUP_STEPS, step_count // 10)
    schedule = keras.optimizers.schedules.CosineDecay(
        learning_rate / _INITIAL_RATE_DIVISOR,
        step_count - warmup_steps,
        alpha=_FINAL_RATE_FRACTION,
        warmup_target=learning_rate,
        warmup_steps=max(warmup_steps, 1),
    )
    return Muon(schedule, include_dense, weight_decay=weight_decay or None)


def add_loss_scaling(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Wrap `optimizer` if the global policy computes in float16, whose small gradients would round to zero."""
    if keras.config.dtype_policy().compute_dtype != "float16":
        return optimizer
    return SynchronizedLossScaleOptimizer(optimizer, initial_scale=_INITIAL_LOSS_SCALE)


def get_inner_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Undo `add_loss_scaling`. Checkpoints omit the loss scale, so that a run can resume in another precision."""
    return getattr(optimizer, "inner_optimizer", optimizer)


class SynchronizedLossScaleOptimizer(keras.optimizers.LossScaleOptimizer):
    """Skips a step on every replica if any replica's gradients overflow. Keras checks only replica 0's."""

    def check_finite(self, grads: Sequence[KerasTensor | None]) -> KerasTensor:
        is_finite = super().check_finite(grads)
        if not tf.distribute.has_strategy():
            return is_finite
        overflow_count = tf.distribute.get_replica_context().all_reduce("SUM", tf.cast(~is_finite, tf.float32))
        return tf.equal(overflow_count, 0)


class FusedAdam(keras.optimizers.Adam):
    """Keras' Adam as one TensorFlow operation for each variable, instead of a dozen passes over it."""

    def update_step(self, gradient: KerasTensor, variable: Any, learning_rate: KerasTensor) -> None:
        if keras.backend.backend() != "tensorflow":
            super().update_step(gradient, variable, learning_rate)
            return
        index, step = self._get_variable_index(variable), ops.cast(self.iterations + 1, "float32")
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=ops.cast(learning_rate, "float32"),
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


class Muon(keras.optimizers.Optimizer):
    """Jordan et al.'s Muon: each kernel moves along its Nesterov momentum, with all singular values set to about 1.

    It applies to the kernels of 2-D convolutions and, with `include_dense`, to 2-D variables too. All other variables,
    and kernels with very few channels, use Adam. Keras' own Muon flattens a convolution's kernel along the wrong axis.
    """

    _BETA_2, _EPSILON = 0.99, 1e-8
    _MIN_CHANNEL_COUNT = 4
    _UPDATE_RMS = 0.2  # about that of Adam's updates, so that both share one learning rate

    def __init__(self, learning_rate: Any, include_dense: bool = False, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        self.include_dense, self.momentum = include_dense, momentum

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self._momentums, self._velocities = self.add_optimizer_variables(variables, ["momentum", "velocity"])

    def update_step(self, gradient: KerasTensor, variable: Any, learning_rate: KerasTensor) -> None:
        index, shape = self._get_variable_index(variable), tuple(variable.shape)
        momentum = self.momentum * self._momentums[index] + (1 - self.momentum) * gradient
        self.assign(self._momentums[index], momentum)
        is_kernel = len(shape) == 4 or (len(shape) == 2 and self.include_dense)
        if is_kernel and min(shape[-2:]) >= self._MIN_CHANNEL_COUNT:
            nesterov_momentum = self.momentum * momentum + (1 - self.momentum) * gradient
            direction = _orthogonalize_matrix(ops.reshape(nesterov_momentum, (-1, shape[-1])))
            update = ops.reshape(direction, shape) * self._UPDATE_RMS * max(direction.shape) ** 0.5
        else:
            velocity = self._BETA_2 * self._velocities[index] + (1 - self._BETA_2) * ops.square(gradient)
            self.assign(self._velocities[index], velocity)
            step = ops.cast(self.iterations + 1, "float32")
            corrected_momentum = momentum / (1 - self.momentum**step)
            corrected_velocity = velocity / (1 - self._BETA_2**step)
            update = corrected_momentum / (ops.sqrt(corrected_velocity) + self._EPSILON)
        self.assign_sub(variable, learning_rate * update)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "include_dense": self.include_dense, "momentum": self.momentum}


def _orthogonalize_matrix(matrix: KerasTensor) -> KerasTensor:
    """Run the Newton-Schulz iteration on the small Gram matrix, so that only two products involve the long side."""
    if matrix.shape[0] < matrix.shape[1]:
        return ops.transpose(_orthogonalize_matrix(ops.transpose(matrix)))
    constant, linear, quadratic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix * ops.rsqrt(ops.sum(ops.square(matrix)) + 1e-20)
    gram = ops.transpose(matrix) @ matrix
    # The diagonal is never negative. Unlike `ops.eye`, this is not folded into a large constant for every kernel.
    transform = identity = ops.diag(ops.cast(ops.diagonal(gram) >= 0, gram.dtype))
    for _ in range(_NEWTON_SCHULZ_STEPS):
        factor = constant * identity + gram @ (quadratic * gram + linear * identity)
        transform = transform @ factor
        gram = factor @ gram @ factor
    return matrix @ transform
