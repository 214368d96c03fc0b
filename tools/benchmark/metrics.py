"""Compares the evaluate command's standard metrics with their reference packages, in value and in speed.

python -m tools.benchmark metrics --torch_python=PYTHON --images=PANORAMAS [--pairs=2000] [--metrics=fid,kid,lpips_alex]

PYTHON needs torch, torchvision, transformers, lpips, clean-fid, pytorch-fid and pytorch-msssim. Inception, AlexNet and
SqueezeNet get seeded weights on both sides; VGG and DINOv2 get their published ones. Each side is timed as a whole
process. evaluate also scores two baselines and all pixel metrics, and writes its report. The reference extracts
Inception's features once for both FID and KID.
"""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from tools.commands import ProcessResult, build_command, format_table, measure_process, run_process
from xview_tf import cli
from xview_tf.config.options import option, parse_choice
from xview_tf.config.records import read_record
from xview_tf.data.file_discovery import list_images
from xview_tf.data.images import read_image, write_image
from xview_tf.errors import InvalidInputError
from xview_tf.evaluation.columns import COLUMNS, STANDARD_METRIC_WEIGHTS
from xview_tf.evaluation.options import SAT2DENSITY_SIZE

_REFERENCE_SCRIPT = Path(__file__).with_name("_metric_reference.py")
_SEEDED_WEIGHTS = ("inception", "alexnet", "squeezenet")
_RELATIVE_TOLERANCE = 1e-3
_KID_SUBSET_SIZE = 1000  # With more pairs, clean-fid estimates KID from random subsets.
_ROLL_COLUMNS = 5  # makes each repetition of an image distinct
_BLUR_RADII = (1, 2, 3)


def _parse_metrics(text: str) -> tuple[str, ...]:
    return tuple(parse_choice(name, STANDARD_METRIC_WEIGHTS) for name in text.split(","))


@dataclass(frozen=True, kw_only=True)
class Options:
    torch_python: Path = option(..., "A Python interpreter that has the reference packages.")
    images: Path = option(..., "A directory of real panoramas. The generated images are blurred copies.")
    pairs: int = option(6, "The number of pairs, at 128x512. Images repeat, rolled, as needed.", minimum=2)
    metrics: tuple[str, ...] = option(tuple(STANDARD_METRIC_WEIGHTS), "As in xview_tf.evaluate.", parse=_parse_metrics)


def compare_metrics(options: Options) -> None:
    """Print the scores and the times, and exit with an error if a score differs by more than the tolerance."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        _write_images(options, directory)
        used_weights = {name for metric in options.metrics for name in STANDARD_METRIC_WEIGHTS[metric]}
        weights_flags = [f"--weights={name}={directory / name}.pth" for name in _SEEDED_WEIGHTS if name in used_weights]
        if weights_flags:
            run_process([options.torch_python, _REFERENCE_SCRIPT, directory, "--write_weights"])
        flags = {name: directory / name for name in ("real", "generated", "output")}
        command = build_command("evaluate", classifier="none", metrics=",".join(options.metrics), **flags)
        own_process = measure_process([*command, *weights_flags])
        own_record = read_record(directory / "output" / "metrics.json")
        reference_process = measure_process([options.torch_python, _REFERENCE_SCRIPT, directory, *options.metrics])
    reference = json.loads(reference_process.stdout.splitlines()[-1])
    if own_record["missing_metrics"]:
        sys.exit(f"Failed: evaluate could not compute {own_record['missing_metrics']}.")

    rows, failed_metrics = [], []
    for metric, expected in reference.items():
        actual = COLUMNS[metric].get_value(own_record)
        error = abs(actual / expected - 1)
        rows.append({"Metric": metric, "xview_tf": f"{actual:.6g}", "Reference": f"{expected:.6g}"})
        rows[-1]["Relative error"] = f"{error:.1e}"
        is_sampled = metric == "kid" and options.pairs > _KID_SUBSET_SIZE
        if not (is_sampled or error <= _RELATIVE_TOLERANCE):
            failed_metrics.append(metric)
    print(format_table(rows), end="\n\n")
    print(format_table([_format_usage("xview_tf", own_process), _format_usage("Reference", reference_process)]))
    print(f"\nSpeed ratio: {reference_process.wall_seconds / own_process.wall_seconds:.2f}")
    if failed_metrics:
        sys.exit(f"Failed: the relative error of {', '.join(failed_metrics)} is above {_RELATIVE_TOLERANCE}.")


def _write_images(options: Options, directory: Path) -> None:
    paths = list(list_images(options.images).values())
    if not paths:
        raise InvalidInputError(f"--images={options.images} has no images. Check the path.")
    for index in range(options.pairs):
        repetition, path_index = divmod(index, len(paths))
        image = Image.fromarray(read_image(paths[path_index])).resize(SAT2DENSITY_SIZE[::-1], Image.Resampling.BICUBIC)
        real = np.roll(np.asarray(image), _ROLL_COLUMNS * repetition, axis=1)
        generated = Image.fromarray(real).filter(ImageFilter.GaussianBlur(_BLUR_RADII[index % len(_BLUR_RADII)]))
        write_image(directory / "real" / f"{index}.png", real)
        write_image(directory / "generated" / f"{index}.png", np.asarray(generated))


def _format_usage(name: str, process: ProcessResult) -> dict[str, str]:
    return {
        "Program": name,
        "Wall s": f"{process.wall_seconds:.1f}",
        "CPU s": f"{process.cpu_seconds:.1f}",
        "Peak MB": f"{process.peak_bytes / 1e6:.0f}",
    }


if __name__ == "__main__":
    cli.main(Options, compare_metrics)
