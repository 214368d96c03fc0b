"""Converts part of a traced function for LiteRT, whose XNNPACK kernels are faster on a CPU than TensorFlow's."""

from collections import defaultdict
from collections.abc import Mapping
from queue import Empty, SimpleQueue

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from xview_tf.inference.graph_rewriting import RewriteRule, copy_subgraph, list_required_operations
from xview_tf.networks.cpu_kernels.winograd import compute_2d_transforms
from xview_tf.utils.runtime import suppress_native_stderr

_WINOGRAD_TILE_SIDE, _WINOGRAD_KERNEL_SIDE = 4, 3
_MIN_WINOGRAD_CHANNEL_COUNT = 64  # input and output; with fewer, the transforms cost more than they save
_MIN_WINOGRAD_TILE_COUNT = 16  # with fewer, reading the four times larger kernel costs more than it saves
_MAX_REASON_LENGTH = 200


class ConversionError(Exception):
    """The graph has an operation that LiteRT lacks."""


class LiteRtFunction:
    """The part of `function` from `inputs` to `outputs`, as in `copy_subgraph`. Calls are thread-safe."""

    def __init__(
        self,
        function: tf.types.experimental.ConcreteFunction,
        inputs: Mapping[str, tf.Tensor],
        outputs: Mapping[str, tf.Tensor],
    ) -> None:
        operations = list_required_operations(outputs.values(), inputs.values())
        used_names = {tensor.name for operation in operations for tensor in operation.inputs}
        used_inputs = {key: tensor for key, tensor in inputs.items() if tensor.name in used_names}
        self._output_keys = sorted(outputs)  # the order of `tf.nest.flatten`
        try:
            subgraph = copy_subgraph(function, used_inputs, outputs, _REWRITE_RULES)
            # TensorFlow 2's converter would freeze the graph again, which doubles the time.
            graph_def = subgraph.graph.as_graph_def()
            converter = tf.compat.v1.lite.TFLiteConverter(graph_def, subgraph.inputs, subgraph.outputs)
            with suppress_native_stderr():  # The converter logs, and so does the first interpreter of a process.
                self._model = converter.convert()
                self._create_interpreter(1)
        except Exception as error:  # The converter's stages each raise their own types.
            raise ConversionError(str(error).strip().partition("\n")[0][:_MAX_REASON_LENGTH]) from error
        self._idle_interpreters: defaultdict[int, SimpleQueue[Interpreter]] = defaultdict(SimpleQueue)

    def __call__(self, inputs: Mapping[str, np.ndarray], thread_count: int) -> dict[str, np.ndarray]:
        """Return the outputs by key. `inputs` may have further keys."""
        idle_interpreters = self._idle_interpreters[thread_count]
        try:
            interpreter = idle_interpreters.get_nowait()
        except Empty:
            interpreter = self._create_interpreter(thread_count)
        for details in interpreter.get_input_details():
            interpreter.set_tensor(details["index"], inputs[details["name"]])
        interpreter.invoke()
        values = [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
        idle_interpreters.put(interpreter)
        return dict(zip(self._output_keys, values, strict=True))

    def _create_interpreter(self, thread_count: int) -> Interpreter:
        interpreter = Interpreter(model_content=self._model, num_threads=thread_count)
        interpreter.allocate_tensors()
        return interpreter


def _convolve_winograd(operation: tf.Operation, images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor | None:
    """Return a wide 3×3 convolution of one image by Winograd's F(4×4, 3×3), or None for any other convolution."""
    side, padding = _WINOGRAD_TILE_SIDE, operation.get_attr("padding")
    batch_size, height, width, filter_count = operation.outputs[0].shape
    channel_count, kernel_values = images.shape[-1], tf.get_static_value(kernel)
    if (
        kernel_values is None
        or kernel_values.shape[:3] != (_WINOGRAD_KERNEL_SIDE, _WINOGRAD_KERNEL_SIDE, channel_count)
        or {*operation.get_attr("strides"), *operation.get_attr("dilations"), batch_size} != {1}
        or padding not in (b"SAME", b"VALID")
        or min(channel_count, filter_count) < _MIN_WINOGRAD_CHANNEL_COUNT
        or any(length % side for length in (height, width))
        or height * width < _MIN_WINOGRAD_TILE_COUNT * side**2
    ):
        return None
    input_transform, kernel_transform, output_transform = compute_2d_transforms(side, _WINOGRAD_KERNEL_SIDE)
    point_count = len(input_transform)
    weights = kernel_transform @ kernel_values.reshape(_WINOGRAD_KERNEL_SIDE**2, -1)
    padded = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]]) if padding == b"SAME" else images
    pixel_indices = np.arange((height + 2) * (width + 2), dtype=np.int32).reshape(height + 2, width + 2)
    patch_indices = np.lib.stride_tricks.sliding_window_view(pixel_indices, (side + 2, side + 2))[::side, ::side]
    x = tf.gather(tf.reshape(padded, (-1, channel_count)), patch_indices.reshape(-1, point_count).T.ravel())
    x = tf.matmul(input_transform[None], tf.reshape(x, (1, point_count, -1)))
    x = tf.matmul(tf.reshape(x, (point_count, -1, channel_count)), weights.reshape(point_count, channel_count, -1))
    x = tf.matmul(output_transform[None], tf.reshape(x, (1, point_count, -1)))
    x = tf.transpose(tf.reshape(x, (side, side, height // side, width // side, filter_count)), (2, 0, 3, 1, 4))
    return tf.reshape(x, (1, height, width, filter_count))


def _invert_matrices(operation: tf.Operation, matrices: tf.Tensor) -> tf.Tensor | None:
    """Return the inverses of 3×3 matrices from their cofactors, or None for any other size."""
    if matrices.shape[-1] != 3 or operation.get_attr("adjoint"):
        return None
    flat = tf.reshape(matrices, (-1, 9))

    def gather_shifted(row_shift: int, column_shift: int) -> tf.Tensor:
        return tf.gather(flat, np.roll(np.arange(9).reshape(3, 3), (-row_shift, -column_shift), (0, 1)), axis=1)

    cofactors = gather_shifted(1, 1) * gather_shifted(2, 2) - gather_shifted(1, 2) * gather_shifted(2, 1)
    determinants = tf.reduce_sum((cofactors * gather_shifted(0, 0))[:, :1], 2, keepdims=True)
    return tf.reshape(tf.linalg.matrix_transpose(cofactors / determinants), matrices.shape)


# All but the convolution are operations that LiteRT lacks.
_REWRITE_RULES: dict[str, RewriteRule] = {
    "Conv2D": _convolve_winograd,
    "MatrixInverse": _invert_matrices,
    "Tan": lambda _, x: tf.sin(x) / tf.cos(x),
    "Atan": lambda _, x: tf.atan2(x, tf.ones_like(x)),
    "Asinh": lambda _, x: tf.sign(x) * tf.math.log(tf.abs(x) + tf.sqrt(x * x + 1)),
}
