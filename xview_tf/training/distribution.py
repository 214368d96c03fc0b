"""The devices that a run trains on, and its floating-point precision."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import keras
import tensorflow as tf

from xview_tf.errors import ConfigurationError

_BFLOAT16_COMPUTE_CAPABILITY = (8, 0)  # Ampere
_COLLECTIVE_KEY_STRIDE = 100_000  # as in TensorFlow's own tests; more groups than one strategy ever creates


@dataclass(frozen=True)
class Distribution:
    strategy: tf.distribute.Strategy
    precision: str  # the name of a Keras dtype policy
    jit_compile: bool  # XLA is slower on a CPU
    description: str

    @property
    def is_chief(self) -> bool:
        """Whether this process writes the run directory. Of several workers, one does."""
        return self.strategy.extended.should_checkpoint if "TF_CONFIG" in os.environ else True

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Create models and optimizers in this context, so that they use the strategy and the precision."""
        with self.strategy.scope(), use_precision_policy(self.precision):
            yield


@contextmanager
def use_precision_policy(name: str) -> Iterator[None]:
    """Set Keras' global dtype policy to `name` within the context."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)


def create_distribution(device: str, precision: str, batch_size: int) -> Distribution:
    """Use the workers of TF_CONFIG if it is set, or else the most local devices whose count divides `batch_size`.

    Args:
        device: "auto", "cpu" or "gpu".
        precision: A Keras dtype policy, or "auto": mixed precision on GPUs and float32 on CPUs.
        batch_size: The global batch size.

    Raises:
        ConfigurationError: `device` is not usable, or the workers' device count does not divide `batch_size`.
    """
    gpus = _select_gpus(device)
    device_type, remark = "GPU" if gpus else "CPU", ""
    if "TF_CONFIG" in os.environ:
        strategy = _get_multi_worker_strategy()
        if batch_size % strategy.num_replicas_in_sync:
            raise ConfigurationError(
                f"--batch_size={batch_size} must be a multiple of the {strategy.num_replicas_in_sync} "
                "devices that TF_CONFIG describes."
            )
    else:
        names = tuple(device.name for device in tf.config.list_logical_devices(device_type))
        count = max(count for count in range(1, len(names) + 1) if batch_size % count == 0)
        strategy = _get_mirrored_strategy(names[:count]) if count > 1 else tf.distribute.get_strategy()
        if count < len(names):
            remark = f" of {len(names)}, since no more divide --batch_size={batch_size}"
    if precision == "auto":
        precision = _select_mixed_precision(gpus) if gpus else "float32"
    jit_compile = bool(gpus)
    description = f"{strategy.num_replicas_in_sync} {device_type}{remark}; precision {precision}"
    return Distribution(strategy, precision, jit_compile, f"{description}; XLA" if jit_compile else description)


@cache
def _get_multi_worker_strategy() -> tf.distribute.Strategy:
    return tf.distribute.MultiWorkerMirroredStrategy()


@cache
def _get_mirrored_strategy(device_names: tuple[str, ...]) -> tf.distribute.Strategy:
    """Return the process's one strategy for these devices, with its own range of collective keys.

    Every new strategy would otherwise count its keys from the same start, while the runtime remembers each key's group
    size and tensor shape.
    """

    class MirroredStrategy(tf.distribute.MirroredStrategy):
        _collective_key_base = _COLLECTIVE_KEY_STRIDE * len(device_names)

    return MirroredStrategy(list(device_names))


def _select_gpus(device: str) -> list[tf.config.PhysicalDevice]:
    """Return the GPUs to train on. For "cpu", hide them all from TensorFlow."""
    gpus = tf.config.get_visible_devices("GPU")
    if device == "cpu":
        if gpus:
            try:
                tf.config.set_visible_devices([], "GPU")
            except RuntimeError as error:
                raise ConfigurationError(
                    "This process already uses a GPU. Train with --device=cpu in a new process."
                ) from error
        return []
    if not gpus and (device == "gpu" or _has_nvidia_gpu()):
        reason = "--device=gpu was given" if device == "gpu" else "This machine has an NVIDIA GPU"
        raise ConfigurationError(
            f"{reason}, but TensorFlow can use no GPU. Install the CUDA libraries with `pip install '.[cuda]'` "
            "(on Windows, inside WSL 2) and check the driver, or train slowly with --device=cpu."
        )
    return gpus


def _has_nvidia_gpu() -> bool:
    executable = shutil.which("nvidia-smi")
    if not executable or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    output = subprocess.run([executable, "-L"], capture_output=True, check=False).stdout
    return output.startswith(b"GPU") or b"mismatch" in output  # the latter: a driver/library version mismatch


def _select_mixed_precision(gpus: list[tf.config.PhysicalDevice]) -> str:
    """Prefer bfloat16, which needs no loss scaling, if every GPU computes in it."""
    details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
    lowest_capability = min(detail.get("compute_capability", (0, 0)) for detail in details)
    return "mixed_bfloat16" if lowest_capability >= _BFLOAT16_COMPUTE_CAPABILITY else "mixed_float16"
