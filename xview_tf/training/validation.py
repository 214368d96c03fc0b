"""Scores a snapshot on a sample of one split."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from xview_tf.artifacts.model_card import IMAGE_OUTPUTS, ModelCard
from xview_tf.config.image_size import FULL_CROP
from xview_tf.data.pairs import Pair
from xview_tf.metrics.pixel import compute_psnr, compute_ssim, fill_masked_pixels
from xview_tf.networks.preprocessing import prepare_view
from xview_tf.training.input_pipeline import InputPipeline
from xview_tf.training.result import BUILT_IN_METRICS, ValidationResult
from xview_tf.training.snapshot import Snapshot
from xview_tf.utils.parallel import READER_THREAD_COUNT, map_parallel

_BATCH_SIZE = 8
_MAX_SCORED_PAIRS, _MAX_GALLERY_ROWS = 200, 8
_MAX_THUMBNAIL_SIDE = 256


class SelectionMetric(NamedTuple):
    """The validation metric that decides which model is saved."""

    name: str
    higher_is_better: bool

    def is_best(self, metrics: Mapping[str, float], history: Iterable[Mapping[str, float]]) -> bool:
        """Return whether `metrics` is strictly better than every entry of `history`. NaN is the worst value."""
        sign = 1 if self.higher_is_better else -1
        earlier = [sign * entry[self.name] for entry in history if not np.isnan(entry[self.name])]
        return sign * metrics[self.name] > max(earlier, default=-np.inf)


class RenderedPair(NamedTuple):
    """One pair, with the arrays of its `RenderedBatch`."""

    pair: Pair
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]

    def read_source_thumbnail(self, card: ModelCard) -> np.ndarray:
        """Return the whole source image, before any warp, as a uint8 square."""
        side = min(_MAX_THUMBNAIL_SIDE, max(card.image_size))
        return prepare_view(self.pair.read([card.source_view])[card.source_view], FULL_CROP, (side, side))


class RenderedBatch(NamedTuple):
    """Some pairs, and arrays by name with one row for each. Images are uint8.

    Attributes:
        inputs: The preparation's tensors, the target "image" and any target "segmentation".
        outputs: The model's `card.outputs`.
    """

    pairs: Sequence[Pair]
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]

    def iterate_pairs(self) -> Iterator[RenderedPair]:
        """Yield each pair with its rows."""
        for index, pair in enumerate(self.pairs):
            inputs = {name: array[index] for name, array in self.inputs.items()}
            outputs = {name: array[index] for name, array in self.outputs.items()}
            yield RenderedPair(pair, inputs, outputs)

    def apply_mask(self, mask: np.ndarray | None) -> RenderedBatch:
        """Return the batch with gray where `mask` is true, in the generated images and their targets alike."""
        inputs, outputs = (
            arrays | {name: fill_masked_pixels(arrays[name], mask) for name in IMAGE_OUTPUTS if name in arrays}
            for arrays in (self.inputs, self.outputs)
        )
        return RenderedBatch(self.pairs, inputs, outputs)


class ScoredSplit(NamedTuple):
    """A split's pairs.

    Attributes:
        leak_flags: For each pair, whether the model has seen its ground. Empty for the training split.
        mask: True at the pixels of every target that the losses leave out, and that no metric may therefore score.
    """

    name: str
    pipeline: InputPipeline
    leak_flags: Sequence[bool] = ()
    mask: np.ndarray | None = None


class Validator(Protocol):
    """The part of a method that validation calls. `methods.base.Method` documents it."""

    @property
    def selection_metric(self) -> SelectionMetric | None: ...

    def finalize_snapshot(self, snapshot: Snapshot, training_pipeline: InputPipeline) -> None: ...

    def compute_metrics(self, batches: Iterable[RenderedBatch]) -> dict[str, float]: ...

    def get_gallery_images(self, rendered: RenderedPair) -> dict[str, np.ndarray]: ...

    def create_animation(self, snapshot: Snapshot) -> bytes | None: ...


def compute_mean_image(pipeline: InputPipeline, card: ModelCard) -> np.ndarray:
    """Return the uint8 mean of a sample of the targets. It reads no source, which would take many times as long."""
    view = card.target_view

    def load_target(index: int) -> np.ndarray:
        return prepare_view(pipeline.pairs[index].read([view])[view], card.get_crop(view), card.image_size)

    indices = pipeline.sample_indices(_MAX_SCORED_PAIRS)
    total = sum(map_parallel(load_target, indices, READER_THREAD_COUNT, 1), np.zeros((*card.image_size, 3)))
    return np.round(total / len(indices)).astype(np.uint8)


def validate_snapshot(
    snapshot: Snapshot, split: ScoredSplit, mean_image: np.ndarray, validator: Validator
) -> ValidationResult:
    """Render up to 200 evenly spaced pairs of `split` once, and return their metrics and the first gallery rows."""
    indices = split.pipeline.sample_indices(_MAX_SCORED_PAIRS)
    pair_batches = itertools.batched((split.pipeline.pairs[index] for index in indices), _BATCH_SIZE, strict=False)
    scores: list[tuple[float, float, float]] = []
    rows: list[tuple[str, dict[str, np.ndarray]]] = []

    def render_batches() -> Iterator[RenderedBatch]:
        input_batches = split.pipeline.iterate_batches(_MAX_SCORED_PAIRS, _BATCH_SIZE)
        for pairs, inputs in zip(pair_batches, input_batches, strict=True):
            batch = RenderedBatch(pairs, inputs, snapshot.render(inputs, [pair.pose for pair in pairs]))
            for rendered in batch.iterate_pairs():
                target, image = rendered.inputs["image"], rendered.outputs["image"]
                psnr, mean_image_psnr = (compute_psnr(target, other, split.mask) for other in (image, mean_image))
                scores.append((psnr, compute_ssim(target, image, split.mask), mean_image_psnr))
                if len(rows) < _MAX_GALLERY_ROWS:
                    rows.append((rendered.pair.name, validator.get_gallery_images(rendered)))
            yield batch.apply_mask(split.mask)

    batches = render_batches()
    own_metrics = {name: float(value) for name, value in validator.compute_metrics(batches).items()}
    deque(batches, maxlen=0)  # scores the batches that the method did not read
    metrics = dict(zip(BUILT_IN_METRICS, np.mean(scores, 0).tolist(), strict=True))
    leak_count = sum(split.leak_flags[index] for index in indices) if split.leak_flags else 0
    return ValidationResult(split.name, len(scores), leak_count, metrics | own_metrics, rows)
