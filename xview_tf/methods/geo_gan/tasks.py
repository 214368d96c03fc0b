"""geo_gan's two objectives: a short regression that learns the layout, and then adversarial training."""

import math

import keras
from keras import KerasTensor, ops

from xview_tf.methods.geo.inpainting import inpaint_vehicle
from xview_tf.methods.geo.losses import compute_mixture_nll
from xview_tf.methods.geo.renderer_method import mask_targets
from xview_tf.methods.geo_gan.config import GeoGanConfig
from xview_tf.methods.geo_gan.discriminator import build_discriminator_head, extract_pixel_features
from xview_tf.methods.geo_gan.features import PERCEPTUAL_MAP_NAMES, compute_cosine_distance, list_deepest_maps
from xview_tf.methods.geo_gan.mean_matching import MeanMatchingLoss
from xview_tf.methods.geo_gan.recipes import RECIPES
from xview_tf.networks.synthesis_generator import Generator
from xview_tf.training.losses import compute_binary_cross_entropy, compute_l1_loss, compute_rmse_loss
from xview_tf.training.optimizers import FusedAdam, Muon
from xview_tf.training.tasks import AdversarialTask, Tensors, TrainingTask

_APPEARANCE_DROPOUT = 0.5  # the fraction of examples that train the typical code, which is all zeros
_REGRESSION_RATE_GAIN = 1.5
_REGRESSION_MIXTURE_WEIGHT, _MIXTURE_WEIGHT = 0.1, 0.03
_SCENE_LOSS_WEIGHT = 12.0  # of the mixture likelihood and the segmentation loss
_LAYOUT_POOL_SIZE = 8
_FULL_RESOLUTION_WEIGHT = 0.1
_DISCRIMINATOR_ADAM_RATE, _DISCRIMINATOR_MUON_RATE = 1e-3, 4e-3
_HEAD_WIDTHS = {"pixels": 64, "resnet": 64, "transformer": 96}
_CONDITION_GAIN = 2
_MIN_RELATIVE_STDDEV = 0.1  # keeps a nearly constant channel from being amplified
_SHIFT_PADDING, _COLOR_STDDEV = 8, 0.05
_LEARNING_RATE_WARMUP_STEPS, _ADVERSARIAL_WARMUP_STEPS = 20, 50
_DECAY_START, _FINAL_RATE_FRACTION = 0.5, 0.1
_GENERATOR_MOMENTUM, _DISCRIMINATOR_MOMENTUM = 0.7, 0.3


