"""Compares X-Fork's and X-Seq's speed with that of the same networks in PyTorch.

python -m tools.benchmark pytorch --torch_python=PYTHON

For train, xview_tf runs its whole command, and for predict a loaded model on uint8 arrays. The reference,
_pytorch_reference.py, runs both on one float batch that is already in memory. For directory, both convert the same
JPEGs to PNGs with a loaded model. Every measurement is a new process, and the programs alternate.
"""

import math
import statistics
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tools.benchmark._models import TOWN_PAIR_COUNT, build_untrained_model, time_call
from tools.benchmark._training_rate import measure_training_rate
from tools.commands import format_range, format_table, read_process_json
from xview_tf import cli, predict
from xview_tf.benchmarking.processes import call_in_subprocess
from xview_tf.config.options import build_options, option
from xview_tf.data.images import read_image, write_image
from xview_tf.data.town import open_town
from xview_tf.errors import ConfigurationError

_REFERENCE_SCRIPT = Path(__file__).with_name("_pytorch_reference.py")
_METHODS = ("x_fork", "x_seq")
_MODES = ("stock", "tuned")
_JOBS = ("train", "predict", "directory")
_DIRECTORY_BATCH_COUNT = 6


@dataclass(frozen=True, kw_only=True)
class Options:
    torch_python: Path = option(
        ..., "A Python interpreter that has torch and Pillow. The tuned mode needs a C++ compiler."
    )
    method: tuple[str, ...] = option(_METHODS, "x_fork or x_seq. May be repeated.")
    case: tuple[str, ...] = option(
        ("train:4", "directory:8", "predict:1"), "JOB:BATCH_SIZE, of train, predict or directory. May be repeated."
    )
    mode: tuple[str, ...] = option(_MODES, "stock is eager, and tuned uses torch.compile. May be repeated.")
    image_size: int = option(256, "The side of the square images: a power of two.", minimum=16)
    seconds: float = option(8.0, "The minimum duration of one measurement.", minimum=0)
    repeats: int = option(2, "The number of measurements of each program.", minimum=1)

    def __post_init__(self) -> None:
        for flag, choices in (("method", _METHODS), ("mode", _MODES)):
            if unknown := set(getattr(self, flag)) - set(choices):
                raise ConfigurationError(f"--{flag}={min(unknown)} is not valid: choose {' or '.join(choices)}.")
        for case in self.case:
            job, _, batch_size = case.partition(":")
            if job not in _JOBS or not batch_size.isdecimal() or not int(batch_size):
                raise ConfigurationError(f"--case={case} is not valid: write train:4, predict:1 or directory:8.")


def compare_frameworks(options: Options) -> list[dict[str, str]]:
    """Return one table row of images per second for each case and method."""
    rows = []
    for case in options.case:
        job, batch_text = case.split(":")
        batch_size = int(batch_text)
        with tempfile.TemporaryDirectory() as directory:
            tile_count = batch_size * (_DIRECTORY_BATCH_COUNT if job == "directory" else 1)
            _write_tiles(Path(directory), tile_count, options.image_size)
            rows += [_compare_case(options, method, job, batch_size, Path(directory)) for method in options.method]
    return rows


def _write_tiles(directory: Path, tile_count: int, image_size: int) -> None:
    pairs, _ = open_town(min(tile_count, TOWN_PAIR_COUNT), 0, "panorama", (image_size, image_size))
    tiles = [pair.read(["aerial"])["aerial"] for pair in pairs]
    for index in range(tile_count):
        write_image(directory / f"{index}.jpg", tiles[index % len(tiles)])


def _compare_case(options: Options, method: str, job: str, batch_size: int, tile_directory: Path) -> dict[str, str]:
    flags = {"method": method, "job": job, "size": options.image_size, "batch_size": batch_size}
    flags["tile_directory"] = tile_directory
    reference_command = [options.torch_python, _REFERENCE_SCRIPT, f"--seconds={options.seconds}"]
    reference_command += [f"--{name}={value}" for name, value in flags.items()]
    own_rates = []
    reference_rates: dict[str, list[float]] = {mode: [] for mode in options.mode}
    for _ in range(options.repeats):
        parameter_count = None
        if job == "train":
            own_rates.append(_measure_training(options, method, batch_size))
        else:
            arguments = method, job, options.image_size, batch_size, options.seconds, tile_directory
            rate, parameter_count = call_in_subprocess(_measure_prediction, *arguments)
            own_rates.append(rate)
        for mode, rates in reference_rates.items():
            reference = read_process_json([*reference_command, f"--mode={mode}"])
            if parameter_count not in (None, reference["parameter_count"]):
                raise RuntimeError(f"{method} has {parameter_count} parameters, but the reference is {reference}.")
            rates.append(reference["images_per_second"])
    row = {"Case": f"{method}, {job} at batch {batch_size}", "xview_tf": f"{statistics.median(own_rates):.2f}"}
    for mode, rates in reference_rates.items():
        row[f"PyTorch {reference['version']}, {mode}"] = f"{statistics.median(rates):.2f}"
        row[f"Ratio to {mode}"] = format_range(np.divide(own_rates, rates).tolist())
    return row


def _measure_training(options: Options, method: str, batch_size: int) -> float:
    flags = [f"--method={method}", f"--image_size={options.image_size}", f"--batch_size={batch_size}"]
    epoch_steps = math.ceil(TOWN_PAIR_COUNT / batch_size)
    rate = measure_training_rate([*flags, f"--town_pairs={TOWN_PAIR_COUNT}"], epoch_steps, options.seconds)
    return batch_size * rate.steps_per_second


def _measure_prediction(
    method: str, job: str, image_size: int, batch_size: int, seconds: float, tile_directory: Path
) -> tuple[float, int]:
    """Return the images per second, and the number of trainable parameters."""
    generator = build_untrained_model(method, image_size)
    from xview_tf.models import load_model
    from xview_tf.prediction.runner import run_prediction

    tiles = [read_image(path) for path in tile_directory.iterdir()]
    with tempfile.TemporaryDirectory() as directory:
        generator.save(Path(directory) / "generator.keras")
        model = load_model(directory)
        model.batch_size = batch_size

        def predict_directory() -> None:
            flags = {"model": directory, "input": tile_directory, "output": tempfile.mkdtemp(dir=directory)}
            run_prediction(build_options(predict.Options, flags), lambda: model)

        run_job = predict_directory if job == "directory" else partial(model.predict, tiles)
        call_count = max(1, math.ceil(seconds / time_call(run_job, 1)))
        rate = len(tiles) / time_call(run_job, call_count)
    return rate, sum(math.prod(weight.shape) for weight in generator.network.trainable_weights)


if __name__ == "__main__":
    cli.main(Options, compare_frameworks, format_table)
