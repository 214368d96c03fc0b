"""Splits and copies the graph of a traced function that has no control flow."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import tensorflow as tf

# From an operation and the copies of its inputs to a replacement for its one output, or None to copy the operation.
RewriteRule = Callable[..., tf.Tensor | None]


def list_required_operations(outputs: Iterable[tf.Tensor], inputs: Iterable[tf.Tensor] = ()) -> list[tf.Operation]:
    """Return the operations that compute `outputs` from `inputs`, in topological order."""
    pending, input_names = list(outputs), {tensor.name for tensor in inputs}
    operations, graph = set(), pending[0].graph
    while pending:
        tensor = pending.pop()
        if tensor.name not in input_names and tensor.op not in operations:
            operations.add(tensor.op)
            pending += tensor.op.inputs
    return [operation for operation in graph.get_operations() if operation in operations]


def find_boundary(outputs: Sequence[tf.Tensor], source: tf.Tensor, others: Collection[tf.Tensor]) -> list[tf.Tensor]:
    """Return the last float tensors on the way to `outputs` that depend on the input `source` and on none of `others`.

    `source` itself is never among them.
    """
    other_operations = {tensor.op for tensor in others}
    source_operations = {source.op}
    boundary: dict[str, tf.Tensor] = {}
    for operation in list_required_operations(outputs):
        source_inputs = [tensor for tensor in operation.inputs if tensor.op in source_operations]
        if any(tensor.op in other_operations for tensor in operation.inputs):
            other_operations.add(operation)
            boundary |= {tensor.name: tensor for tensor in source_inputs if tensor is not source}
        elif source_inputs:
            source_operations.add(operation)
    return [tensor for tensor in boundary.values() if tensor.dtype.is_floating]


def copy_subgraph(
    function: tf.types.experimental.ConcreteFunction,
    inputs: Mapping[str, tf.Tensor],
    outputs: Mapping[str, tf.Tensor],
    rules: Mapping[str, RewriteRule],
) -> tf.types.experimental.ConcreteFunction:
    """Return the part of `function`'s graph from `inputs` to `outputs`, with its variables' values as constants.

    Args:
        function: Its graph has the tensors of `inputs` and `outputs`.
        inputs: By the keyword that the result takes. Their shapes must be static.
        outputs: By the key that the result returns.
        rules: By the type of operation that they replace.
    """
    captures = zip(reversed(function.inputs), reversed(function.captured_inputs), strict=False)
    handles = {placeholder.name: handle for placeholder, handle in captures}

    def read_capture(placeholder: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        value = handles[placeholder.name]
        with tf.init_scope():
            array = (tf.raw_ops.ReadVariableOp(resource=value, dtype=dtype) if dtype != value.dtype else value).numpy()
        return tf.constant(array)

    def compute_outputs(**arguments: tf.Tensor) -> dict[str, tf.Tensor]:
        graph = tf.compat.v1.get_default_graph()
        copies = {inputs[key].name: tensor for key, tensor in arguments.items()}
        for operation in list_required_operations(outputs.values(), inputs.values()):
            output = operation.outputs[0]
            if output.dtype == tf.resource:
                continue
            if operation.type == "ReadVariableOp":
                results = [read_capture(operation.inputs[0], output.dtype)]
            elif output.name in handles:
                results = [read_capture(output, output.dtype)]
            else:
                operands = [copies[tensor.name] for tensor in operation.inputs]
                results = [rules[operation.type](operation, *operands) if operation.type in rules else None]
                if results[0] is None:
                    results = graph.create_op(operation.type, operands, attrs=dict(operation.node_def.attr)).outputs
            for tensor, result in zip(operation.outputs, results, strict=True):
                copies.setdefault(tensor.name, result)
        return {key: copies[tensor.name] for key, tensor in outputs.items()}

    specs = {key: tf.TensorSpec(tensor.shape, tensor.dtype, key) for key, tensor in inputs.items()}
    return tf.function(compute_outputs, autograph=False).get_concrete_function(**specs)
