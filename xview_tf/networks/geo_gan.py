"""The generative network on geo's renderer: predict a 3D scene, render it, and synthesize a photo from the result."""

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from xview_tf.networks.appearance import APPEARANCE_SIZE
from xview_tf.networks.geo import INPUT_GAIN, create_ray_inputs, depth_to_space, space_to_depth
from xview_tf.networks.rays import RESIZED_TILE_SIZE, Rays
from xview_tf.networks.rendering import Backdrop, Render, WithPosition, create_scene_outputs
from xview_tf.networks.scene_blocks import apply_convolution
from xview_tf.networks.scene_layers import ProjectOntoGround, StandardizeByTile
from xview_tf.networks.scene_networks import CONTEXT_WIDTH, SLAB_CHANNEL_COUNT, SceneGrid, predict_scene
from xview_tf.networks.scene_noise import SceneNoise
from xview_tf.networks.synthesis_networks import LEVEL_COUNT, Synthesis, synthesize_features

_HORIZON_GAIN = 8  # of an input that resolves the elevations near the horizon
_HEAD_INITIAL_VARIANCE = 0.01
_NOISE_PLANE_SPACING = 0.1  # tile widths


def build_geo_gan_network(
    rays: Rays,
    capacity: int,
    segmentation: bool,
    tile_backbone: keras.Model | None,
    scene_grid: SceneGrid,
    synthesis: Synthesis,
    draws_vehicle: bool,
) -> keras.Model:
    """Build the network. Its inputs are those of `SceneSource` and "appearance", and its outputs are geo's.

    Args:
        tile_backbone, scene_grid: See `predict_scene`.
        synthesis: See `synthesize_features`.
        draws_vehicle: Tells the network each column's position, for what is fixed in the view and not in the world.
    """
    inputs = create_ray_inputs(rays) | {
        "tile": keras.Input((*RESIZED_TILE_SIZE, 3), name="tile"),
        "columns": keras.Input((1, rays.size[1], 4), name="columns"),
        "appearance": keras.Input((APPEARANCE_SIZE,), name="appearance"),
    }
    ground, elevations, wraps = inputs["source"], inputs["elevations"], inputs.get("wraps")
    scene, context = predict_scene(inputs, rays, capacity, tile_backbone, scene_grid)
    embedding = layers.Dense(capacity * CONTEXT_WIDTH, "silu", name="appearance_in")(inputs["appearance"])
    embedding = layers.Dense(capacity * CONTEXT_WIDTH, "silu", name="embedding")(embedding + context)

    rendered = Render(rays.distances, rays.station.height, name="render")(scene, elevations)
    foreground, opacity = rendered["features"][..., :3], rendered["features"][..., -1:]
    background, background_log_scale = Backdrop(name="backdrop")(ground, elevations)
    sky_color = layers.Dense(3, kernel_initializer="zeros", dtype="float32", name="sky_color")(embedding)
    background += ops.cast(elevations > 0, "float32") * sky_color[:, None, None]
    ground_projection = ProjectOntoGround(rays.distances, rays.station.height, name="ground_features")
    ground_features = (1 - opacity) * ground_projection(scene[..., SLAB_CHANNEL_COUNT:], elevations)
    standardized_ground = StandardizeByTile(name="standardized_ground")(ground, inputs["tile"])
    view = [
        rendered["features"],
        ground_features,
        foreground + (1 - opacity) * background,
        space_to_depth(ground),
        space_to_depth(standardized_ground),
        elevations * INPUT_GAIN,
        ops.tanh(elevations * _HORIZON_GAIN),
    ]
    pixel_angle = _compute_pixel_angle(rays)
    # A scene on the rays changes with the pose, so planes that are fixed on the tile would not steady its noise.
    plane_spacing = _NOISE_PLANE_SPACING if scene_grid == "tile" else None
    noise_layer = SceneNoise(
        rays.station.height, rays.distances[-1], pixel_angle, LEVEL_COUNT, plane_spacing, name="noise"
    )
    noises = noise_layer(rendered["depth"], opacity, elevations, inputs["columns"], inputs["tile"])
    x = layers.Concatenate(name="view")(view)
    if draws_vehicle:
        x = WithPosition("columns", name="with_direction")(x)
    x = synthesize_features(x, embedding, noises, capacity, wraps, synthesis)

    outputs = {
        "image": ops.tanh(_apply_head(x, wraps, "image")),
        **create_scene_outputs(rendered, background, background_log_scale),
        "ground": ops.cast(standardized_ground, "float32"),
    }
    if segmentation:
        outputs["segmentation"] = _apply_head(x, wraps, "segmentation")
    return keras.Model(inputs, outputs, name="geo_gan")


def _apply_head(x: KerasTensor, wraps: KerasTensor | None, name: str) -> KerasTensor:
    """Return three float32 channels at twice the resolution."""
    return ops.cast(
        depth_to_space(apply_convolution(x, 4 * 3, wraps, name, variance=_HEAD_INITIAL_VARIANCE)), "float32"
    )


def _compute_pixel_angle(rays: Rays) -> float:
    """Return the angle in radians between the central rays of two neighboring 2×2 blocks of the view."""
    u, v = rays.map_crop_to_view(np.array([0.5, 0.5 + 2 / rays.size[1]]), np.full(2, 0.5))
    right, down, _ = rays.geometry.compute_rays(u, v)
    return float(np.hypot(np.diff(right)[0], np.diff(down)[0]))
