"""The training settings that have no flag of their own. A run records its recipe's number, and resumes with it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Never change a recipe that has been released.

    Attributes:
        color_jitter, brightness_jitter: The arguments of the tile's `ColorJitter`.
        resnet_stage_count: How many of the ResNet's stages have a discriminator.
        crops_at_edges: Every crop for the frozen networks has a corner of the image, which is otherwise seldom judged.
        transformer_factor: Scales the perceptual loss on the transformer's features.
        adversarial_loss: The function of the discriminators' logits.
        discriminator_optimizer: The one optimizer of all discriminators.
        has_pixel_discriminator: Adds a discriminator on the pixels, for the colors that pretrained features discard.
        average_decay, average_warmup_steps: Of the saved weights' moving average, as in `TrainingTask`.
    """

    color_jitter: float
    brightness_jitter: float
    resnet_stage_count: int
    crops_at_edges: bool
    transformer_factor: float
    adversarial_loss: Literal["hinge", "logistic"]
    discriminator_optimizer: Literal["adam", "muon"]
    has_pixel_discriminator: bool
    average_decay: float
    average_warmup_steps: int


RECIPES = {
    1: Recipe(
        color_jitter=0.2,
        brightness_jitter=0.0,
        resnet_stage_count=3,
        crops_at_edges=False,
        transformer_factor=1.0,
        adversarial_loss="hinge",
        discriminator_optimizer="adam",
        has_pixel_discriminator=False,
        average_decay=0.99,
        average_warmup_steps=9,
    ),
    2: Recipe(
        color_jitter=0.1,
        brightness_jitter=0.2,
        resnet_stage_count=4,
        crops_at_edges=True,
        transformer_factor=4.0,
        adversarial_loss="logistic",
        discriminator_optimizer="muon",
        has_pixel_discriminator=True,
        average_decay=0.998,
        average_warmup_steps=3,
    ),
}
