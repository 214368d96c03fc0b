"""The tf.data input pipeline: read, prepare, cache, augment and batch.

Preparation, with its homography, and augmentation are TensorFlow operations inside `Dataset.map`. File access is a
`tf.numpy_function`, because `tf.io` decodes no TIFF and ignores EXIF rotation.
"""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from xview_tf.data.jpeg import Resampling
from xview_tf.data.pairs import Pair
from xview_tf.geometry.cameras import POSE_LENGTH
from xview_tf.networks.preprocessing import ANY_IMAGE, Preparation, Tensors, trace_crop_and_resize
from xview_tf.training.augmentation import Augmentation
from xview_tf.training.cache import PreparedCache
from xview_tf.utils.parallel import READER_THREAD_COUNT, map_parallel

Example = dict[str, np.ndarray]

_PREFETCHED_BATCH_COUNT = 2


class InputPipeline:
    """Gives examples with `preparation`'s tensors, the target "image" and, if the model has one, its "segmentation"."""

    def __init__(
        self, pairs: Sequence[Pair], preparation: Preparation, cache_directory: Path, max_cache_bytes: float
    ) -> None:
        self.pairs, self._preparation, self._card = pairs, preparation, preparation.card
        self._target_views = {"image": self._card.target_view}
        if "segmentation" in self._card.outputs:
            self._target_views["segmentation"] = f"{self._card.target_view}_labels"
        self._views = [self._card.source_view, *self._target_views.values()]
        resized_views = [self._card.target_view]
        if self._card.preprocessing == "resized":  # A warp magnifies the ground near the camera.
            resized_views.append(self._card.source_view)
        self._resamplings = {
            view: Resampling(self._card.get_crop(view), self._card.image_size) for view in resized_views
        }
        target_spec = tf.TensorSpec((*self._card.image_size, 3), tf.uint8)
        self._signature = preparation.get_output_signature() | dict.fromkeys(self._target_views, target_spec)
        fields = [(name, spec.dtype.name, tuple(spec.shape)) for name, spec in self._signature.items()]
        self._cache = PreparedCache(cache_directory, np.dtype(fields), max_cache_bytes)
        self._reader_error: Exception | None = None

    def create_training_dataset(
        self,
        first_step: int,
        batch_size: int,
        seed: int,
        augmentations: Sequence[Augmentation] = (),
        input_context: tf.distribute.InputContext | None = None,
        epoch_indices: Sequence[int] | None = None,
        constant_tensors: Mapping[str, np.ndarray] | None = None,
    ) -> tf.data.Dataset:
        """Return an infinite dataset of full batches. Each example depends on `seed` and its position alone.

        Args:
            first_step: The step of the first batch.
            batch_size: The global batch size.
            seed: Determines each epoch's order and the augmentations' parameters.
            augmentations: Applied to each example, in order.
            input_context: Selects this worker's shard, in batches of one replica's size.
            epoch_indices: The pairs of one epoch, with repetitions. The default is each pair once.
            constant_tensors: Added to every example before the augmentations, and not cached.
        """
        indices = np.arange(len(self.pairs)) if epoch_indices is None else np.array(epoch_indices)
        context = input_context or tf.distribute.InputContext()
        shard_size = batch_size // context.num_input_pipelines
        replica_batch_size = context.get_per_replica_batch_size(batch_size)

        constants = constant_tensors or {}
        output_signature = self._signature | {name: tf.TensorSpec(x.shape, x.dtype) for name, x in constants.items()}

        @lru_cache(maxsize=2)
        def shuffle_indices(epoch: int) -> np.ndarray:
            return np.random.default_rng([seed, epoch]).permutation(indices)

        def read_position(position: int) -> list[Any]:
            """Return [pair index, is_cached, *cached tensors or zeros, *each augmentation's parameters]."""
            epoch, rank = divmod(position, len(indices))
            index = shuffle_indices(epoch)[rank]
            cached = self._read_cache(index)
            fields = cached or [np.zeros(spec.shape, spec.dtype.name) for spec in self._signature.values()]
            random = np.random.default_rng([seed, epoch, rank + 1])
            draws = (augmentation.sample_parameters(random, self._card.image_size) for augmentation in augmentations)
            return [np.int64(index), cached is not None, *fields, *(np.array(draw, np.float32) for draw in draws)]

        def read_batch(batch_number: int) -> list[np.ndarray]:
            step, offset = divmod(batch_number * replica_batch_size, shard_size)
            start = (first_step + step) * batch_size + context.input_pipeline_id * shard_size + offset
            rows = map(read_position, range(start, start + replica_batch_size))
            return [np.array(column) for column in zip(*rows, strict=True)]

        def complete_example(row: list[tf.Tensor]) -> Tensors:
            index, is_cached, *others = row
            cached, parameters = others[: len(self._signature)], others[len(self._signature) :]
            fields = tf.cond(is_cached, lambda: cached, lambda: self._decode_and_prepare(index))
            example = dict(zip(self._signature, fields, strict=True))
            example |= {name: tf.constant(array) for name, array in constants.items()}
            for augmentation, vector in zip(augmentations, parameters, strict=True):
                example = augmentation.apply(example, vector)
            return example

        @tf.autograph.experimental.do_not_convert
        def load_batch(batch_number: tf.Tensor) -> Tensors:
            specs = [tf.TensorSpec((), tf.int64), tf.TensorSpec((), tf.bool), *self._signature.values()]
            specs += [tf.TensorSpec([None])] * len(augmentations)
            batch_specs = [tf.TensorSpec((replica_batch_size, *spec.shape), spec.dtype) for spec in specs]
            columns = self._call_reader(read_batch, batch_number, batch_specs)
            return tf.map_fn(complete_example, columns, fn_output_signature=output_signature)

        options = tf.data.Options()
        # Decoding must not occupy the threads of the training step.
        options.threading.private_threadpool_size = READER_THREAD_COUNT
        options.threading.max_intra_op_parallelism = 1
        options.autotune.enabled = False
        # Each element is a whole batch, because tf.data's overhead per element exceeds the cost of a cached pair.
        batches = tf.data.Dataset.counter().map(load_batch, num_parallel_calls=READER_THREAD_COUNT, deterministic=True)
        return batches.prefetch(_PREFETCHED_BATCH_COUNT).with_options(options)

    def iterate_batches(self, max_pair_count: int, batch_size: int) -> Iterator[Example]:
        """Yield the pairs of `sample_indices` in order, without augmentation. The last batch may be smaller.

        These short passes run eagerly, because each new tf.data iterator would optimize the preparation's graph again.
        """
        examples = map_parallel(self.load_example, self.sample_indices(max_pair_count), READER_THREAD_COUNT, batch_size)
        return map(collate_examples, itertools.batched(examples, batch_size, strict=False))

    def sample_indices(self, max_pair_count: int) -> list[int]:
        """Return up to `max_pair_count` evenly spaced indices into `pairs`."""
        count = min(max_pair_count, len(self.pairs))
        return np.linspace(0, len(self.pairs), count, endpoint=False, dtype=int).tolist()

    def load_example(self, index: int) -> Example:
        """Return the example of `pairs[index]`, without augmentation."""
        fields = self._read_cache(index)
        if fields is None:
            with tf.device("CPU"):
                tensors = self._prepare_and_cache(*map(tf.constant, self._decode_pair(index)))
            fields = [tensor.numpy() for tensor in tensors]
        return dict(zip(self._signature, fields, strict=True))

    def reraise_reader_errors(self, batches: Iterable[Any]) -> Generator[Any]:
        """Yield from `batches`, raising a reader's own exception, which names the file, instead of TensorFlow's."""
        try:
            yield from batches
        except tf.errors.OpError:
            error, self._reader_error = self._reader_error, None
            if error:
                raise error from None
            raise

    def close(self) -> None:
        self._cache.close()

    def _read_cache(self, index: int) -> list[np.ndarray] | None:
        return self._cache.read_record(index, hash(self.pairs[index].compute_fingerprint()))

    def _decode_pair(self, index: int) -> list[np.ndarray]:
        """Return [cache key, pose, source view, *target views] of `pairs[index]`, uncropped."""
        pair = self.pairs[index]
        cache_key = np.array([index, hash(pair.compute_fingerprint())], np.int64)
        views = pair.read_reduced(self._views, self._resamplings)
        return [cache_key, np.array(pair.pose, np.float32), *(views[view] for view in self._views)]

    def _decode_and_prepare(self, index: tf.Tensor) -> list[tf.Tensor]:
        specs = [tf.TensorSpec([2], tf.int64), tf.TensorSpec([POSE_LENGTH]), *[ANY_IMAGE] * len(self._views)]
        return self._prepare_and_cache(*self._call_reader(self._decode_pair, index, specs))

    def _prepare_and_cache(
        self, cache_key: tf.Tensor, pose: tf.Tensor, source: tf.Tensor, *targets: tf.Tensor
    ) -> list[tf.Tensor]:
        """Return the example's tensors in the signature's order, and write them to the cache."""
        example = self._preparation.graph(source, pose)
        for (name, view), target in zip(self._target_views.items(), targets, strict=True):
            resize = trace_crop_and_resize(self._card.get_crop(view), self._card.image_size, name == "segmentation")
            example[name] = resize(target)
        tensors = [tf.ensure_shape(example[name], spec.shape) for name, spec in self._signature.items()]

        def write_record(key: np.ndarray, *fields: np.ndarray) -> None:
            index, fingerprint = key.tolist()
            self._cache.write_record(index, fingerprint, fields)

        tf.numpy_function(write_record, [cache_key, *tensors], [])
        return tensors

    def _call_reader(
        self, reader: Callable[[Any], list[np.ndarray]], argument: tf.Tensor, specs: Sequence[tf.TensorSpec]
    ) -> list[tf.Tensor]:
        """Call `reader` on an integer scalar from a graph, keeping its exception for `reraise_reader_errors`."""

        def run_reader(value: np.ndarray) -> list[np.ndarray]:
            try:
                return reader(int(value))
            except Exception as error:  # TensorFlow keeps only its text
                self._reader_error = self._reader_error or error
                raise

        tensors = tf.numpy_function(run_reader, [argument], [spec.dtype for spec in specs])
        return [tf.ensure_shape(tensor, spec.shape) for tensor, spec in zip(tensors, specs, strict=True)]


def collate_examples(examples: Iterable[Example]) -> Example:
    """Stack each array of `examples` along a new batch axis."""
    first, *others = examples
    return {name: np.stack([first[name], *(other[name] for other in others)]) for name in first}
