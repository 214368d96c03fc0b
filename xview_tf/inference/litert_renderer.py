"""Renders a batch in LiteRT, one image on each core, and does the work that depends on the tile alone only once."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from xview_tf.inference.graph_rewriting import find_boundary
from xview_tf.inference.interface import Outputs, PreparedInput
from xview_tf.inference.litert_function import LiteRtFunction
from xview_tf.utils.parallel import READER_THREAD_COUNT

Arrays = Mapping[str, np.ndarray]

_TILE_INPUT = "tile"  # the one prepared tensor that does not depend on the pose
_CACHED_TILE_COUNT = 4
_MAX_WORKER_COUNT = 8  # Each has its own copy of the weights.


class LiteRtRenderer:
    """Runs `function`, which is a result of `trace_render_function` for a batch of one."""

    def __init__(self, function: tf.types.experimental.ConcreteFunction) -> None:
        self._function = function
        (sources, _, _), _ = function.structured_input_signature
        # The inputs that follow these are the captured variables.
        self._inputs = dict(zip([*sorted(sources), "poses", "appearances"], function.inputs, strict=False))
        self._outputs = dict(zip(sorted(function.structured_outputs), function.outputs, strict=True))
        self._tile_features = {}
        if _TILE_INPUT in self._inputs:
            others = [tensor for name, tensor in self._inputs.items() if name != _TILE_INPUT]
            boundary = find_boundary(list(self._outputs.values()), self._inputs[_TILE_INPUT], others)
            self._tile_features = {f"tile_feature_{index}": tensor for index, tensor in enumerate(boundary)}
        self._tile_function: LiteRtFunction | None = None
        self._view_functions: dict[frozenset[str], LiteRtFunction] = {}
        self._feature_cache: dict[bytes, Arrays] = {}  # by the tile's pixels, oldest first; replaced, never modified
        self._worker_count = min(READER_THREAD_COUNT, _MAX_WORKER_COUNT)
        self._executor = ThreadPoolExecutor(self._worker_count)

    def convert(self, outputs: Sequence[str]) -> None:
        """Convert the graph of `outputs`, unless that is done. Not thread-safe. Raises `ConversionError`."""
        if self._tile_features and not self._tile_function:
            self._tile_function = LiteRtFunction(self._function, self._inputs, self._tile_features)
        if frozenset(outputs) not in self._view_functions:
            self._view_functions[frozenset(outputs)] = LiteRtFunction(
                self._function, self._inputs | self._tile_features, {name: self._outputs[name] for name in outputs}
            )

    def render_batch(
        self, prepared: Sequence[PreparedInput], appearances: np.ndarray, outputs: Sequence[str]
    ) -> Outputs:
        """Return a batch for each of the converted `outputs`. Each source holds the preprocessing's arrays by name."""
        view_function = self._view_functions[frozenset(outputs)]
        examples = (
            item.source | {"poses": np.array(item.pose, np.float32), "appearances": appearance}
            for item, appearance in zip(prepared, appearances, strict=True)
        )
        inputs = [{name: array[None] for name, array in example.items()} for example in examples]
        inputs = [{**item, **features} for item, features in zip(inputs, self._encode_tiles(inputs), strict=True)]
        results = self._map_function(view_function, inputs)
        return {name: np.concatenate([result[name] for result in results]) for name in outputs}

    def _encode_tiles(self, inputs: Sequence[Arrays]) -> list[Arrays]:
        """Return the features of each input's tile, and keep those of the last few tiles."""
        if not self._tile_function:
            return [{}] * len(inputs)
        keys = [item[_TILE_INPUT].tobytes() for item in inputs]
        features = self._feature_cache.copy()
        missing = {key: item for key, item in zip(keys, inputs, strict=True) if key not in features}
        features |= zip(missing, self._map_function(self._tile_function, list(missing.values())), strict=True)
        self._feature_cache = dict(list(features.items())[-_CACHED_TILE_COUNT:])
        return [features[key] for key in keys]

    def _map_function(self, function: LiteRtFunction, inputs: Sequence[Arrays]) -> list[Outputs]:
        """Return `function` of each of `inputs`. Separate images use the cores better than threads that share one."""
        if len(inputs) == 1:
            return [function(inputs[0], self._worker_count)]
        thread_count = READER_THREAD_COUNT // self._worker_count
        return list(self._executor.map(lambda item: function(item, thread_count), inputs))
