"""The flags of geo_gan."""

from typing import Literal

from xview_tf.config.options import option
from xview_tf.errors import ConfigurationError
from xview_tf.methods.conditional_gan.config import WeightedLossConfig
from xview_tf.methods.geo.config import RendererConfig
from xview_tf.methods.geo_gan.recipes import RECIPES


class GeoGanConfig(RendererConfig, WeightedLossConfig):
    """geo_gan."""

    preprocessing = "scene"

    epochs: int = 20
    learning_rate: float = 3e-3
    adversarial_weight: float = 1.3
    pixel_weight: float = 12.0
    perceptual_weight: float = option(8.0, "The weight of the distance between pretrained features.", minimum=0)
    mean_matching_weight: float = option(
        0.3, "The weight of the distance between the mean features of all generated and real images.", minimum=0
    )
    weight_decay: float = option(None, "Default: 0.3 up to 500 training pairs, and inversely less on more.", minimum=0)
    regression_steps: int = option(
        None, "The first steps, on pixel losses alone. Default: an eighth of the run, or 0 with --init_from.", minimum=0
    )
    resnet: str = option(
        "timm/resnet18.a1_in1k", "A timm ResNet: its name on the Hugging Face hub, or a directory with its files."
    )
    transformer: str = option("timm/vit_small_patch16_224.dino", "A timm vision transformer, named as --resnet is.")
    scene_grid: Literal["tile", "rays"] = option(
        None, "Where the scene is predicted. Default: that of --init_from, or tile, which is the same for every pose."
    )
    synthesis: Literal["residual", "plain"] = option(
        None, "The network that draws the image. Default: that of --init_from, or residual, which is the deeper one."
    )
    recipe: int = option(max(RECIPES), "The version of the discriminators and the other fixed training settings.")
    tile_features: bool = option(True, "Describe the tile with the first stages of --resnet, which the model stores.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recipe not in RECIPES:
            raise ConfigurationError(f"--recipe={self.recipe} is not valid: give a number from 1 to {max(RECIPES)}.")
