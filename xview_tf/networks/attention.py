"""Multi-head self-attention, in operations that LiteRT has."""

from keras import KerasTensor, ops


def attend(projections: KerasTensor, token_count: int, head_width: int) -> KerasTensor:
    """Return one row for each token of the batch, given its concatenated query, key and value on the last axis."""
    width = projections.shape[-1] // 3
    heads = ops.reshape(projections, (-1, token_count, 3 * width // head_width, head_width))
    query, key, value = ops.split(ops.transpose(heads, (0, 2, 1, 3)), 3, 1)
    attention = ops.softmax(ops.matmul(query, ops.swapaxes(key, 2, 3)) * head_width**-0.5)
    return ops.reshape(ops.transpose(ops.matmul(attention, value), (0, 2, 1, 3)), (-1, width))
