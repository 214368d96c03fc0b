"""The frozen networks that geo_gan's losses and validation compare images with."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import keras
import numpy as np
from keras import KerasTensor, ops

from xview_tf.config.image_size import Size
from xview_tf.methods.geo_gan.config import GeoGanConfig
from xview_tf.methods.geo_gan.recipes import RECIPES
from xview_tf.networks.backbones.feature_networks import load_feature_network
from xview_tf.networks.backbones.vision_transformer import PATCH_SIZE, load_vision_transformer

PERCEPTUAL_MAP_NAMES = ("resnet_1", "resnet_2", "resnet_3", "transformer_2", "transformer_4", "transformer_6")
_TRANSFORMER_BLOCKS = (2, 4, 6)
_MIN_CROP_SIDE = 64
_NORM_EPSILON = 1e-6


def compute_crop_size(image_size: Size) -> Size:
    """Return the size of the crops that the frozen networks see: one patch less than the image, unless it is small."""
    height, width = (max(side - PATCH_SIZE, min(side, _MIN_CROP_SIDE)) for side in image_size)
    return height, width


def build_feature_extractor(config: GeoGanConfig) -> keras.Model:
    """Return a frozen model from crops in [-1, 1] to feature maps by name: "resnet_N" and "transformer_N"."""
    crops = keras.Input((*compute_crop_size(config.image_size), 3), name="crops")
    _stem, *stages = load_feature_network(config.resnet, 1 + RECIPES[config.recipe].resnet_stage_count)(crops)
    blocks = load_vision_transformer(config.transformer, crops.shape[1:3], _TRANSFORMER_BLOCKS)(crops)
    features = {f"resnet_{number}": stage for number, stage in enumerate(stages, 1)}
    features |= {f"transformer_{number}": block for number, block in zip(_TRANSFORMER_BLOCKS, blocks, strict=True)}
    return keras.Model(crops, features, name="feature_extractor")


def list_deepest_maps(extractor: keras.Model) -> list[str]:
    """Return the name of the last feature map of each of `extractor`'s networks."""
    return [max(name for name in extractor.output if name.startswith(prefix)) for prefix in ("resnet", "transformer")]


def compute_cosine_distance(first: KerasTensor, second: KerasTensor) -> KerasTensor:
    """Return, for each image, the mean of 1 minus the cosine between the feature vectors at each position."""
    products = ops.sum(first * second, -1)
    squared_norms = ops.sum(ops.square(first), -1) * ops.sum(ops.square(second), -1)
    return 1 - ops.mean(products * ops.rsqrt(squared_norms + _NORM_EPSILON), (1, 2))


def extract_central_features(extractor: keras.Model, images: KerasTensor) -> dict[str, KerasTensor]:
    """Return the float32 feature maps of the central crops of `images`, which are in [-1, 1]."""
    _, height, width, _ = extractor.input.shape
    top, left = (images.shape[1] - height) // 2, (images.shape[2] - width) // 2
    features = extractor(images[:, top : top + height, left : left + width])
    return {name: ops.cast(x, "float32") for name, x in features.items()}


def compute_validation_distance(batches: Iterable[Mapping[str, KerasTensor]]) -> float:
    """Return a perceptual distance between generated and real images, averaged over the feature maps.

    It adds the cosine distance within each pair, which measures layout, to the Fréchet distance between the two sets'
    channel means and standard deviations, relative to the real ones. The second term penalizes blur and uniformity.

    Args:
        batches: Feature maps by name, with a batch's generated images followed by its real ones.
    """
    distances: dict[str, list[float]] = defaultdict(list)
    moments: dict[str, list[np.ndarray]] = defaultdict(list)
    for features in batches:
        for name, x in features.items():
            both = np.stack(np.split(np.asarray(x), 2), 1)  # (pair, generated or real, row, column, channel)
            distances[name].extend(np.asarray(compute_cosine_distance(both[:, 0], both[:, 1])))
            moments[name].extend(np.stack([both.mean((2, 3)), np.square(both).mean((2, 3))], 1))
    totals = []
    for name in distances:
        means, mean_squares = np.mean(moments[name], 0, dtype=np.float64)
        stddevs = np.sqrt(np.maximum(mean_squares - means**2, _NORM_EPSILON))
        differences = np.concatenate([means[0] - means[1], stddevs[0] - stddevs[1]])
        totals.append(np.mean(distances[name]) + np.linalg.norm(differences) / np.linalg.norm(stddevs[1]))
    return float(np.mean(totals))
