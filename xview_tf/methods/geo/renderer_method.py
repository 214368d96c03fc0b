"""What every method that renders the tile shares: calibration, augmentation, gallery columns and the drive preview."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np
from keras import KerasTensor, ops

from xview_tf.artifacts.model_card import ModelCard
from xview_tf.errors import ConfigurationError
from xview_tf.geometry.cameras import Geometry, Panorama, wraps_horizontally
from xview_tf.methods.base import Method, format_calibrate_command
from xview_tf.methods.geo.config import RendererConfig
from xview_tf.methods.geo.preview_animation import create_drive_animation
from xview_tf.networks.preprocessing import prepare_view
from xview_tf.training.augmentation import Augmentation, RandomFlip, RandomRoll
from xview_tf.training.snapshot import Snapshot
from xview_tf.training.tasks import Tensors
from xview_tf.training.validation import RenderedPair

logger = logging.getLogger(__name__)

_MIN_HEIGHT_RANGE = 1e-6  # keeps a flat height map from dividing by zero


class RendererMethod[ConfigT: RendererConfig](Method[ConfigT]):
    """A method whose network takes the "rays" preprocessing, and also outputs "height" and "depth"."""

    labels = "optional"

    def resolve_geometry(self, requested: ConfigT) -> Geometry:
        geometry = super().resolve_geometry(requested)
        if geometry.station is None:
            raise ConfigurationError(
                f"--method={requested.method} needs the camera's position and height, and this geometry is a "
                f"homography alone. Omit it, so that the method calibrates itself, or write one with "
                f"{format_calibrate_command(requested)}."
            )
        return geometry

    def estimate_geometry(self, requested: ConfigT) -> Geometry:
        from xview_tf.calibration.fitting import calibrate_from_pairs  # SciPy is slow to import

        logger.info("No --geometry was given, so the camera is being calibrated from the training pairs.")
        calibration = calibrate_from_pairs([*self.dataset.train, *self.dataset.validation])
        logger.info("%s", calibration.summary)
        return calibration.geometry

    def create_card(self, requested: ConfigT, geometry: Geometry | None) -> ModelCard:
        card = super().create_card(requested, geometry)
        return replace(card, outputs=(*card.outputs, "height", "depth"))

    def count_steps(self, requested: ConfigT) -> int:
        step_count = super().count_steps(requested)
        if "epochs" in requested.explicit_flags:
            return step_count
        return max(step_count, self.get_min_step_count(requested))

    def get_min_step_count(self, requested: ConfigT) -> int:
        """Return the lower bound of the default length, so that it also suits a small data set."""
        return 0

    def create_augmentations(self) -> Sequence[Augmentation]:
        """Return the transformations that are exact for a view whose columns are directions."""
        # Panoramas with their own headings face the direction of travel, and the car in them must not move.
        has_headings = any(pair.pose.heading for pair in self.dataset.train)
        if wraps_horizontally(self.card.geometry, self.card.ground_crop) and not has_headings:
            return RandomRoll(), RandomFlip()
        return (RandomFlip(),)

    @cached_property
    def target_mask(self) -> np.ndarray | None:
        """The capture vehicle and the black nadir, if the data is panoramas that show one within the crop."""
        if not (self.config.mask_vehicle and self.config.dataset.data and isinstance(self.card.geometry, Panorama)):
            return None
        from xview_tf.calibration.vehicle_mask import find_prepared_mask  # SciPy is slow to import

        mask = find_prepared_mask(
            self.dataset.train,
            lambda image: prepare_view(image, self.card.ground_crop, self.card.image_size, labels=True),
        )
        if mask is None:
            return None
        logger.info(
            "The vehicle and the nadir, %.0f%% of the view, are left out of the losses and scores.", 100 * mask.mean()
        )
        return mask

    def create_constant_tensors(self) -> dict[str, np.ndarray]:
        """Return any `target_mask` as the uint8 "vehicle_mask" that `mask_targets` and `inpaint_vehicle` read."""
        return {} if self.target_mask is None else {"vehicle_mask": self.target_mask[..., None] * np.uint8(255)}

    def get_gallery_images(self, rendered: RenderedPair) -> dict[str, np.ndarray]:
        heights = rendered.outputs["height"]
        levels = np.round(255 * heights / max(heights.max(), _MIN_HEIGHT_RANGE)).astype(np.uint8)
        images = {
            "Source": rendered.read_source_thumbnail(self.card),
            "Heights": cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB),
            "Generated": rendered.outputs["image"],
            "Real": rendered.inputs["image"],
        }
        if "segmentation" in rendered.outputs:
            images["Generated labels"] = rendered.outputs["segmentation"]
        return images

    def create_animation(self, snapshot: Snapshot) -> bytes | None:
        return create_drive_animation(snapshot, self.dataset)


def mask_targets(batch: Tensors, **predictions: KerasTensor) -> Tensors:
    """Return `batch` with each named target replaced by its prediction, as a constant, where "vehicle_mask" is set.

    The real pixels there then affect no loss, and a discriminator sees the same pixels in both of its inputs.
    """
    if "vehicle_mask" not in batch:
        return batch
    is_masked = batch["vehicle_mask"] > 0
    return batch | {name: ops.where(is_masked, ops.stop_gradient(x), batch[name]) for name, x in predictions.items()}