class _TrapezoidSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warm-up, a constant rate, and a linear decay that ends at `step_count`."""

    def __init__(self, peak_rate: float, step_count: int) -> None:
        self.peak_rate, self.step_count = peak_rate, step_count

    def __call__(self, step: KerasTensor) -> KerasTensor:
        step = ops.cast(step, "float32")
        warmup = ops.minimum((step + 1) / _LEARNING_RATE_WARMUP_STEPS, 1.0)
        remaining = ops.clip((1 - step / self.step_count) / (1 - _DECAY_START), 0.0, 1.0)
        return self.peak_rate * warmup * (_FINAL_RATE_FRACTION + (1 - _FINAL_RATE_FRACTION) * remaining)


class RegressionTask(TrainingTask):
    """Pixel losses alone. A step costs less than half of an adversarial one, and learns roads and heights sooner."""

    def __init__(self, model: Generator, config: GeoGanConfig, step_count: int) -> None:
        schedule = _TrapezoidSchedule(_REGRESSION_RATE_GAIN * config.learning_rate, 2 * step_count)
        super().__init__(model, Muon(schedule, weight_decay=config.weight_decay or None))
        self.pixel_weight = config.pixel_weight

    def compute_outputs(self, batch: Tensors) -> Tensors:
        return super().compute_outputs(add_appearance(batch, self.model))

    def compute_losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        batch = _replace_vehicle(batch, outputs)
        losses = _compute_scene_losses(batch, outputs, _REGRESSION_MIXTURE_WEIGHT)
        return losses | {"pixels": compute_l1_loss(outputs["image"], batch["image"])}

    def get_loss_weight(self, name: str) -> float:
        return self.pixel_weight if name == "pixels" else _SCENE_LOSS_WEIGHT


class GeoGanTask(AdversarialTask):
    """One discriminator on each feature map, distances between pretrained maps and their means, and a pixel loss.

    The generated and the real image get the same crop and color change, so one pass through the frozen networks
    serves both the discriminators and the perceptual loss.
    """

    def __init__(self, model: Generator, config: GeoGanConfig, step_count: int, extractor: keras.Model) -> None:
        recipe = RECIPES[config.recipe]
        shapes = {name: x.shape for name, x in extractor.output.items()}
        if recipe.has_pixel_discriminator:
            shapes["pixels"] = extract_pixel_features(extractor.input).shape
        heads = {
            name: build_discriminator_head((height, width, channel_count + 3), _HEAD_WIDTHS[name.split("_")[0]], name)
            for name, (_, height, width, channel_count) in shapes.items()
            if config.adversarial_weight
        }
        schedule = _TrapezoidSchedule(config.learning_rate, step_count)
        optimizer = Muon(schedule, momentum=_GENERATOR_MOMENTUM, weight_decay=config.weight_decay or None)
        if recipe.discriminator_optimizer == "muon":
            head_schedule = _TrapezoidSchedule(_DISCRIMINATOR_MUON_RATE, step_count)
            head_optimizer = Muon(head_schedule, momentum=_DISCRIMINATOR_MOMENTUM)
        else:
            head_schedule = _TrapezoidSchedule(_DISCRIMINATOR_ADAM_RATE, step_count)
            head_optimizer = FusedAdam(head_schedule, beta_1=0.0, beta_2=0.99, epsilon=1e-8)
        super().__init__(
            model,
            optimizer,
            heads,
            head_optimizer,
            frozen_models=[extractor],
            average_decay=recipe.average_decay,
            average_warmup_steps=recipe.average_warmup_steps,
        )
        self.recipe = recipe
        self.extractor = extractor
        self.mean_matching_losses = {
            name: MeanMatchingLoss(shapes[name][-1], name=f"{name}_mean_matching")
            for name in list_deepest_maps(extractor)
            if config.mean_matching_weight
        }
        self.loss_weights_by_name = {
            "pixels": config.pixel_weight,
            "perceptual": config.perceptual_weight,
            "mean_matching": config.mean_matching_weight,
            "adversarial": config.adversarial_weight,
        }

    def compute_outputs(self, batch: Tensors) -> Tensors:
        """Add "generated_NAME" and "real_NAME" for each feature map, and "condition_NAME" for its discriminator."""
        outputs = super().compute_outputs(add_appearance(batch, self.model))
        generated, real = outputs["image"], batch["image"]
        if "vehicle_mask" in batch:
            generated, real = (ops.where(batch["vehicle_mask"] > 0, 0.0, images) for images in (generated, real))
        generated, real, ground = self._augment_images(generated, real, outputs["ground"], batch)
        generated_features, real_features = self._extract_features(generated), self._extract_features(real)
        for name in real_features:
            pair = _standardize_features(generated_features[name], real_features[name])
            outputs[f"generated_{name}"], outputs[f"real_{name}"] = pair
            pool_size = [math.ceil(ground.shape[axis] / pair[0].shape[axis]) for axis in (1, 2)]
            outputs[f"condition_{name}"] = _CONDITION_GAIN * ops.average_pool(ground, pool_size, padding="same")
        return outputs

    def compute_discriminator_losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        losses = {}
        for name, head in self.discriminators.items():
            both = ops.concatenate([_get_head_input(outputs, kind, name) for kind in ("generated", "real")])
            generated_logits, real_logits = ops.split(head(both), 2)
            if self.recipe.adversarial_loss == "hinge":
                terms = ops.mean(ops.relu(1 + generated_logits)), ops.mean(ops.relu(1 - real_logits))
            else:
                terms = compute_binary_cross_entropy(generated_logits, 0), compute_binary_cross_entropy(real_logits, 1)
            losses[name] = sum(terms)
        return losses

    def compute_losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        batch = _replace_vehicle(batch, outputs)
        losses = _compute_scene_losses(batch, outputs, _MIXTURE_WEIGHT)
        images = outputs["image"], batch["image"]
        layout_loss = compute_rmse_loss(*(ops.average_pool(image, _LAYOUT_POOL_SIZE) for image in images))
        losses["pixels"] = layout_loss + _FULL_RESOLUTION_WEIGHT * compute_l1_loss(*images)
        distances = [
            compute_cosine_distance(outputs[f"generated_{name}"], outputs[f"real_{name}"])
            * (self.recipe.transformer_factor if name.startswith("transformer") else 1.0)
            for name in PERCEPTUAL_MAP_NAMES
        ]
        losses["perceptual"] = ops.mean(ops.stack(distances))
        warmup = ops.minimum(ops.cast(batch["step"], "float32") / _ADVERSARIAL_WARMUP_STEPS, 1.0)
        if self.mean_matching_losses:
            losses["mean_matching"] = warmup * sum(
                loss(outputs[f"generated_{name}"], outputs[f"real_{name}"])
                for name, loss in self.mean_matching_losses.items()
            )
        if self.discriminators:
            logits = [head(_get_head_input(outputs, "generated", name)) for name, head in self.discriminators.items()]
            is_hinge = self.recipe.adversarial_loss == "hinge"
            terms = [-ops.mean(x) if is_hinge else compute_binary_cross_entropy(x, 1) for x in logits]
            losses["adversarial"] = warmup * sum(terms) / len(terms)
        return losses

    def get_loss_weight(self, name: str) -> float:
        return self.loss_weights_by_name.get(name, _SCENE_LOSS_WEIGHT)

    def _extract_features(self, crops: KerasTensor) -> Tensors:
        pixel_features = {"pixels": extract_pixel_features(crops)} if "pixels" in self.discriminators else {}
        return self.extractor(crops) | pixel_features

    def _augment_images(
        self, generated: KerasTensor, real: KerasTensor, ground: KerasTensor, batch: Tensors
    ) -> tuple[KerasTensor, KerasTensor, KerasTensor]:
        """Crop all three images at one random offset, and change the first two's colors alike."""
        batch_size, crop_size = ops.shape(real)[0], self.extractor.input.shape[1:3]
        fractions = keras.random.uniform((2,), seed=batch["seed"], dtype="float32")
        offset_counts = [
            side + 2 * _SHIFT_PADDING - crop + 1 for side, crop in zip(real.shape[1:3], crop_size, strict=True)
        ]
        top, left = ops.unstack(select_crop_offsets(fractions, offset_counts, self.recipe.crops_at_edges))
        colors = _COLOR_STDDEV * keras.random.normal((batch_size, 1, 1, 4), seed=batch["seed"], dtype="float32")
        gain, shift = 1 + colors[..., :1], colors[..., 1:] / 2

        def crop_images(images: KerasTensor) -> KerasTensor:
            padding = [_SHIFT_PADDING] * 2
            padded = ops.pad(images, [[0, 0], padding, padding, [0, 0]], "reflect")
            return ops.slice(padded, [0, top, left, 0], [batch_size, *crop_size, 3])

        return crop_images(generated) * gain + shift, crop_images(real) * gain + shift, crop_images(ground)


