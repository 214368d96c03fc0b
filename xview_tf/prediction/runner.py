"""One `predict` command, from its options to its files. Everything that can be validated is, before any rendering."""

import itertools
import logging
import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from xview_tf.artifacts.model_card import ModelCard
from xview_tf.data.images import read_image, read_image_size
from xview_tf.errors import ConfigurationError, InvalidInputError
from xview_tf.geometry.animation import MAX_FRAME_COUNT, encode_animation, resize_frame
from xview_tf.inference.interface import Model
from xview_tf.inference.loading import find_model
from xview_tf.prediction.index import encode_index, get_index_name
from xview_tf.prediction.options import Options
from xview_tf.prediction.output_directory import OutputDirectory, OutputFile, append_suffix, compute_id, get_output_name
from xview_tf.prediction.render_jobs import RenderJob, RenderPlan, plan_image_jobs, plan_orthophoto_jobs
from xview_tf.prediction.result import PredictionResult
from xview_tf.prediction.sources import (
    TABLE_SUFFIXES,
    SourceFile,
    list_source_files,
    read_pixels,
    read_source_table,
    set_tile_metres,
    validate_raster_options,
)
from xview_tf.prediction.stream import JobResults, render_jobs
from xview_tf.utils.digests import compute_sha256
from xview_tf.utils.output_ledger import OutputLedger

logger = logging.getLogger(__name__)

_INDEX_SOURCE_NAME = ""  # No job has this source name.


def run_prediction(options: Options, open_model: Callable[[], Model]) -> PredictionResult:
    """Render what `options` describe. `open_model` takes seconds, so it is called after the inputs are checked.

    Raises:
        InvalidInputError: Also after rendering, if some jobs failed. The other jobs' files are then written.
    """
    model_id = _compute_model_id(options)
    _validate_output_path(options)

    def open_configured_model() -> Model:
        model = open_model()
        model.batch_size = options.batch_size or model.batch_size
        model.card = set_tile_metres(model.card, options.tile_metres)
        return model

    with ExitStack() as stack:
        if options.coordinates_file:
            model, plan, input_paths = _plan_orthophoto(options, open_configured_model, stack)
        else:
            model, plan, input_paths = _plan_images(options, open_configured_model)
        appearance = model.resolve_appearance(options.seed, options.appearance)

        # Relative paths, so that the IDs survive moving the input and the output together.
        input_name, coordinates_name = (
            path and os.path.relpath(path.resolve(), options.output.resolve())
            for path in (options.input, options.coordinates_file)
        )
        input_id = compute_id(input_name, coordinates_name)
        ledger = stack.enter_context(OutputLedger(options.output, "predict", compute_id(input_id, options.shard)))
        # An index describes its whole directory, so the results of two coordinates files may not share one.
        directory = OutputDirectory(ledger, input_id, compute_id(model_id, coordinates_name))
        files = _list_output_files(plan.jobs, plan.is_animated, model.card)
        all_files = _list_output_files(plan.all_jobs, plan.is_animated, model.card)
        index_files = _list_index_files(options)
        directory.remove_earlier_outputs(
            files + index_files[options.shard_slice],
            all_files + index_files,
            [*input_paths, *filter(None, [options.appearance])],
        )

        results = render_jobs(model, plan.jobs, appearance, directory)
        rendered_jobs = [job for job in plan.jobs if job.name not in results.failures]
        result = PredictionResult(options.output / get_output_name(job.name) for job in rendered_jobs)
        result.output_directory, result.output_names = options.output, model.card.outputs
        for index_file in index_files[options.shard_slice]:
            result.index_path = directory.write_file(index_file, encode_index(plan.jobs, results))
        if plan.is_animated:
            result.animation_paths = _write_animations(rendered_jobs, model.card, directory, options.output)
    _report_outcomes(plan.jobs, results)
    return result


def _compute_model_id(options: Options) -> str:
    """Return a digest of the model's weights, or of the server's URL."""
    if not options.model:
        return compute_id(options.server)
    path = find_model(options.model)
    if path.is_dir():
        path = path / "variables" / "variables.index"  # It holds a checksum of each variable.
    if not path.is_file():  # Loading reports this.
        return ""
    return compute_sha256(path)


def _validate_output_path(options: Options) -> None:
    if options.output.is_file():
        raise ConfigurationError(f"--output={options.output} is a file. Give a directory.")
    input_path, output_path = options.input.resolve(), options.output.resolve()
    # A directory of orthophotos is read recursively.
    if output_path == input_path or (options.coordinates_file and output_path.is_relative_to(input_path)):
        raise ConfigurationError(f"--output={options.output} is among the inputs. Give another directory.")


