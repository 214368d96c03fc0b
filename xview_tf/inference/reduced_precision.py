"""Runs a network's convolutions in 16 bits, where a trial shows that this is faster and changes the images little."""

import platform
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from xview_tf.artifacts.model_card import IMAGE_OUTPUTS
from xview_tf.inference.interface import Outputs
from xview_tf.networks.convolution import Convolution

_CPU_INFO_PATH = Path("/proc/cpuinfo")
_BFLOAT16_CPU_FLAGS = frozenset({"amx_bf16", "avx512_bf16"})
_MAX_MEAN_DIFFERENCE = 1.0  # in gray levels
_MIN_SPEEDUP = 1.1  # A smaller one may be timing noise.
_TIMED_CALL_COUNT = 2


def select_reduced_dtype() -> str | None:
    """Return the 16-bit type that the device has instructions for, if any."""
    if tf.config.get_visible_devices("GPU"):
        return "float16"  # It has three more mantissa bits than bfloat16, and inference needs no wide range.
    has_bfloat16 = platform.system() == "Linux" and _BFLOAT16_CPU_FLAGS & set(_CPU_INFO_PATH.read_text().split())
    return "bfloat16" if has_bfloat16 else None


def cast_convolutions(network: keras.Model, dtype: str) -> keras.Model:
    """Return a network whose convolutions store and compute in `dtype`. It shares the other layers with `network`."""
    originals, output_casts = {}, {}

    def clone_layer(layer: keras.Layer) -> keras.Layer:
        if type(layer) not in (Convolution, keras.layers.Conv2D):
            return layer
        clone = type(layer).from_config(layer.get_config() | {"dtype": dtype})
        originals[clone] = layer
        # An automatic name could repeat one that a loaded network has.
        output_casts[clone] = keras.layers.Activation("linear", dtype="float32", name=f"{layer.name}_to_float32")
        return clone

    def call_layer(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        outputs = layer(*args, **kwargs)
        return output_casts[layer](outputs) if layer in originals else outputs

    clone = keras.models.clone_model(network, clone_function=clone_layer, call_function=call_layer, recursive=True)
    for layer, original in originals.items():
        layer.set_weights(original.get_weights())
    return clone


def is_improvement(render_reduced: Callable[[], Outputs], render_full: Callable[[], Outputs]) -> bool:
    """Return whether `render_reduced` gives finite outputs and nearly the images of `render_full`, and is faster."""
    reduced, full = render_reduced(), render_full()
    differences = [np.abs(reduced[name].astype(int) - full[name]).mean() for name in IMAGE_OUTPUTS if name in full]
    if max(differences, default=0) > _MAX_MEAN_DIFFERENCE or not all(np.isfinite(x).all() for x in reduced.values()):
        return False
    time_calls = partial(timeit.repeat, number=1, repeat=_TIMED_CALL_COUNT)
    return min(time_calls(render_full)) > _MIN_SPEEDUP * min(time_calls(render_reduced))
