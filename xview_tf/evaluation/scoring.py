"""One pass over the pairs in batches. Images are released once scored, and feature vectors go to disk."""

import tempfile
import weakref
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

from xview_tf.data.pairs import Pair
from xview_tf.errors import InvalidInputError
from xview_tf.evaluation.candidates import REAL_ROW, Batch, Candidate, Output
from xview_tf.evaluation.evaluation_set import EvaluationSet, Sample, format_geometry
from xview_tf.evaluation.metric_networks import MetricNetworks
from xview_tf.evaluation.nearest_neighbors import MAX_QUERY_COUNT, create_thumbnail
from xview_tf.metrics.pixel import PIXEL_METRICS, SSIM_WINDOW_SIZE, fill_masked_pixels
from xview_tf.metrics.segmentation import count_class_pixels
from xview_tf.utils.disk_array import DiskBackedArray
from xview_tf.utils.parallel import READER_THREAD_COUNT
from xview_tf.utils.progress import create_progress_bar

_MAX_BATCH_SIZE = 16
_MAX_BATCH_PIXELS = 2**19  # LPIPS-VGG's embeddings take about 500 bytes a pixel

type NetworkOutputs = dict[tuple[str, str], np.ndarray]  # by network name and output name


class Scorer(ExitStack):
    """Accumulates per-pair values for `pairs`, which are in random order.

    Leaving it as a context manager removes its threads and temporary files. No value depends on the pixels where
    `mask`, resized to the image, is true.

    Attributes:
        values: Per-pair scores, by row name and GROUP.METRIC.
        vectors: Per-pair arrays, by row name, network name and output name.
        class_counts: The results of `count_class_pixels`, by row name.
        thumbnails: Those of the first pairs, by row name.
    """

    def __init__(
        self,
        evaluation_set: EvaluationSet,
        pairs: Sequence[Pair],
        networks: MetricNetworks,
        scratch_directory: Path,
        mask: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        self.evaluation_set, self.pairs, self.networks = evaluation_set, pairs, networks
        self.location_ids = [pair.location_id for pair in pairs]
        self.values: dict[str, dict[str, array]] = defaultdict(lambda: defaultdict(lambda: array("d")))
        self.vectors: dict[tuple[str, str, str], DiskBackedArray] = defaultdict(self._create_disk_array)
        self.class_counts: dict[str, DiskBackedArray] = defaultdict(self._create_disk_array)
        self.thumbnails: dict[str, list[np.ndarray]] = defaultdict(list)
        self._map = self.enter_context(ThreadPoolExecutor(READER_THREAD_COUNT)).map
        self._scratch_directory, self._mask = scratch_directory, mask
        self._negative_indices = find_negative_indices(self.location_ids)
        self._outputs_by_image_id: dict[int, NetworkOutputs] = {}
        height, width = evaluation_set.read_sample(pairs[0]).target.shape[:2]
        self._batch_size = min(_MAX_BATCH_SIZE, max(1, _MAX_BATCH_PIXELS // (height * width)))

    def read_batch(
        self, indices: Sequence[int], with_labels: bool, with_sources: bool, cache: dict[int, Sample] | None = None
    ) -> Batch:
        """Read the pairs at `indices` and their negatives. Samples in `cache` are reused, and new ones are added."""
        cache = {} if cache is None else cache
        negative_indices = [self._negative_indices[index] for index in indices]
        unread = list({*indices, *negative_indices} - cache.keys())
        samples = self._map(lambda index: self._read_sample(index, with_labels, with_sources), unread)
        cache.update(zip(unread, samples, strict=True))
        return Batch([cache[index] for index in indices], [cache[index] for index in negative_indices], self._map)

    def summarize_training_pairs(self, pairs: Sequence[Pair]) -> tuple[np.ndarray, DiskBackedArray]:
        """Return the mean of the targets of `pairs`, and their thumbnails."""
        thumbnails = self._create_disk_array()
        total = np.zeros(self.evaluation_set.read_sample(pairs[0]).target.shape)
        for indices in self._iterate_batches(len(pairs), "Reading training pairs"):
            for sample in self._map(self.evaluation_set.read_sample, (pairs[index] for index in indices)):
                thumbnails.extend([create_thumbnail(self._fill_mask(sample.target))])
                total += self.evaluation_set.resize_image(sample.target, total.shape[:2])
        return np.rint(total / len(pairs)).astype(np.uint8), thumbnails

    def score_candidates(self, candidates: Sequence[Candidate]) -> None:
        """Fill the attributes. Each real image is read, and passed through each network, once."""
        with_labels = any(candidate.has_segmentation for candidate in candidates)
        with_sources = any(candidate.kind == "model" for candidate in candidates)
        last_uses = list(range(len(self.pairs)))
        for index, negative_index in enumerate(self._negative_indices):
            last_uses[negative_index] = max(last_uses[negative_index], index)
        cache: dict[int, Sample] = {}
        for indices in self._iterate_batches(len(self.pairs), "Scoring"):
            batch = self.read_batch(indices, with_labels, with_sources, cache)
            self._run_networks([sample.target for sample in (*batch.samples, *batch.negatives)])
            self._store_vectors(REAL_ROW, [sample.target for sample in batch.samples])
            for candidate in candidates:
                self._score_batch(candidate, batch)
            cache = {index: sample for index, sample in cache.items() if last_uses[index] > indices[-1]}

    def _read_sample(self, index: int, with_labels: bool, with_source: bool) -> Sample:
        sample = self.evaluation_set.read_sample(self.pairs[index], with_labels, with_source)
        size = sample.target.shape[:2]
        min_side = max(SSIM_WINDOW_SIZE, self.networks.min_image_side)
        if min(size) < min_side:
            raise InvalidInputError(
                f"The real image {sample.pair.name} is {format_geometry(size)}, and the metrics need {min_side} pixels "
                "a side. Add --image_size=256."
            )
        return sample

    def _score_batch(self, candidate: Candidate, batch: Batch) -> None:
        outputs = candidate.generate(batch)
        images = [output.image for output in outputs]
        self._run_networks(images)
        self._store_vectors(candidate.name, images)
        for scores in self._map(self._compute_pair_scores, outputs, batch.samples):
            for key, score in scores.items():
                self.values[candidate.name][key].append(score)
        for output, sample in zip(outputs, batch.samples, strict=True):
            if output.labels is not None and sample.labels is not None:
                mask = self._resize_mask(sample.labels)
                generated, real = (x if mask is None else x[~mask] for x in (output.labels, sample.labels))
                counts = count_class_pixels(generated, real, self.evaluation_set.palette.names)
                self.class_counts[candidate.name].extend([counts])

    def _compute_pair_scores(self, output: Output, sample: Sample) -> dict[str, float]:
        mask = self._resize_mask(sample.target)
        scores = {key: metric(output.image, sample.target, mask) for key, metric in PIXEL_METRICS.items()}
        generated, real = (self._outputs_by_image_id[id(image)] for image in (output.image, sample.target))
        for metric, network in self.networks.network_names.items():
            if metric == "perceptual" or metric.startswith("lpips_"):
                key = network, "embedding"
                scores[f"features.{metric}"] = cv2.norm(generated[key], real[key], cv2.NORM_L2SQR)
        return scores

    def _run_networks(self, images: Sequence[np.ndarray]) -> None:
        """Cache the outputs for each array until it is garbage-collected: the baselines reuse their arrays."""
        cache = self._outputs_by_image_id
        new_images = {id(image): image for image in images if id(image) not in cache}
        for image_id, image in new_images.items():
            cache[image_id] = {}
            weakref.finalize(image, cache.pop, image_id)
        inputs = [self._fill_mask(image) for image in new_images.values()]
        for network, extractor in self.networks.extractors.items():
            for image_id, outputs in zip(new_images, extractor.extract(inputs, self._map), strict=True):
                cache[image_id] |= {(network, name): vector for name, vector in outputs.items()}

    def _store_vectors(self, row_name: str, images: Sequence[np.ndarray]) -> None:
        for image in images:
            if len(self.thumbnails[row_name]) < MAX_QUERY_COUNT:
                self.thumbnails[row_name].append(create_thumbnail(self._fill_mask(image)))
            for (network, name), vector in self._outputs_by_image_id[id(image)].items():
                if name != "embedding":
                    self.vectors[row_name, network, name].extend([vector])

    def _resize_mask(self, image: np.ndarray) -> np.ndarray | None:
        if self._mask is None:
            return None
        return self.evaluation_set.resize_image(self._mask, image.shape[:2], is_labels=True)

    def _fill_mask(self, image: np.ndarray) -> np.ndarray:
        return fill_masked_pixels(image, self._resize_mask(image))

    def _create_disk_array(self) -> DiskBackedArray:
        # Not in the system's temporary directory, which may be held in memory.
        return DiskBackedArray(self.enter_context(tempfile.TemporaryFile(dir=self._scratch_directory)))

    def _iterate_batches(self, pair_count: int, description: str) -> Iterator[Sequence[int]]:
        with create_progress_bar(total=pair_count, desc=description, unit="pair", leave=False) as progress_bar:
            for indices in batched(range(pair_count), self._batch_size, strict=False):
                yield indices
                progress_bar.update(len(indices))


def find_negative_indices(location_ids: Sequence[str]) -> list[int]:
    """Return, for each pair, the index of the cyclically next pair of another location, or else of the next pair."""
    pair_count = len(location_ids)
    negative_indices = [(index + 1) % pair_count for index in range(pair_count)]
    if len(set(location_ids)) > 1:
        for index in [*reversed(range(pair_count))] * 2:  # the second pass propagates across the wraparound
            successor = (index + 1) % pair_count
            is_same_location = location_ids[successor] == location_ids[index]
            negative_indices[index] = negative_indices[successor] if is_same_location else successor
    return negative_indices
