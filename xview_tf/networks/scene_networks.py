"""geo_gan's scene networks, which predict `Render`'s slabs on the tile's grid or on the camera's rays."""

from collections.abc import Collection
from typing import Literal

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from xview_tf.networks.geo import AERIAL_COLOR_GAIN, repeat_pixels, space_to_depth
from xview_tf.networks.rays import Rays
from xview_tf.networks.rendering import WithPosition
from xview_tf.networks.scene_blocks import apply_convolution, normalize_pixels, project_channels
from xview_tf.networks.scene_layers import SampleAlongRays, StandardizeByTile

type SceneGrid = Literal["tile", "rays"]

SLAB_CHANNEL_COUNT = 3  # density, top and bottom
# Channel counts at capacity 1.
CONTEXT_WIDTH = 64
_WIDTHS = (24, 48, 72)
_FEATURE_COUNT = 16
_INITIAL_VARIANCE = 0.1


def predict_scene(
    inputs: dict[str, KerasTensor], rays: Rays, capacity: int, tile_backbone: keras.Model | None, grid: SceneGrid
) -> tuple[KerasTensor, KerasTensor]:
    """Return `Render`'s scene, and a vector of `capacity` × `CONTEXT_WIDTH` numbers that describes all of it.

    Args:
        tile_backbone: A frozen model from the tile to feature maps. The last two, of strides 4 and 8, are used.
        grid: On "tile", the U-Net does not see the pose, so every pose has the same scene. On "rays" it sees the
            samples of the view alone.
    """
    colors = ops.average_pool(inputs["rays"], (1, 2))
    standardized = StandardizeByTile(name="standardized_rays")(colors, inputs["tile"])
    samples = WithPosition("rows", name="with_distance")(layers.Concatenate(name="samples")([colors, standardized]))
    features = [normalize_pixels(x) for x in tile_backbone(inputs["tile"])[-2:]] if tile_backbone else []
    describe_samples = _describe_on_tile if grid == "tile" else _describe_on_rays
    x, context = describe_samples(inputs, samples, features, rays, capacity)
    scene = project_channels(x, SLAB_CHANNEL_COUNT + capacity * _FEATURE_COUNT, "scene", _INITIAL_VARIANCE)
    slabs, color_offsets, appearance = ops.split(scene, [SLAB_CHANNEL_COUNT, SLAB_CHANNEL_COUNT + 3], -1)
    # An object's color starts as its aerial color, so that height has a useful gradient from the first step.
    colors = ops.tanh(color_offsets + AERIAL_COLOR_GAIN * ops.cast(colors, color_offsets.dtype))
    return layers.Concatenate(name="slabs")([slabs, colors, ops.tanh(appearance)]), context


def get_scene_grid(layer_names: Collection[str]) -> SceneGrid:
    """Return "rays" if a network with `layer_names` predicts its scene on the rays, and otherwise "tile"."""
    return "rays" if "scene_in" in layer_names else "tile"


def _describe_on_tile(
    inputs: dict[str, KerasTensor], samples: KerasTensor, features: list[KerasTensor], rays: Rays, capacity: int
) -> tuple[KerasTensor, KerasTensor]:
    fine_width, middle_width, _ = (capacity * width for width in _WIDTHS)
    colors = ops.average_pool(inputs["tile"], 2)
    standardized = StandardizeByTile(name="standardized_tile")(colors, inputs["tile"])
    x = layers.Concatenate(name="cells")([space_to_depth(colors), space_to_depth(standardized), *features[:1]])
    fine = project_channels(x, fine_width, "cells_in", activation="silu")
    pretrained = project_channels(features[1], middle_width, "cell_features") if features else None
    x, context = _apply_unet(fine, pretrained, [ops.mean(x, (1, 2)) for x in features], None, capacity)
    x = SampleAlongRays(rays.distances, samples.shape[2], name="cell_samples")(x, inputs["columns"])
    # A sample's own color keeps the edges that are finer than a cell.
    x = project_channels(layers.Concatenate(name="with_colors")([x, samples]), fine_width, "mix", activation="silu")
    return normalize_pixels(x), context


def _describe_on_rays(
    inputs: dict[str, KerasTensor], samples: KerasTensor, features: list[KerasTensor], rays: Rays, capacity: int
) -> tuple[KerasTensor, KerasTensor]:
    fine_width, middle_width, _ = (capacity * width for width in _WIDTHS)
    wraps = inputs.get("wraps")
    fine = apply_convolution(samples, fine_width, wraps, "scene_in", activation="silu")
    if not features:
        return _apply_unet(fine, None, [], wraps, capacity)
    x = layers.Concatenate(name="tile_features")([ops.average_pool(features[0], 2), features[1]])
    distances = np.reshape(rays.distances, (-1, 2)).mean(1).tolist()
    sampler = SampleAlongRays(distances, samples.shape[2] // 2, name="tile_samples")
    pretrained = sampler(project_channels(x, middle_width, "tile_projection"), inputs["columns"])
    return _apply_unet(fine, pretrained, [ops.mean(x, (1, 2))], wraps, capacity)


def _apply_unet(
    fine: KerasTensor,
    pretrained: KerasTensor | None,
    summaries: list[KerasTensor],
    wraps: KerasTensor | None,
    capacity: int,
) -> tuple[KerasTensor, KerasTensor]:
    """Return normalized features of `fine`'s shape, and the context. `pretrained` is added at half its resolution."""
    fine_width, middle_width, coarse_width = (capacity * width for width in _WIDTHS)
    x = apply_convolution(fine, middle_width, wraps, "scene_down_1", stride=2)
    if pretrained is not None:
        x = layers.Add(name="with_tile_features")([x, pretrained])
    middle = _apply_residual_block(x, wraps, "scene_middle")
    x = apply_convolution(middle, coarse_width, wraps, "scene_down_2", stride=2)
    x = _apply_residual_block(x, wraps, "scene_coarse")
    summary = layers.Concatenate(name="summary")([ops.mean(normalize_pixels(x), (1, 2)), *summaries])
    context = layers.Dense(capacity * CONTEXT_WIDTH, "silu", name="context")(summary)
    x += layers.Dense(coarse_width, name="scene_context")(context)[:, None, None]
    x = normalize_pixels(repeat_pixels(project_channels(x, middle_width, "scene_up_2")) + middle)
    x = apply_convolution(x, middle_width, wraps, "scene_2", activation="silu")
    x = repeat_pixels(project_channels(x, fine_width, "scene_up_1")) + fine
    return normalize_pixels(apply_convolution(x, fine_width, wraps, "scene_1", activation="silu")), context


def _apply_residual_block(x: KerasTensor, wraps: KerasTensor | None, name: str) -> KerasTensor:
    hidden = apply_convolution(normalize_pixels(x), x.shape[-1], wraps, f"{name}_first", activation="silu")
    return x + apply_convolution(hidden, x.shape[-1], wraps, f"{name}_second")