def _plan_images(options: Options, open_model: Callable[[], Model]) -> tuple[Model, RenderPlan, list[Path]]:
    def validate_headers(sources: list[SourceFile]) -> list[SourceFile]:
        for path in dict.fromkeys(source.path for source in sources[options.shard_slice]):
            read_image_size(path)
        return sources

    if options.input.suffix.lower() in TABLE_SUFFIXES and not options.input.is_dir():
        model = open_model()  # The card says which column holds the sources.
        sources = validate_headers(read_source_table(options.input, model.card))
    else:
        sources = validate_headers(list_source_files(options.input))
        model = open_model()
    paths = list(dict.fromkeys(source.path for source in sources))
    validate_raster_options(paths, model.card, options.raster)
    return model, plan_image_jobs(sources, model.card, options), paths


def _plan_orthophoto(
    options: Options, open_model: Callable[[], Model], stack: ExitStack
) -> tuple[Model, RenderPlan, list[Path]]:
    from xview_tf.geodata.mosaic import Mosaic  # GDAL is slow to import.
    from xview_tf.geodata.tiles import read_positions, read_route_positions
    from xview_tf.prediction.viewpoints import validate_orthophoto_model

    assert options.coordinates_file
    if options.route:
        positions = read_route_positions(options.route, options.step_metres, options.positions_crs)
    else:
        positions = read_positions(options.coordinates_file, options.positions_crs)
    mosaic = stack.enter_context(Mosaic(options.input, options.raster))
    model = open_model()
    validate_orthophoto_model(model.card, "route" if options.route else "positions")
    input_paths = [options.coordinates_file, *(raster.path for raster in mosaic.rasters)]
    return model, plan_orthophoto_jobs(positions, model, mosaic, options), input_paths


def _list_output_files(jobs: Sequence[RenderJob], is_animated: bool, card: ModelCard) -> list[OutputFile]:
    files = [OutputFile(get_output_name(job.name, output), job.source_name) for job in jobs for output in card.outputs]
    if is_animated:
        files += map(_get_animation_file, dict.fromkeys(job.source_name for job in jobs))
    return files


def _list_index_files(options: Options) -> list[OutputFile]:
    """Return the index of every shard, in order. Only positions on an orthophoto have one."""
    _, shard_count = options.shard or (1, 1)
    shard_numbers = range(1, shard_count + 1) if options.coordinates_file else ()
    return [OutputFile(get_index_name(number, shard_count), _INDEX_SOURCE_NAME) for number in shard_numbers]


def _get_animation_file(source_name: str) -> OutputFile:
    return OutputFile(append_suffix(source_name, ".webp"), source_name)


def _write_animations(
    jobs: Iterable[RenderJob], card: ModelCard, directory: OutputDirectory, output_path: Path
) -> tuple[Path, ...]:
    """Write one animation for each source name, from at most `MAX_FRAME_COUNT` of its rendered frames."""
    paths = []
    for source_name, group in itertools.groupby(jobs, lambda job: job.source_name):
        frame_jobs = list(group)
        tiles, views, poses = [], [], []
        for job in frame_jobs[:: math.ceil(len(frame_jobs) / MAX_FRAME_COUNT)]:
            source, pose, _ = job.load_input()
            tiles.append(resize_frame(read_pixels(source)))
            views.append(read_image(output_path / get_output_name(job.name)))
            poses.append(pose)
        content = encode_animation(tiles, views, poses, card.geometry)
        paths.append(directory.write_file(_get_animation_file(source_name), content))
    return tuple(paths)


def _report_outcomes(jobs: Sequence[RenderJob], results: JobResults) -> None:
    """Log each position that is on a roof, and raise the first failure."""
    for job in jobs:
        viewpoint = results.viewpoints.get(job.name)
        if viewpoint and viewpoint.status == "moved":
            message = "%s is on a roof or under a tree, so it was moved %.1f m to open ground (%s)."
            logger.warning(message, job.name, viewpoint.moved_metres, viewpoint.position)
        elif viewpoint and viewpoint.status == "obstructed":
            logger.warning("%s is on a roof or under a tree with no open ground nearby, and was not moved.", job.name)
    if results.failures:
        name, failure_count = min(results.failures), len(results.failures)
        message = f"No result for {name}: {results.failures[name]}"
        if len(jobs) > 1:
            message += f" Failed: {failure_count:,}. Written: {len(jobs) - failure_count:,}."
        raise InvalidInputError(message)
