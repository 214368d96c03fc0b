"""The back end that runs a Keras generator."""

import json
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from xview_tf.artifacts.model_card import IMAGE_OUTPUTS
from xview_tf.errors import ResourceExhaustedError, StoredModelError, UserError
from xview_tf.geometry.cameras import DEFAULT_POSE, POSE_LENGTH, Pose
from xview_tf.inference import reduced_precision
from xview_tf.inference.interface import Model, Outputs, PreparedInput
from xview_tf.inference.litert_selection import LiteRtSelector
from xview_tf.inference.sample_images import create_sample_images
from xview_tf.networks.synthesis_generator import Generator

Tensors = dict[str, tf.Tensor]

_GPU_BATCH_SIZE = 32
_TRIAL_IMAGE_SIZE = (256, 256)
_MAX_REASON_LENGTH = 200


class KerasModel(Model):
    """Runs `generator`. LiteRT and reduced precision use copies of its weights, which later changes do not reach."""

    def __init__(self, generator: Generator) -> None:
        self.generator, self.card = generator, generator.card
        self._jit_compile = bool(tf.config.get_visible_devices("GPU"))  # On a CPU, XLA is slower than oneDNN.
        self._render_functions: dict[frozenset[str], tf.types.experimental.ConcreteFunction] = {}
        self._trace_lock = threading.Lock()
        trace_function = partial(trace_render_function, generator, self.card.outputs, batch_size=1)
        self._litert = LiteRtSelector(trace_function if suits_litert(generator) else None)
        self._reduced_generator: Generator | None = None
        if self._jit_compile:
            self.batch_size = _GPU_BATCH_SIZE

    def prepare_image(
        self, image: np.ndarray, pose: Pose = DEFAULT_POSE, appearance: np.ndarray | None = None
    ) -> PreparedInput:
        return PreparedInput(self.generator.preparation.prepare_array(image, pose), pose, appearance)

    def optimize(self, outputs: Sequence[str] | None = None) -> None:
        outputs = outputs or self.card.outputs
        if self._litert.select_renderer(outputs) or not (dtype := reduced_precision.select_reduced_dtype()):
            return
        reduced = trace_render_function(self._get_reduced_generator(dtype), outputs, self._jit_compile)
        batch = list(map(self.prepare_image, create_sample_images(self.batch_size, _TRIAL_IMAGE_SIZE)))
        functions = (reduced, self._get_render_function(outputs))
        if reduced_precision.is_improvement(*(partial(self._call_function, function, batch) for function in functions)):
            self._render_functions[frozenset(outputs)] = reduced

    def render_batch(self, prepared: Sequence[PreparedInput], outputs: Sequence[str] | None = None) -> Outputs:
        outputs = outputs or self.card.outputs
        if renderer := self._litert.select_renderer(outputs, len(prepared)):
            return renderer.render_batch(prepared, self.stack_appearances(prepared), outputs)
        results = self._call_function(self._get_render_function(outputs), prepared)
        return {name: results[name] for name in outputs}

    def sample_appearance(self, seed: int) -> np.ndarray:
        return np.asarray(self.generator.sample_appearance(seed))

    def encode_appearance(self, photo: np.ndarray) -> np.ndarray:
        return np.asarray(self.generator.encode_appearance(tf.constant(photo)))

    def _call_function(self, function: Callable[..., Tensors], prepared: Sequence[PreparedInput]) -> Outputs:
        # XLA compiles once for each batch size, so a short batch is padded.
        padding_count = -len(prepared) % self.batch_size if self._jit_compile else 0
        batch = [*prepared, *[prepared[0]] * padding_count]
        sources = {name: tf.constant(np.stack([item.source[name] for item in batch])) for name in batch[0].source}
        poses = tf.constant(np.array([item.pose for item in batch], np.float32))
        try:
            results = function(sources, poses, tf.constant(self.stack_appearances(batch)))
        except tf.errors.ResourceExhaustedError as error:
            raise ResourceExhaustedError(
                f"A batch of {len(batch)} does not fit in memory. Lower --batch_size."
            ) from error
        return {name: result.numpy()[: len(prepared)] for name, result in results.items()}

    def _get_reduced_generator(self, dtype: str) -> Generator:
        if self._reduced_generator is None:
            network = reduced_precision.cast_convolutions(self.generator.network, dtype)
            self._reduced_generator = Generator(self.generator.preparation, network)
        return self._reduced_generator

    def _get_render_function(self, outputs: Sequence[str]) -> tf.types.experimental.ConcreteFunction:
        key = frozenset(outputs)
        with self._trace_lock:
            if key not in self._render_functions:
                self._render_functions[key] = trace_render_function(self.generator, outputs, self._jit_compile)
            return self._render_functions[key]


