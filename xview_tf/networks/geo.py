"""The geometric network: predict a 3D scene from the tile, render it from the street, and refine it with a U-Net."""

from collections.abc import Callable, Sequence

import keras
from keras import KerasTensor, layers, ops

from xview_tf.networks.blocks import ScaleGradient
from xview_tf.networks.rays import RAY_SAMPLE_COUNT, Rays
from xview_tf.networks.rendering import Backdrop, Grain, Render, WithPosition, WrapColumns, create_scene_outputs

Upsampler = Callable[[KerasTensor, int, str], KerasTensor]

# Channel counts at capacity 1.
_SCENE_WIDTHS, _REFINEMENT_WIDTHS, _FEATURE_COUNT, _TEXTURE_WIDTH = (24, 48, 96), (32, 48, 64), 12, 24
INPUT_GAIN = 2  # brings colors and elevations to about unit variance
AERIAL_COLOR_GAIN = 1.2  # offsets the compression of the tanh that follows
_MASK_SLOPE, _MASK_OFFSET = 4, 0.6  # the foreground mask rises from 0 to 1 between opacities of 0.15 and 0.4


def build_geo_network(rays: Rays, capacity: int, segmentation: bool, texture: bool) -> keras.Model:
    """Build the network, whose inputs are those of `RaySource`. All but its last layer work at half resolution.

    Besides the images it gives those of `create_scene_outputs`. With `texture`, "smooth" is the image without texture,
    and "standing" is the mask that texture fills.
    """
    inputs = create_ray_inputs(rays)
    ground, samples, elevations, wraps = inputs["source"], inputs["rays"], inputs["elevations"], inputs.get("wraps")

    x = layers.Reshape((RAY_SAMPLE_COUNT, rays.size[1] // 2, 6), name="pair_columns")(samples * INPUT_GAIN)
    x = WithPosition("rows", name="with_distance")(x)
    x = apply_u_net(x, [capacity * filters for filters in _SCENE_WIDTHS], wraps, "lift", upsample_nearest)
    # Without this norm, early training can drive every density so low that it never recovers.
    x = layers.RMSNormalization(epsilon=1e-4, name="lift_norm")(x)
    initializer = keras.initializers.VarianceScaling(0.1)
    scene = layers.Conv2D(3 + capacity * _FEATURE_COUNT, 1, kernel_initializer=initializer, name="scene")(x)
    # An object's color starts as its aerial color, so that height has a useful gradient from the first step.
    colors = ops.tanh(scene[..., 3:6] + AERIAL_COLOR_GAIN * ops.average_pool(samples, (1, 2)))
    scene = layers.Concatenate(name="slabs")([scene[..., :3], colors, ops.tanh(scene[..., 6:])])
    rendered = Render(rays.distances, rays.station.height, name="render")(scene, elevations)
    background, background_log_scale = Backdrop(name="backdrop")(ground, elevations)
    foreground, opacity = rendered["features"][..., :3], rendered["features"][..., -1:]
    coarse = foreground + (1 - opacity) * background

    view_features = [rendered["features"], coarse, space_to_depth(ground), elevations * INPUT_GAIN]
    x = layers.Concatenate(name="view")(view_features)
    x = WithPosition("columns", name="with_direction")(x)  # for what is fixed in the view, such as the car
    x = apply_u_net(x, [capacity * filters for filters in _REFINEMENT_WIDTHS], wraps, "finish", upsample_subpixel)
    residual, base = apply_output_head(x, 4, wraps, "image"), repeat_pixels(coarse)
    # The gate passes the ground at full resolution wherever no object occludes it.
    image = base + residual[..., :3] + ops.sigmoid(2 * residual[..., 3:] - 1) * (ground - base)
    outputs = {"image": image, **create_scene_outputs(rendered, background, background_log_scale)}
    if segmentation:
        outputs["segmentation"] = apply_output_head(x, 3, wraps, "segmentation")
    if texture:
        outputs |= _add_texture(image, x, opacity, capacity * _TEXTURE_WIDTH, wraps)
    return keras.Model(inputs, outputs, name="geo")


def create_ray_inputs(rays: Rays) -> dict[str, KerasTensor]:
    """Create one `keras.Input` for each tensor of `RaySource`."""
    height, width = rays.size
    shapes = {
        "source": (height, width, 3),
        "rays": (RAY_SAMPLE_COUNT, width, 3),
        "elevations": (height // 2, width // 2, 1),
    }
    if rays.circular_padding:
        shapes["wraps"] = (1, 1, 1)
    return {name: keras.Input(shape, name=name) for name, shape in shapes.items()}


def _add_texture(
    image: KerasTensor, features: KerasTensor, opacity: KerasTensor, width: int, wraps: KerasTensor | None
) -> dict[str, KerasTensor]:
    """Add fine detail, computed from fixed noise, to the foreground. No gradient flows back into the inputs."""
    context = layers.Concatenate(name="texture_context")([features, space_to_depth(image), opacity])
    context = ScaleGradient(0.0, name="texture_apart")(context)
    x = apply_convolution(Grain(name="texture_grain")(context), width, wraps, "texture_in")
    detail = apply_output_head(x + apply_convolution(x, width, wraps, "texture_mix"), 3, wraps, "texture_out")
    # The ground already has the tile's detail, and noise would be visible in the sky.
    foreground_mask = ops.clip(_MASK_SLOPE * context[..., -1:] - _MASK_OFFSET, 0, 1)
    foreground_mask = ops.cast(repeat_pixels(foreground_mask), "float32")
    base = ScaleGradient(0.0, dtype="float32", name="texture_base")(image)
    return {"smooth": image, "standing": foreground_mask, "image": base + foreground_mask * detail}


def apply_u_net(
    x: KerasTensor, widths: Sequence[int], wraps: KerasTensor | None, name: str, upsample: Upsampler
) -> KerasTensor:
    """Apply a residual U-Net with one level for each of `widths`. See `pad_feature_map` for `wraps`."""
    skips = [apply_convolution(x, widths[0], wraps, f"{name}_in")]
    for level, filters in enumerate(widths[1:], 1):
        x = apply_convolution(skips[-1], filters, wraps, f"{name}_down_{level}", stride=2)
        skips.append(x + apply_convolution(x, filters, wraps, f"{name}_mix_{level}"))
    x = skips.pop()
    # Lighting, season and the type of district are properties of the whole image.
    global_features = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_whole")(x)
    x = x + layers.Conv2D(widths[-1], 1, name=f"{name}_context")(global_features)
    for level, skip in reversed(list(enumerate(skips))):
        x = upsample(x, widths[level], f"{name}_up_{level}") + skip
        x = apply_convolution(x, widths[level], wraps, f"{name}_{level}")
    return x


def upsample_nearest(x: KerasTensor, filters: int, name: str) -> KerasTensor:
    """Double the resolution without checkerboard patterns, which a loss on sums along rays could not remove."""
    return repeat_pixels(layers.Conv2D(filters, 1, name=name)(x))


def upsample_subpixel(x: KerasTensor, filters: int, name: str) -> KerasTensor:
    """Double the resolution with separate weights for each pixel of a 2×2 block."""
    return depth_to_space(layers.Conv2D(4 * filters, 1, name=name)(x))


def apply_convolution(
    x: KerasTensor, filters: int, wraps: KerasTensor | None, name: str, stride: int = 1
) -> KerasTensor:
    """Apply a padded 3×3 convolution and ReLU."""
    initializer = keras.initializers.VarianceScaling()
    convolution = layers.Conv2D(filters, 3, stride, activation="relu", kernel_initializer=initializer, name=name)
    return convolution(pad_feature_map(x, wraps, name))


def apply_output_head(x: KerasTensor, channels: int, wraps: KerasTensor | None, name: str) -> KerasTensor:
    """Return a float32 map with `channels` channels at twice the resolution, which is 0 at initialization."""
    convolution = layers.Conv2D(4 * channels, 3, kernel_initializer="zeros", name=name)
    return ops.cast(depth_to_space(convolution(pad_feature_map(x, wraps, name))), "float32")


def pad_feature_map(x: KerasTensor, wraps: KerasTensor | None, name: str) -> KerasTensor:
    """Pad by one pixel: columns circularly for the examples whose `wraps` is 1, and everything else with zeros."""
    if wraps is None:
        return layers.ZeroPadding2D(name=f"{name}_padding")(x)
    return WrapColumns(name=f"{name}_padding")(x, wraps)


def repeat_pixels(x: KerasTensor) -> KerasTensor:
    """Repeat each pixel as a 2×2 block."""
    return depth_to_space(ops.concatenate([x] * 4, -1))


def space_to_depth(x: KerasTensor) -> KerasTensor:
    """Move each 2×2 block of pixels into the channel axis."""
    _, height, width, channels = x.shape
    blocks = ops.transpose(ops.reshape(x, (-1, height // 2, 2, width // 2, 2 * channels)), (0, 1, 3, 2, 4))
    return ops.reshape(blocks, (-1, height // 2, width // 2, 4 * channels))


def depth_to_space(x: KerasTensor) -> KerasTensor:
    """Invert `space_to_depth`."""
    _, height, width, channels = x.shape
    blocks = ops.transpose(ops.reshape(x, (-1, height, width, 2, channels // 2)), (0, 1, 3, 2, 4))
    return ops.reshape(blocks, (-1, 2 * height, 2 * width, channels // 4))
