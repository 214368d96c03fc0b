"""The flags of geo."""

from xview_tf.config.options import option
from xview_tf.methods.conditional_gan.config import CustomNetworkConfig, WeightedLossConfig
from xview_tf.training.config import RunConfig

_SIDE_MULTIPLE = 16


class RendererConfig(RunConfig):
    """The flags of every method that renders the tile along the camera's rays."""

    preprocessing = "rays"
    directions = ("a2g",)
    panorama_image_size = (64, 256)

    capacity: int = option(1, "Multiplies the network's widths: 1 suits a laptop, and 4 a GPU.", minimum=1)
    mask_vehicle: bool = option(True, "Keep the capture vehicle and the black nadir out of the losses and validation.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_image_size(_SIDE_MULTIPLE)

    def list_unused_flags(self) -> dict[str, str]:
        unused = super().list_unused_flags()
        if self.geometry == "sva":
            unused["geometry"] = "sva is a homography without a camera position, and the method calibrates itself"
        return unused


class GeoConfig(RendererConfig, WeightedLossConfig, CustomNetworkConfig):
    """geo."""

    epochs: int = 6
    learning_rate: float = 3e-3
    adversarial_weight: float = 0.0
    texture: bool = option(True, "Add sharp texture, which costs some PSNR.")
    mix_town: bool = option(True, "Mix pairs of the built-in town into a data set of fewer than 50 panoramas.")
    weight_decay: float = option(None, "Default: 0.5 up to 50 training pairs, falling to 0 at 500.", minimum=0)
    perceptual_weight: float = option(
        0.0, "The weight of a loss on ResNet-18 features, which are downloaded.", minimum=0
    )

    def list_unused_flags(self) -> dict[str, str]:
        unused = super().list_unused_flags()
        if self.generator:
            unused["texture"] = "--generator replaces the layers that add it"
        return unused
