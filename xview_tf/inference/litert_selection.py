"""Decides when a model's graph is converted for LiteRT, which takes seconds."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence

import tensorflow as tf

from xview_tf.inference.interface import MIN_OPTIMIZED_IMAGE_COUNT
from xview_tf.inference.litert_function import ConversionError
from xview_tf.inference.litert_renderer import LiteRtRenderer

logger = logging.getLogger(__name__)


class LiteRtSelector:
    """`get_function` returns the graph that `LiteRtRenderer` takes. None, or a GPU, leaves the model in TensorFlow."""

    def __init__(self, get_function: Callable[[], tf.types.experimental.ConcreteFunction] | None) -> None:
        self._get_function = None if tf.config.get_visible_devices("GPU") else get_function
        self._renderer: LiteRtRenderer | None = None
        self._image_counts: Counter[frozenset[str]] = Counter()
        self._lock = threading.Lock()

    def select_renderer(
        self, outputs: Sequence[str], image_count: int = MIN_OPTIMIZED_IMAGE_COUNT
    ) -> LiteRtRenderer | None:
        """Count `image_count` more images of `outputs`, and return the renderer if they justify the conversion."""
        key = frozenset(outputs)
        with self._lock:
            self._image_counts[key] += image_count
            if not self._get_function or self._image_counts[key] < MIN_OPTIMIZED_IMAGE_COUNT:
                return None
            self._renderer = self._renderer or LiteRtRenderer(self._get_function())
            try:
                self._renderer.convert(outputs)
            except ConversionError as error:
                logger.info("The model runs in TensorFlow, which is slower than LiteRT: %s", error)
                self._get_function = self._renderer = None
            return self._renderer
