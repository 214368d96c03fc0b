"""The first blocks of one of timm's plain vision transformers, as a frozen Keras model."""

from collections.abc import Collection
from pathlib import Path

import keras
import numpy as np
from keras import KerasTensor, layers, ops
from PIL import Image

from xview_tf.config.image_size import Size
from xview_tf.networks.attention import attend
from xview_tf.networks.backbones.pretrained_layers import (
    apply_dense,
    create_frozen_model,
    normalize_images,
    open_state_dict,
)
from xview_tf.networks.backbones.weights import StateDict, load_weights

PATCH_SIZE = 16
_ARCHITECTURES = tuple(
    f"{family}_{size}_patch16_224" for family in ("vit", "deit") for size in ("tiny", "small", "base")
)
_HEAD_WIDTH = 64
_LAYER_NORM_EPSILON = 1e-6


def load_vision_transformer(name_or_directory: str | Path, size: Size, block_numbers: Collection[int]) -> keras.Model:
    """Return a differentiable model from RGB in [-1, 1] to the patch tokens after each of `block_numbers`, from 1.

    `size` has sides that are multiples of `PATCH_SIZE`. Each output has shape (batch, rows, columns, width), and each
    of its tokens has mean 0 and variance 1.
    """
    weights = load_weights(name_or_directory, _ARCHITECTURES)
    images = keras.Input((*size, 3), name="images")
    outputs = []
    with open_state_dict(weights, "timm's VisionTransformer") as arrays:
        patches = _embed_patches(normalize_images(images, weights), arrays)
        row_count, column_count = (side // PATCH_SIZE for side in size)
        token_count, width = 1 + row_count * column_count, patches.shape[-1]
        tokens = layers.ZeroPadding1D((1, 0))(ops.reshape(patches, (-1, token_count - 1, width)))
        tokens += _resize_position_embedding(arrays, row_count, column_count)[None]
        # One matrix of all the batch's tokens makes each dense layer a single matrix product.
        tokens = ops.reshape(tokens, (-1, width))
        normalized = _normalize_tokens(tokens)
        for index in range(max(block_numbers)):
            name = f"blocks.{index}"
            projections = _apply_after_norm(normalized, arrays, f"{name}.norm1", f"{name}.attn.qkv")
            tokens += apply_dense(attend(projections, token_count, _HEAD_WIDTH), arrays, f"{name}.attn.proj")
            hidden = _apply_after_norm(_normalize_tokens(tokens), arrays, f"{name}.norm2", f"{name}.mlp.fc1", "gelu")
            tokens += apply_dense(hidden, arrays, f"{name}.mlp.fc2")
            normalized = _normalize_tokens(tokens)
            if index + 1 in block_numbers:
                _, patch_tokens = ops.split(ops.reshape(normalized, (-1, token_count, width)), [1], 1)
                outputs.append(ops.reshape(patch_tokens, (-1, row_count, column_count, width)))
    return create_frozen_model(images, outputs, "vision_transformer")


def _embed_patches(images: KerasTensor, arrays: StateDict) -> KerasTensor:
    """Return one row for each patch. As a matrix product, its gradient is several times faster than a convolution's."""
    patch_length = PATCH_SIZE**2 * 3
    patches = ops.reshape(images, (-1, PATCH_SIZE, images.shape[2] // PATCH_SIZE, PATCH_SIZE * 3))
    kernel = arrays["patch_embed.proj.weight"].transpose(0, 2, 3, 1)
    arrays["patch_embed.proj.weight"] = kernel.reshape(len(kernel), patch_length)
    return apply_dense(ops.reshape(ops.swapaxes(patches, 1, 2), (-1, patch_length)), arrays, "patch_embed.proj")


def _resize_position_embedding(arrays: StateDict, row_count: int, column_count: int) -> np.ndarray:
    """Return (1 + row_count × column_count, width): the class token with its position, and the patches' positions."""
    positions = arrays.pop("pos_embed")[0].astype(np.float32)
    side = round(np.sqrt(len(positions) - 1))
    planes = [
        np.asarray(Image.fromarray(plane).resize((column_count, row_count), Image.Resampling.BICUBIC))
        for plane in np.ascontiguousarray(positions[1:].T).reshape(-1, side, side)
    ]
    class_token = arrays.pop("cls_token")[0] + positions[:1]
    return np.concatenate([class_token, np.reshape(planes, (len(planes), -1)).T])


def _normalize_tokens(tokens: KerasTensor) -> KerasTensor:
    return layers.LayerNormalization(epsilon=_LAYER_NORM_EPSILON, center=False, scale=False)(tokens)


def _apply_after_norm(
    normalized: KerasTensor, arrays: StateDict, norm_name: str, name: str, activation: str | None = None
) -> KerasTensor:
    """Apply the dense layer `name`, with the scale and shift of the preceding layer normalization folded into it."""
    kernel = arrays[f"{name}.weight"]
    arrays[f"{name}.bias"] = arrays[f"{name}.bias"] + kernel @ arrays.pop(f"{norm_name}.bias")
    arrays[f"{name}.weight"] = kernel * arrays.pop(f"{norm_name}.weight")
    return apply_dense(normalized, arrays, name, activation)
