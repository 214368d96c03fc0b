"""The back end that runs a SavedModel written by `export`."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from xview_tf.artifacts.model_card import ModelCard
from xview_tf.errors import InvalidInputError, StoredModelError, UserError
from xview_tf.geometry.cameras import DEFAULT_POSE, Pose
from xview_tf.inference.interface import Outputs, PreparedInput
from xview_tf.inference.litert_selection import LiteRtSelector
from xview_tf.inference.signatures import SignatureModel
from xview_tf.utils.parallel import READER_THREAD_COUNT, map_parallel

CARD_FILE = "assets.extra/card.json"

# An operation whose name contains one of these can reach files, the network or Python.
_UNSAFE_OPERATION_SUBSTRINGS = (
    *("File", "Save", "Restore", "Checkpoint", "Reader", "Writer", "Summary", "Dataset", "Iterator", "ImmutableConst"),
    *("PyFunc", "Print", "Debug", "Rpc", "Remote", "Send", "Recv", "Collective", "Vocab", "LoadAnd", "Proto", "Abort"),
    "XlaCallModule",
)


class ExportedModel(SignatureModel):
    def __init__(self, directory: Path) -> None:
        if not (directory / CARD_FILE).is_file():
            raise StoredModelError(
                f"{directory} has no {CARD_FILE}. Give a complete directory that `python -m xview_tf.export` wrote."
            )
        validate_saved_model_path(directory, StoredModelError)
        self.card = ModelCard.from_file(directory / CARD_FILE)
        try:
            _reject_unsafe_operations(directory)
            self._saved_model = tf.saved_model.load(str(directory))
        except UserError:
            raise
        except (DecodeError, tf.errors.OpError, OSError, ValueError, LookupError, RuntimeError) as error:
            raise StoredModelError(
                f"{directory} is corrupt or incomplete. Copy it again, or export the run again."
            ) from error
        render_example = getattr(self._saved_model, "render_example", None)  # See `write_saved_model`.
        self._litert = LiteRtSelector(render_example and (lambda: render_example))

    def call(self, signature: str, inputs: Mapping[str, Any]) -> Outputs:
        function = self._saved_model.signatures[signature]
        tensors = {name: tf.constant(value) for name, value in inputs.items()}
        if "pose" in tensors:
            expected_shape = function.structured_input_signature[1]["pose"].shape
            if not expected_shape.is_compatible_with(tensors["pose"].shape):
                raise InvalidInputError(
                    f"This export's poses have {expected_shape[1]} numbers, with no horizontal_field_of_view or "
                    "horizon. Export the run again."
                )
        return {name: value.numpy() for name, value in function(**tensors).items()}

    def prepare_image(
        self, image: np.ndarray, pose: Pose = DEFAULT_POSE, appearance: np.ndarray | None = None
    ) -> PreparedInput:
        return PreparedInput(image, pose, appearance)

    def optimize(self, outputs: Sequence[str] | None = None) -> None:
        self._litert.select_renderer(outputs or self.card.outputs)

    def render_batch(self, prepared: Sequence[PreparedInput], outputs: Sequence[str] | None = None) -> Outputs:
        outputs = outputs or self.card.outputs
        if renderer := self._litert.select_renderer(outputs, len(prepared)):
            preprocessed = map_parallel(self._preprocess_input, prepared, READER_THREAD_COUNT, len(prepared))
            return renderer.render_batch(list(preprocessed), self.stack_appearances(prepared), outputs)
        batches = []
        for _, group in itertools.groupby(prepared, lambda item: item.source.shape):
            items = list(group)
            batches.append(self.render_sources("image", np.stack([item.source for item in items]), items, outputs))
        return {name: np.concatenate([batch[name] for batch in batches]) for name in outputs}

    def _preprocess_input(self, item: PreparedInput) -> PreparedInput:
        pose = tf.constant(np.array(item.pose, np.float32))
        tensors = self._saved_model.prepare_example(tf.constant(item.source), pose)
        return item._replace(source={name: tensor.numpy() for name, tensor in tensors.items()})


def validate_saved_model_path(directory: Path, error_class: type[UserError]) -> None:
    """Raise `error_class` if `directory` is not valid UTF-8, which TensorFlow's file functions require."""
    try:
        str(directory).encode()
    except UnicodeEncodeError as error:
        raise error_class(f"TensorFlow cannot open {str(directory)!r}, which is not valid UTF-8. Rename it.") from error


def list_operations(directory: Path) -> set[str]:
    """Return the type of every operation that loading the SavedModel in Python, or calling it, could run."""
    (meta_graph,) = SavedModel.FromString((directory / "saved_model.pb").read_bytes()).meta_graphs
    if not meta_graph.HasField("object_graph_def"):
        raise ValueError("A TensorFlow 1 graph has no object graph, so its reachable operations are unknown.")
    functions = {function.signature.name: function for function in meta_graph.graph_def.library.function}
    objects = meta_graph.object_graph_def.nodes
    pending = {name for node in objects for name in node.function.concrete_functions}
    pending |= {node.bare_concrete_function.concrete_function_name for node in objects}
    visited: set[str] = set()
    while pending:
        name = pending.pop()
        visited.add(name)
        for node in functions[name].node_def if name in functions else []:
            callees = (function.name for value in node.attr.values() for function in (value.func, *value.list.func))
            pending |= {node.op, *callees} - visited
    return visited - {"", *functions}


def _reject_unsafe_operations(directory: Path) -> None:
    for operation in sorted(list_operations(directory)):
        if any(substring in operation for substring in _UNSAFE_OPERATION_SUBSTRINGS):
            raise StoredModelError(
                f"{directory} was not loaded: it contains the operation {operation}, which export never writes."
            )