def suits_litert(generator: Generator) -> bool:
    """Return whether `generator` is a renderer. The other networks' large convolutions are faster in `cpu_kernels`."""
    return generator.preparation.rays is not None


def trace_render_function(
    generator: Generator, outputs: Sequence[str], jit_compile: bool = False, batch_size: int | None = None
) -> tf.types.experimental.ConcreteFunction:
    """Return the graph from a prepared batch, its poses and its appearance codes to `outputs`, with uint8 images."""
    appearance_size = generator.card.appearance_size

    def render_batch(prepared: Tensors, poses: tf.Tensor, appearances: tf.Tensor) -> Tensors:
        appearance = appearances if appearance_size else None
        results = generator.render(prepared, poses, appearance=appearance, output_names=outputs)
        return {name: tf.cast(x + 0.5, tf.uint8) if name in IMAGE_OUTPUTS else x for name, x in results.items()}

    example_specs = generator.preparation.get_output_signature()
    batch_specs = {name: tf.TensorSpec((batch_size, *spec.shape), spec.dtype) for name, spec in example_specs.items()}
    return tf.function(render_batch, autograph=False, jit_compile=jit_compile).get_concrete_function(
        batch_specs, tf.TensorSpec((batch_size, POSE_LENGTH)), tf.TensorSpec((batch_size, appearance_size))
    )


def read_generator(path: Path) -> Generator:
    """Return the generator in a `.keras` file. Its custom layers must be registered already; nothing is imported."""
    if not zipfile.is_zipfile(path):
        raise StoredModelError(f"{path} is truncated, or is not a Keras file. Copy it again from its run.")
    try:
        with zipfile.ZipFile(path) as archive:
            _reject_unregistered_objects(json.loads(archive.read("config.json")), path)
        generator = keras.saving.load_model(path, compile=False, safe_mode=True)  # Safe mode refuses stored code.
    except Exception as error:  # Keras, h5py and zipfile each raise their own types.
        cause: BaseException | None = error
        while cause and not isinstance(cause, UserError):
            cause = cause.__context__
        if cause is error:
            raise
        reason = str(cause or error).strip().partition("\n")[0][:_MAX_REASON_LENGTH]
        raise StoredModelError(f"{path} cannot be loaded: {reason} Give a generator.keras that train wrote.") from error
    if not isinstance(generator, Generator):
        raise StoredModelError(f"{path} is a Keras model, but not an xview_tf generator. Give a run's generator.keras.")
    return generator


def _reject_unregistered_objects(config: Any, path: Path) -> None:
    for name in _walk_registered_names(config):
        if keras.saving.get_registered_object(name) is None:
            raise StoredModelError(
                f"{path} uses the custom object {name!r}, which is not registered. In Python, import the module that "
                "defines it before loading the model. An export of the model needs no import."
            )


def _walk_registered_names(config: Any) -> Iterator[str]:
    """Yield each name in a Keras config that has the "package>name" form of `register_keras_serializable`."""
    if isinstance(config, dict):
        if ">" in str(config.get("registered_name")):
            yield config["registered_name"]
        config = list(config.values())
    if isinstance(config, list):
        for child in config:
            yield from _walk_registered_names(child)
