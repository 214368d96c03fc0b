"""The stride-2 convolution and its transpose as matrix products over patches, which a CPU runs near its peak rate.

A patch is the square of the high-resolution map that lies under a `tile`×`tile` block of the low-resolution one.
A `tile` of 1 is the usual im2col. A larger one is Winograd's algorithm: each of the four phases (even or odd row and
column) is convolved with a 2×2 kernel at stride 1, and a 4×4 block then takes 25 multiplications instead of 64.

Winograd's algorithm processes one unused patch more than there are. Otherwise the rows of its transforms' matrices are
a large power of two apart and compete for the same cache sets, which more than doubles those products' time.
"""

import numpy as np
from keras import KerasTensor, ops

from xview_tf.networks.cpu_kernels.winograd import compute_2d_transforms


def downsample(images: KerasTensor, kernel: KerasTensor, tile: int) -> KerasTensor:
    """Convolve at stride 2, for `tile` above 1. At 1, a library's own convolution is as fast."""
    _, height, width, channels = images.shape
    filters = kernel.shape[-1]
    padded = ops.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]])
    indices = _compute_patch_indices(height, width, tile, ops.shape(images)[0])
    x = ops.take(ops.reshape(padded, (-1, 2 * channels)), indices, axis=0)
    input_transform, _, output_transform = compute_2d_transforms(tile, 2)
    point_count = len(input_transform)
    x = ops.matmul(input_transform, ops.reshape(x, (point_count, -1)))
    x = ops.matmul(ops.reshape(x, (point_count, -1, 4 * channels)), _transform_kernel(kernel, tile, transposed=False))
    x = ops.matmul(output_transform, ops.reshape(x, (point_count, -1)))
    x = ops.slice(x, (0, 0), (tile**2, ops.shape(x)[1] - filters))
    x = ops.transpose(ops.reshape(x, (tile, tile, -1, width // 2 // tile, filters)), (2, 0, 3, 1, 4))
    return ops.reshape(x, (-1, height // 2, width // 2, filters))


def upsample(images: KerasTensor, kernel: KerasTensor, tile: int) -> KerasTensor:
    """Apply the transposed convolution: the steps of `downsample`, each transposed, in reverse order."""
    _, height, width, channels = images.shape
    filters, batch_size = kernel.shape[2], ops.shape(images)[0]
    if tile == 1:
        x = compute_tap_products(images, kernel)
    else:
        input_transform, _, output_transform = compute_2d_transforms(tile, 2)
        point_count = len(input_transform)
        x = ops.transpose(ops.reshape(images, (-1, tile, width // tile, tile, channels)), (1, 3, 0, 2, 4))
        x = ops.matmul(output_transform.T, ops.pad(ops.reshape(x, (tile**2, -1)), [[0, 0], [0, channels]]))
        x = ops.matmul(ops.reshape(x, (point_count, -1, channels)), _transform_kernel(kernel, tile, transposed=True))
        x = ops.matmul(input_transform.T, ops.reshape(x, (point_count, -1)))
    indices = _compute_patch_indices(2 * height, 2 * width, tile, batch_size)
    x = ops.segment_sum(ops.reshape(x, (-1, 2 * filters)), indices, batch_size * (2 * height + 2) * (width + 1))
    # The gradient of `ops.slice` is many times faster than that of indexing.
    padded = ops.reshape(x, (-1, 2 * height + 2, 2 * width + 2, filters))
    cropped = ops.slice(padded, (0, 1, 1, 0), (batch_size, 2 * height, 2 * width, filters))
    return ops.reshape(cropped, (-1, 2 * height, 2 * width, filters))


def compute_tap_products(images: KerasTensor, kernel: KerasTensor) -> KerasTensor:
    """Return each pixel's product with each tap of a transposed kernel, as (pixel, tap × filter)."""
    # TensorFlow takes ten times as long if the large kernel is the factor to be transposed.
    channels = images.shape[-1]
    pixels = ops.transpose(ops.reshape(images, (-1, channels)))
    return ops.transpose(ops.matmul(ops.reshape(kernel, (-1, channels)), pixels))


def _transform_kernel(kernel: KerasTensor, tile: int, transposed: bool) -> KerasTensor:
    """Return, for each interpolation point, the matrix from the four phases' channels to the filters, or back."""
    kernel_transform, channels = compute_2d_transforms(tile, 2)[1], kernel.shape[-1]
    order = (0, 2, 4, 1, 3) if transposed else (0, 2, 1, 3, 4)
    by_phase = ops.transpose(ops.reshape(kernel, (2, 2, 2, -1, channels)), order)
    transformed = ops.matmul(kernel_transform, ops.reshape(by_phase, (4, -1)))
    return ops.reshape(
        transformed, (len(kernel_transform), channels, -1) if transposed else (len(kernel_transform), -1, channels)
    )


def _compute_patch_indices(height: int, width: int, tile: int, batch_size: KerasTensor) -> KerasTensor:
    """Return every patch's indices into a padded batch, in pixel pairs, since each gathered row has a fixed cost."""
    rows = np.arange(0, height, 2 * tile)[:, None] + np.arange(2 * tile + 2)
    columns = np.arange(0, width // 2, tile)[:, None] + np.arange(tile + 1)
    indices = (rows[:, None, :, None] * (width // 2 + 1) + columns[None, :, None, :]).astype("int32")
    if tile == 1:
        indices = indices.reshape(1, 1, -1)
    else:  # the interpolation points come before the batch, and the phases last
        indices = indices.reshape(-1, tile + 1, 2, tile + 1).transpose(1, 3, 0, 2).reshape((tile + 1) ** 2, 1, -1)
    image_offsets = ops.arange(batch_size, dtype="int32")[:, None] * ((height + 2) * (width // 2 + 1))
    indices = ops.add(indices, image_offsets)
    if tile > 1:  # The unused patch has two pixel pairs for each interpolation point.
        indices = ops.pad(ops.reshape(indices, ((tile + 1) ** 2, -1)), [[0, 0], [0, 2]])
    return ops.reshape(indices, (-1,))
