"""Exports each method, verifies it in a session as a server would run it, and measures its size and speed.

python -m tools.benchmark export [--method=x_fork] [--model=RUN_DIR] [--libtensorflow=ENV/lib/libtensorflow.so]

Every signature is compared with `model.predict` at batch 1 and 8, within the export command's tolerance. Methods get
untrained weights. For the C++ loader: micromamba create -p ENV -c conda-forge 'libtensorflow=2.19*=cpu*'
"""

import importlib
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from tools.benchmark._libtensorflow import Arrays, RunFunction, open_cpp_loader
from tools.benchmark._models import build_untrained_model, time_call
from tools.commands import format_table
from xview_tf import cli
from xview_tf.config.image_size import Size, parse_size
from xview_tf.config.options import option
from xview_tf.methods.registry import list_method_names
from xview_tf.models import load_generator

if TYPE_CHECKING:
    from xview_tf.networks.synthesis_generator import Generator

_BATCH_SIZE = 8
_JPEG_QUALITY = 90
_BYTES_PER_WEIGHT = 4


@dataclass(frozen=True, kw_only=True)
class Options:
    method: tuple[str, ...] = option((), "A method to export. May be repeated. Default: all, unless --model is passed.")
    model: tuple[str, ...] = option((), "A run directory to export. May be repeated.")
    image_size: Size = option((256, 256), "The size of the methods' models.", parse=parse_size)
    source_size: Size = option((354, 354), "The size of the request images.", parse=parse_size)
    libtensorflow: Path | None = option(None, "Runs exports with this C library instead of tf.compat.v1.Session.")
    calls: int = option(7, "A time is the median of this many calls.", minimum=1)


def measure_exports(options: Options) -> list[dict[str, str]]:
    """Return one table row for each method and model."""
    importlib.import_module("tensorflow")  # before xview_tf changes its settings, since a server has the defaults
    methods = options.method or (() if options.model else list_method_names())
    builders = {method: partial(build_untrained_model, method, options.image_size) for method in methods}
    builders |= {path: partial(load_generator, path) for path in options.model}
    rows = []
    with open_cpp_loader(options.libtensorflow) if options.libtensorflow else nullcontext(_load_session) as load:
        for name, build_model in builders.items():
            with tempfile.TemporaryDirectory() as directory:
                rows.append({"Model": name} | _measure_export(build_model(), Path(directory), load, options))
    return rows


def _measure_export(
    model: Generator, versions_directory: Path, load: Callable[[Path], RunFunction], options: Options
) -> dict[str, str]:
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    from xview_tf.inference.sample_images import create_sample_images
    from xview_tf.serving.saved_model_export import publish_model
    from xview_tf.serving.verification import verify_signatures

    directory, _ = publish_model(model, versions_directory)
    byte_count = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
    signatures = SavedModel.FromString((directory / "saved_model.pb").read_bytes()).meta_graphs[0].signature_def
    images = create_sample_images(_BATCH_SIZE, options.source_size)
    jpegs = np.array([_encode_jpeg(image) for image in images], object)
    start_time = time.perf_counter()
    run_session = load(directory)
    load_seconds = time.perf_counter() - start_time

    def call_signature(name: str, inputs: Arrays) -> Arrays:
        outputs = dict(signatures[name].outputs)
        feeds = {signatures[name].inputs[key].name: value for key, value in inputs.items()}
        return dict(zip(outputs, run_session([output.name for output in outputs.values()], feeds), strict=True))

    request_one = partial(call_signature, "serving_default", {"image_bytes": jpegs[:1]})
    request_batch = partial(call_signature, "serving_default", {"image_bytes": jpegs})
    first_call_seconds = timeit.timeit(request_one, number=1)
    max_difference = max(verify_signatures(model, call_signature, images[:count]) for count in (1, _BATCH_SIZE))
    return {
        "MB": f"{byte_count / 1e6:.1f}",
        "Ratio to its weights": f"{byte_count / (_BYTES_PER_WEIGHT * model.count_params()):.3f}",
        "Load, s": f"{load_seconds:.2f}",
        "First call, s": f"{first_call_seconds:.2f}",
        "One JPEG, ms": f"{1000 * time_call(request_one, options.calls):.0f}",
        f"JPEGs/s at batch {_BATCH_SIZE}": f"{_BATCH_SIZE / time_call(request_batch, options.calls):.1f}",
        "Largest difference, gray levels": f"{max_difference:.2f}",
    }


def _load_session(directory: Path) -> RunFunction:
    import tensorflow as tf

    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        tf.compat.v1.saved_model.load(session, ["serve"], str(directory))
    return session.run


def _encode_jpeg(image: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


if __name__ == "__main__":
    cli.main(Options, measure_exports, format_table)
