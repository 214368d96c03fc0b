"""Merges the `render_batch` calls of concurrent requests into shared batches."""

import itertools
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from xview_tf.artifacts.model_card import IMAGE_OUTPUTS
from xview_tf.geometry.cameras import DEFAULT_POSE, Pose
from xview_tf.inference.interface import Model, Outputs, PreparedInput

_WARMUP_IMAGE_SHAPE = (16, 16, 3)


@dataclass(eq=False)
class _Task:
    prepared: Sequence[PreparedInput]
    outputs: tuple[str, ...]
    future: Future[Outputs] = field(default_factory=Future)


class BatchingModel(Model):
    """Wraps `model`, and renders on one thread. A batch is whatever is waiting, so a lone request is never delayed."""

    def __init__(self, model: Model) -> None:
        self._model, self.card, self.batch_size = model, model.card, model.batch_size
        # Each distinct set of outputs is a graph of its own, so a request is given the first set that covers it.
        image_outputs = tuple(name for name in self.card.outputs if name in IMAGE_OUTPUTS)
        height_outputs = tuple(name for name in self.card.outputs if name == "height")
        self._output_sets = list(dict.fromkeys(filter(None, [image_outputs, height_outputs, self.card.outputs])))
        self._pending: list[_Task] = []
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(1)

    def warm_up(self) -> None:
        """Trace and run every graph, so that no request waits for that."""
        prepared = self.prepare_image(np.zeros(_WARMUP_IMAGE_SHAPE, np.uint8))
        for outputs in self._output_sets:
            self._model.optimize(outputs)
            self.render_batch([prepared], outputs)

    def prepare_image(
        self, image: np.ndarray, pose: Pose = DEFAULT_POSE, appearance: np.ndarray | None = None
    ) -> PreparedInput:
        return self._model.prepare_image(image, pose, appearance)

    def sample_appearance(self, seed: int) -> np.ndarray:
        return self._model.sample_appearance(seed)

    def encode_appearance(self, photo: np.ndarray) -> np.ndarray:
        return self._model.encode_appearance(photo)

    def render_batch(self, prepared: Sequence[PreparedInput], outputs: Sequence[str] | None = None) -> Outputs:
        outputs = outputs or self.card.outputs
        output_set = next(names for names in self._output_sets if set(names).issuperset(outputs))
        tasks = [_Task(chunk, output_set) for chunk in itertools.batched(prepared, self.batch_size, strict=False)]
        with self._lock:
            self._pending += tasks
        for _ in tasks:
            self._executor.submit(lambda: self._render_tasks(self._take_tasks()))
        results = [task.future.result() for task in tasks]
        return {name: np.concatenate([result[name] for result in results]) for name in outputs}

    def _take_tasks(self) -> list[_Task]:
        """Remove and return the oldest task, and the later ones with the same outputs that fit in its batch."""
        tasks: list[_Task] = []
        free_count = self.batch_size
        with self._lock:
            for task in self._pending:
                if task.outputs == self._pending[0].outputs and len(task.prepared) <= free_count:
                    tasks.append(task)
                    free_count -= len(task.prepared)
            self._pending = [task for task in self._pending if task not in tasks]
        return tasks

    def _render_tasks(self, tasks: Sequence[_Task]) -> None:
        if not tasks:  # An earlier batch included this call's task.
            return
        try:
            outputs = self._model.render_batch([item for task in tasks for item in task.prepared], tasks[0].outputs)
        except Exception as error:
            if len(tasks) == 1:
                tasks[0].future.set_exception(error)
                return
            for task in tasks:  # One at a time, so that only the request at fault fails.
                self._render_tasks([task])
            return
        start = 0
        for task in tasks:
            end = start + len(task.prepared)
            task.future.set_result({name: batch[start:end] for name, batch in outputs.items()})
            start = end
