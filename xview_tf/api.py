"""The commands as Python functions.

Keyword arguments are the flags that `python -m xview_tf.COMMAND --help` lists. Each function names its main ones, and
takes the others as `**flags`. None means that a flag is absent. `flagfile` names flag files, which keyword arguments
override. Bad input raises a subclass of `UserError`. Progress is logged to the "xview_tf" logger at INFO level.

    from xview_tf import api
    run = api.train(method="geo", data="pairs", steps=1500)
    api.predict(model=run, input="tiles", output="views")
"""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from xview_tf import calibrate as calibrate_command
from xview_tf import cli
from xview_tf import download as download_command
from xview_tf import evaluate as evaluate_command
from xview_tf import export as export_command
from xview_tf import label as label_command
from xview_tf import predict as predict_command
from xview_tf import prepare as prepare_command
from xview_tf import serve as serve_command
from xview_tf import train as train_command
from xview_tf.calibrate import CalibrationResult
from xview_tf.config.image_size import Size
from xview_tf.config.options import build_options, list_option_fields
from xview_tf.data.csv_io import write_table
from xview_tf.data.images import write_image
from xview_tf.errors import UserError
from xview_tf.evaluation.image_sets import Images
from xview_tf.evaluation.results import EvaluationResult
from xview_tf.geodata.results import DownloadResult, PrepareResult
from xview_tf.inference.interface import ImageLike, load_image
from xview_tf.inference.loading import load_model
from xview_tf.labelling.result import LabelResult
from xview_tf.methods.configuration import create_options_class
from xview_tf.methods.hooks import DiscriminatorBuilder, GeneratorBuilder, Hooks, KerasCallback, LossFunction
from xview_tf.methods.registry import register_method
from xview_tf.prediction.result import PredictionResult
from xview_tf.training.result import TrainingResult

__all__ = [
    "UserError",
    "calibrate",
    "download",
    "evaluate",
    "export",
    "label",
    "load_model",
    "predict",
    "prepare",
    "register_method",
    "serve",
    "train",
]

type PathLike = str | os.PathLike[str]
type Paths = PathLike | Sequence[PathLike]


def train(
    *,
    method: str | None = None,
    data: PathLike | None = None,
    run_dir: PathLike | None = None,
    direction: Literal["a2g", "g2a"] | None = None,
    image_size: int | str | Size | None = None,
    geometry: PathLike | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    seed: int | None = None,
    init_from: PathLike | None = None,
    generator: str | GeneratorBuilder | None = None,
    discriminator: DiscriminatorBuilder | None = None,
    extra_losses: Mapping[str, LossFunction] | None = None,
    callbacks: Sequence[KerasCallback] = (),
    flagfile: Paths = (),
    **flags: Any,
) -> TrainingResult:
    """Train a model, or resume the run in `run_dir`. `Hooks` describes the four arguments that take Python objects."""
    flags = _merge_flags(create_options_class(), locals(), ("discriminator", "extra_losses", "callbacks"))
    builder = generator if callable(generator) else None
    if builder:
        flags["generator"] = getattr(builder, "__name__", type(builder).__name__)
    hooks = Hooks(
        generator=builder, discriminator=discriminator, extra_losses=extra_losses or {}, callbacks=callbacks or ()
    )
    return train_command.train_from_flags(flags, hooks)


def predict(
    *,
    model: PathLike | None = None,
    input: ImageLike | Sequence[ImageLike] | None = None,
    output: PathLike | None = None,
    position: str | tuple[float, float] | None = None,
    heading: float | None = None,
    positions: PathLike | None = None,
    route: PathLike | None = None,
    seed: int | None = None,
    appearance: PathLike | None = None,
    batch_size: int | None = None,
    server: str | None = None,
    flagfile: Paths = (),
    **flags: Any,
) -> PredictionResult:
    """Write the views of `input` to `output`, and return their paths.

    `input` is a file or directory, a PIL image or uint8 array, or a sequence of those. The views of images in memory or
    in a sequence are named by their index. `load_model(model).predict(images)` returns arrays and writes nothing.
    """
    flags = _merge_flags(predict_command.Options, locals())
    if input is None or isinstance(input, str | os.PathLike):
        return predict_command.predict(build_options(predict_command.Options, flags))
    is_single_image = isinstance(input, Image.Image) or (isinstance(input, np.ndarray) and input.ndim < 4)
    images: Any = [input] if is_single_image else input
    with tempfile.TemporaryDirectory() as directory:
        table_path = _write_source_table(images, Path(directory))
        return predict_command.predict(build_options(predict_command.Options, flags | {"input": table_path}))


