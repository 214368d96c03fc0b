"""Reads, renders and writes concurrently, with a bounded amount of work in flight."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xview_tf.errors import InvalidInputError
from xview_tf.inference.interface import MIN_OPTIMIZED_IMAGE_COUNT, Model, Outputs, PreparedInput
from xview_tf.prediction.encoding import encode_output
from xview_tf.prediction.output_directory import OutputDirectory, OutputFile, get_output_name
from xview_tf.prediction.render_jobs import RenderJob
from xview_tf.utils.parallel import READER_THREAD_COUNT, map_parallel
from xview_tf.utils.progress import create_progress_bar

if TYPE_CHECKING:
    from xview_tf.prediction.viewpoints import Viewpoint

logger = logging.getLogger(__name__)

_PREFETCHED_BATCH_COUNT = 2


class JobResults(NamedTuple):
    """The outcome of each job, by its name."""

    viewpoints: dict[str, Viewpoint]
    failures: dict[str, InvalidInputError]


def render_jobs(
    model: Model, jobs: Sequence[RenderJob], appearance: np.ndarray | None, directory: OutputDirectory
) -> JobResults:
    """Render and write every job. One whose input is invalid is logged and recorded, and stops no other."""
    results = JobResults({}, {})
    if len(jobs) >= MIN_OPTIMIZED_IMAGE_COUNT:
        model.optimize()

    def prepare_job(job: RenderJob) -> tuple[RenderJob, PreparedInput] | None:
        try:
            source, pose, viewpoint = job.load_input()
            if isinstance(source, Path):
                return job, model.prepare_file(source, pose, appearance)
            if viewpoint:
                results.viewpoints[job.name] = viewpoint
            return job, model.prepare_image(source, pose, appearance)
        except InvalidInputError as error:
            if len(jobs) > 1:
                logger.warning("No result for %s: %s", job.name, error)
            error.__cause__ = error.__context__ = None  # Their tracebacks hold the file's content.
            results.failures[job.name] = error.with_traceback(None)
            return None

    def render_batch(
        batch: Sequence[tuple[RenderJob, PreparedInput]],
    ) -> list[tuple[RenderJob, PreparedInput, Outputs]]:
        outputs = model.render_batch([prepared for _, prepared in batch])
        return [(*item, {name: outputs[name][index] for name in outputs}) for index, item in enumerate(batch)]

    def write_outputs(rendered: tuple[RenderJob, PreparedInput, Outputs]) -> None:
        job, prepared, outputs = rendered
        for name, values in outputs.items():
            content = encode_output(name, values, model.card, prepared.pose, results.viewpoints.get(job.name))
            directory.write_file(OutputFile(get_output_name(job.name, name), job.source_name), content)

    buffer_size = _PREFETCHED_BATCH_COUNT * model.batch_size
    prepared_jobs = filter(None, map_parallel(prepare_job, jobs, READER_THREAD_COUNT, buffer_size))
    batches = itertools.batched(prepared_jobs, model.batch_size, strict=False)
    rendered_jobs = itertools.chain.from_iterable(map_parallel(render_batch, batches, model.concurrency, 1))
    written_jobs = map_parallel(write_outputs, rendered_jobs, READER_THREAD_COUNT, buffer_size)
    with create_progress_bar(total=len(jobs), unit="image", leave=False) as progress_bar:
        for _ in written_jobs:
            progress_bar.update()
    return results
