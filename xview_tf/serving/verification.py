"""Checks that an export's signatures reproduce the Keras model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from xview_tf.artifacts.model_card import IMAGE_OUTPUTS, ModelCard
from xview_tf.data.images import decode_image, encode_png
from xview_tf.errors import StoredModelError
from xview_tf.inference.interface import Outputs
from xview_tf.inference.signatures import BYTES_SUFFIX, list_signatures
from xview_tf.networks.synthesis_generator import Generator

_IMAGE_TOLERANCE = 1.0  # in gray levels
_FLOAT_TOLERANCE = 1e-3  # in tile widths for heights and depth, and unitless for appearance codes
# A prepared source is rounded to 8 bits. Where two graphs round a pixel differently, a few outputs differ by more.
_TOLERANCE_QUANTILE = 0.999
_FIRST_POSE, _LAST_POSE = (20, 0.05, -0.02, 0), (-70, -0.03, 0.04, 0)


def verify_signatures(generator: Generator, call: Callable[[str, Outputs], Outputs], images: np.ndarray) -> float:
    """Run each signature through `call` on `images`, and return the largest image difference in gray levels.

    Raises:
        StoredModelError: An output differs from `generator`'s by more than the tolerance.
    """
    max_difference = 0.0
    for signature, inputs in create_sample_requests(generator.card, images).items():
        with _disable_tensor_float_32():
            expected = _compute_expected_outputs(generator, signature, inputs, images)
            outputs = call(signature, inputs)
        for key, value in outputs.items():
            name = key.removesuffix(BYTES_SUFFIX)
            actual = value if key == name else np.stack([decode_image(encoded) for encoded in value])
            differences = np.abs(actual - expected[name])
            tolerance = _IMAGE_TOLERANCE if name in IMAGE_OUTPUTS else _FLOAT_TOLERANCE
            if not np.quantile(differences, _TOLERANCE_QUANTILE) <= tolerance:
                raise StoredModelError(
                    f"The export's {key} in {signature} differs from the Keras model's by {differences.max():.3g}, so "
                    "it was not published. Check that the model's outputs are finite and deterministic."
                )
            if name in IMAGE_OUTPUTS:
                max_difference = max(max_difference, float(differences.max()))
    return max_difference


def create_sample_requests(card: ModelCard, images: np.ndarray) -> dict[str, Outputs]:
    """Return the inputs of one request on `images` for each signature that runs the model, by name."""
    inputs = {
        "image": images,
        "image_bytes": np.array([encode_png(image) for image in images], object),
        "pose": np.linspace(_FIRST_POSE, _LAST_POSE, len(images), dtype=np.float32),
        "appearance": np.random.default_rng(0).standard_normal((len(images), card.appearance_size), np.float32),
        "seed": np.arange(len(images), dtype=np.int32),
    }
    return {
        name: {key: inputs[key] for key in signature.inputs}
        for name, signature in list_signatures(card).items()
        if name != "card"
    }


def _compute_expected_outputs(generator: Generator, signature: str, inputs: Outputs, images: np.ndarray) -> Outputs:
    if signature == "sample_appearance":
        return {"appearance": np.stack([generator.sample_appearance(int(seed)) for seed in inputs["seed"]])}
    if signature == "encode_appearance":
        return {"appearance": np.stack([generator.encode_appearance(tf.constant(image)) for image in images])}
    # Every request has the same structure, so that the generator is traced once.
    batch = {"image": images, "pose": inputs.get("pose", np.zeros((len(images), len(_FIRST_POSE)), np.float32))}
    if appearance_size := generator.card.appearance_size:
        batch["appearance"] = inputs.get("appearance", np.zeros((len(images), appearance_size), np.float32))
    return generator.predict_on_batch(batch)


@contextmanager
def _disable_tensor_float_32() -> Iterator[None]:
    """Use full float32 on a GPU, whose default precision could hide a difference or cause one."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