def evaluate(
    *,
    model: Paths | None = None,
    data: PathLike | None = None,
    real: PathLike | Images | None = None,
    generated: Paths | Images | Mapping[str, Images] | None = None,
    output: PathLike | None = None,
    split: Literal["test", "validation", "train"] | None = None,
    protocol: Literal["standard", "sat2density"] | None = None,
    metrics: str | Sequence[str] | None = None,
    classifier: PathLike | None = None,
    max_pairs: int | None = None,
    seed: int | None = None,
    flagfile: Paths = (),
    **flags: Any,
) -> EvaluationResult:
    """Score models or generated images, write a report to `output`, and return the content of its `metrics.json`.

    `real` and `generated` are directories, or images in memory that are matched by index: a uint8 array of shape
    (count, height, width, 3), or a sequence of arrays or PIL images. A mapping names several sets of generated images.
    """
    flags = _merge_flags(evaluate_command.Options, locals())
    images = {name: flags.pop(name) for name in ("real", "generated") if name in flags and not _is_paths(flags[name])}
    return evaluate_command.evaluate(build_options(evaluate_command.Options, flags), **images)


def export(
    *, model: PathLike | None = None, output: PathLike | None = None, flagfile: Paths = (), **flags: Any
) -> Path:
    """Write `model` as the next SavedModel version under `output`, and return that version's directory."""
    return export_command.export(_build_options(export_command.Options, locals()))


def calibrate(
    *,
    data: PathLike | None = None,
    output: PathLike | None = None,
    points: PathLike | None = None,
    headings: PathLike | None = None,
    refine_poses: PathLike | None = None,
    stretched_from: str | None = None,
    flagfile: Paths = (),
    **flags: Any,
) -> CalibrationResult:
    """Estimate the camera of `data`, and write it to the geometry file `output`."""
    return calibrate_command.calibrate(_build_options(calibrate_command.Options, locals()))


def label(
    *,
    data: PathLike | None = None,
    segmenter: PathLike | None = None,
    views: Literal["ground", "aerial", "both"] | None = None,
    segmenter_size: int | None = None,
    labels_dir: PathLike | None = None,
    flagfile: Paths = (),
    **flags: Any,
) -> LabelResult:
    """Write segmentation labels for `data`, and return the paths of the new ones."""
    return label_command.label(_build_options(label_command.Options, locals()))


def prepare(
    *,
    orthophotos: PathLike | None = None,
    photos: PathLike | None = None,
    tile_metres: float | None = None,
    output: PathLike | None = None,
    positions: PathLike | None = None,
    tile_pixels: int | None = None,
    crs: str | None = None,
    flagfile: Paths = (),
    **flags: Any,
) -> PrepareResult:
    """Cut a tile from `orthophotos` for each of the geotagged `photos`, and write the pairs to `output`."""
    return prepare_command.prepare(_build_options(prepare_command.Options, locals()))


def download(
    *,
    bbox: str | tuple[float, float, float, float] | None = None,
    area: PathLike | None = None,
    photos: str | None = None,
    orthophotos: str | None = None,
    output: PathLike | None = None,
    tile_metres: float | None = None,
    dry_run: bool | None = None,
    flagfile: Paths = (),
    **flags: Any,
) -> DownloadResult:
    """Download the street photos and orthophotos of an area, and write the pairs to `output`."""
    return download_command.download(_build_options(download_command.Options, locals()))


def serve(
    *,
    model: PathLike | None = None,
    orthophotos: PathLike | None = None,
    host: str | None = None,
    port: int | None = None,
    flagfile: Paths = (),
    **flags: Any,
) -> AbstractContextManager[str]:
    """Return a context manager that serves `model` on a background thread, and yields the viewer's URL."""
    return serve_command.start_server(_build_options(serve_command.Options, locals()))


def _write_source_table(images: Sequence[ImageLike], directory: Path) -> Path:
    """Write a manifest that names `images` by index. Files stay in place, with their georeference and bit depth."""
    rows = []
    for index, image in enumerate(images):
        name = f"{index:0{len(str(len(images) - 1))}d}"
        if isinstance(image, str | os.PathLike):
            path = Path(image).expanduser().absolute()
        else:
            path = directory / f"{name}.png"
            write_image(path, load_image(image))
        rows.append([name, path, path])  # The model reads the column of its source view.
    table_path = directory / "input.csv"
    write_table(table_path, ["name", "aerial", "ground"], rows)
    return table_path


def _build_options[Options](options_class: type[Options], arguments: Mapping[str, Any]) -> Options:
    return build_options(options_class, _merge_flags(options_class, arguments))


def _merge_flags(options_class: type, arguments: Mapping[str, Any], skipped: Sequence[str] = ()) -> dict[str, Any]:
    """Return the flags by name that a function's `arguments` set: its flag files', then its keyword arguments."""
    flag_files = [f"--flagfile={path}" for path in _wrap_in_list(arguments["flagfile"] or ())]
    flags = cli.parse_flag_values(list_option_fields(options_class), flag_files)
    for name, value in {**arguments, **arguments["flags"]}.items():
        if value is None or name in ("flagfile", "flags", *skipped):
            continue
        # Each item of "optional" sets a different flag, so a keyword argument adds to the flag files' items.
        flags[name] = [*flags.get(name, ()), *_wrap_in_list(value)] if name == "optional" else value
    return flags


def _is_paths(value: Any) -> bool:
    return all(isinstance(item, str | os.PathLike) for item in _wrap_in_list(value))


def _wrap_in_list(value: Any) -> list[Any]:
    """Return the items of a list or tuple, or else `value` as the only item."""
    return list(value) if isinstance(value, list | tuple) else [value]