def select_crop_offsets(fractions: KerasTensor, offset_counts: list[int], at_edges: bool) -> KerasTensor:
    """Map `fractions` in [0, 1) to offsets below `offset_counts`; with `at_edges`, to those that keep an image edge."""
    if not at_edges:
        return ops.cast(fractions * offset_counts, "int32")
    count_per_edge = _SHIFT_PADDING + 1
    indices = ops.cast(fractions * 2 * count_per_edge, "int32")
    return ops.where(indices < count_per_edge, indices, indices - 2 * count_per_edge + offset_counts)


def add_appearance(batch: Tensors, model: Generator) -> Tensors:
    """Add the target's "appearance" code, or at random the typical one."""
    assert model.appearance_encoder
    codes = model.appearance_encoder(batch["image"])
    draws = keras.random.uniform((ops.shape(codes)[0], 1), seed=batch["seed"], dtype="float32")
    return batch | {"appearance": ops.where(draws < _APPEARANCE_DROPOUT, 0.0, codes)}


def _replace_vehicle(batch: Tensors, outputs: Tensors) -> Tensors:
    """Replace the capture vehicle in the target by the projected tile, so that the model draws the ground under it."""
    predictions = {"segmentation": outputs["segmentation"]} if "segmentation" in outputs else {}
    return mask_targets(batch, **predictions) | {"image": inpaint_vehicle(batch)}


def _compute_scene_losses(batch: Tensors, outputs: Tensors, mixture_weight: float) -> Tensors:
    """Return the mixture likelihood that keeps the heights meaningful, and any segmentation loss."""
    mixture = (outputs[name] for name in ("objects", "cover", "backdrop", "spread"))
    losses = {"layers": mixture_weight * compute_mixture_nll(ops.average_pool(batch["image"], 2), *mixture)}
    if "segmentation" in outputs:
        losses["segmentation"] = compute_l1_loss(outputs["segmentation"], batch["segmentation"])
    return losses


def _standardize_features(generated: KerasTensor, real: KerasTensor) -> tuple[KerasTensor, KerasTensor]:
    """Give each channel mean 0 and about unit variance over both batches, as float32."""
    generated, real = ops.cast(generated, "float32"), ops.cast(real, "float32")
    mean, variance = ops.moments(ops.stop_gradient(ops.concatenate([generated, real])), (0, 1, 2))
    stddev = ops.sqrt(variance + keras.config.epsilon())
    scale = 1 / (stddev + _MIN_RELATIVE_STDDEV * ops.mean(stddev))
    return (generated - mean) * scale, (real - mean) * scale


def _get_head_input(outputs: Tensors, kind: str, name: str) -> KerasTensor:
    return ops.concatenate([outputs[f"{kind}_{name}"], outputs[f"condition_{name}"]], -1)
