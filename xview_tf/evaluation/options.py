"""The flags of xview_tf.evaluate."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from xview_tf.config.image_size import FULL_CROP, Crop, Size, parse_crop, parse_size
from xview_tf.config.options import declare_explicit_flags, flatten_options, list_option_fields, option, parse_choice
from xview_tf.data.config import DataConfig
from xview_tf.errors import ConfigurationError
from xview_tf.evaluation.columns import CLASSIFIER_COLUMNS, COLUMNS, STANDARD_METRIC_WEIGHTS

# Trained with cross-entropy, so its softmax is the probability that the class metrics assume. The perceptual loss
# uses other weights, so no model is optimized against it.
DEFAULT_CLASSIFIER = "timm/resnet18.tv_in1k"
SAT2DENSITY_SIZE = (128, 512)

_DEFAULT_METRICS = {
    "standard": ("fid", "kid", "lpips_alex"),
    "sat2density": ("fid", "kid", "lpips_alex", "lpips_squeeze"),
}
_SCORING_FLAGS = (
    *("classifier", "metrics", "weights", "columns", "figure_pairs", "figure_rows"),
    *("max_training_pairs", "published", "mask_vehicle"),
)


def _parse_names(text: str, choices: Collection[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(parse_choice(name, choices) for name in text.split(",")))


def _parse_metrics(text: str) -> tuple[str, ...]:
    return () if text.strip().lower() == "none" else _parse_names(text, STANDARD_METRIC_WEIGHTS)


@dataclass(frozen=True, kw_only=True)
class Options:
    model: tuple[str, ...] = option((), "[NAME=]MODEL: a run directory, .keras file or SavedModel. May be repeated.")
    generated: tuple[str, ...] = option(
        (), "[NAME=]DIR: images with the pairs' names, and any segmentations in DIR/segmentation. May be repeated."
    )
    real: Path | None = option(None, "A directory of real images, instead of a data set. Labels go in segmentation/.")
    output: Path = option(..., "The directory for the report, the scores, the table and the figure.")
    split: Literal["test", "validation", "train"] = option("test", "The pairs to score.")
    protocol: Literal["standard", "sat2density"] = option(
        "standard", "sat2density scores whole panoramas, resized bicubically to 128x512, as papers since 2023 do."
    )
    mask_vehicle: bool | None = option(
        None,
        "Leaves the capture vehicle and the black nadir out of every row's scores. Default: on for panoramas that a "
        "model's or the data's geometry declares, unless --protocol=sat2density.",
    )
    metrics: tuple[str, ...] | None = option(
        None,
        f"Some of {','.join(STANDARD_METRIC_WEIGHTS)}, or none. Default: fid,kid,lpips_alex, plus lpips_squeeze with "
        "--protocol=sat2density; none with --classifier=none.",
        parse=_parse_metrics,
    )
    weights: tuple[str, ...] = option(
        (),
        "NAME=FILE: a local file instead of a download, for inception, alexnet, squeezenet, vgg16, dinov2, or the "
        "linear layers lpips_alex, lpips_squeeze and lpips_vgg. May be repeated.",
    )
    classifier: str = option(
        DEFAULT_CLASSIFIER,
        "The network of the other feature metrics: Regmi and Borji's alexnet_places365.pth.tar, a timm ResNet's hub "
        "name or directory, or none.",
    )
    columns: tuple[str, ...] = option(
        (),
        f"The columns of table.md and table.tex, in order: some of {', '.join(COLUMNS)}. "
        "Default: --metrics, then ssim,psnr.",
        parse=partial(_parse_names, choices=COLUMNS),
    )
    figure_pairs: tuple[str, ...] = option((), "The name of a pair for the figure. May be repeated.")
    figure_rows: int = option(4, "The number of seeded pairs in the figure. 0 writes no figure.", minimum=0)
    max_pairs: int | None = option(None, "Scores a seeded sample of at most this many pairs.", minimum=1)
    max_training_pairs: int | None = option(
        None, "Samples the training pairs for the mean image and the memorization check. 0 skips both.", minimum=0
    )
    training_images: Path | None = option(None, "With --real: the training images, for those two and the leak count.")
    seed: int = option(0, "Seeds the samples, the unrelated images, the figure and the bootstrap.", minimum=0)
    published: Literal["auto", "none", "dayton", "cvusa", "sva", "cvact", "vigor"] = option(
        "auto", "The data set whose published results to show. auto uses the number of pairs, or the layout."
    )
    write_prepared: bool = option(False, "Writes the models' inputs and the real images to OUTPUT/prepared/SPLIT.")
    direction: Literal["a2g", "g2a"] | None = option(None, "Default: the models', or else a2g.")
    image_size: Size | None = option(
        None, "Scores at this size, and resizes --generated to it. Default: the models', or 256.", parse=parse_size
    )
    aerial_crop: Crop | None = option(None, "As in training. Default: the models', or no crop.", parse=parse_crop)
    ground_crop: Crop | None = option(None, "As in training. Default: the models', or no crop.", parse=parse_crop)
    dataset: DataConfig = DataConfig()  # noqa: RUF009 (it is frozen)
    explicit_flags: frozenset[str] = declare_explicit_flags()

    def __post_init__(self) -> None:
        if self.figure_pairs:
            self._reject_flags(["figure_rows"], "with --figure_pairs")
        if self.protocol == "sat2density":
            for flag, value in {"direction": "a2g", "image_size": SAT2DENSITY_SIZE, "ground_crop": FULL_CROP}.items():
                if getattr(self, flag) not in (None, value):
                    self._reject_flags([flag], "with --protocol=sat2density, which scores whole panoramas at 128x512")
            self._reject_flags(["mask_vehicle"], "with --protocol=sat2density, which scores every pixel")
        for column in self.columns:
            if column in STANDARD_METRIC_WEIGHTS and column not in self.metric_names:
                raise ConfigurationError(f"--columns has {column}, which is not computed. Add it to --metrics.")
            if column in CLASSIFIER_COLUMNS and not self.has_classifier:
                raise ConfigurationError(f"--columns has {column}, which needs a classifier. Remove --classifier=none.")

    @property
    def has_classifier(self) -> bool:
        return self.classifier.strip().lower() != "none"

    @property
    def metric_names(self) -> tuple[str, ...]:
        """`metrics`, or its default."""
        if self.metrics is not None:
            return self.metrics
        return _DEFAULT_METRICS[self.protocol] if self.has_classifier else ()

    def get_explicit_data_flags(self) -> dict[str, Any]:
        """Return the data flags that were passed, including those that equal their default."""
        return {name: value for name, value in flatten_options(self.dataset).items() if name in self.explicit_flags}

    def validate_inputs(self, has_real: bool, has_generated: bool) -> None:
        """Reject each flag that these inputs would not use. The images may come from flags or from arrays."""
        if not (self.model or has_generated or self.write_prepared):
            raise ConfigurationError(
                "There is nothing to score. Pass --model=RUN_DIR, or --real=DIR and --generated=DIR."
            )
        if not (self.model or has_generated):
            self._reject_flags(_SCORING_FLAGS, "without --model or --generated")
        if has_real:
            data_flags = {field.name for field in list_option_fields(DataConfig)} - {"place_pattern", "palette"}
            flags = ["model", "write_prepared", "aerial_crop", "ground_crop", "split", *sorted(data_flags)]
            self._reject_flags(flags, "with --real, which replaces a data set's pairs")
            if not self.training_images and self.max_training_pairs:
                self._reject_flags(["max_training_pairs"], "without --training_images")
            return
        self._reject_flags(["training_images"], "without --real")
        # A model, a data flag or a direction shows that the built-in town is intended.
        if has_generated and not (self.model or self.get_explicit_data_flags() or self.direction):
            raise ConfigurationError("--generated needs real images to compare with. Add --real=DIR or --data=PATH.")

    def _reject_flags(self, flags: Collection[str], condition: str) -> None:
        values = flatten_options(self)
        for flag in flags:
            if flag in self.explicit_flags and values[flag] is not False and values[flag] != ():
                raise ConfigurationError(f"--{flag} cannot be used {condition}. Remove --{flag}.")
