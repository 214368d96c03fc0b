"""Measures images per second through every inference interface, beside another checkout.

python -m tools.benchmark interfaces --method=geo --method=geo_gan --image_size=64x256 [--baseline=CHECKOUT]

Predict is `model.predict` at batch 1 and 8, on different tiles. One tile is batch 8 on the poses of a drive.
Directory is the predict command from JPEGs to files. Serve has 1 or 8 clients in the server's process. Export is the
serving_default signature at batch 1 and 8, without HTTP. No rate includes loading, tracing or conversion. Peak GB is
measured before Serve. Each row is a new process, and a method has the untrained weights of its own checkout.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from tools.commands import ENVIRONMENT, ROOT, format_table, run_process
from xview_tf import cli
from xview_tf.config.image_size import Size, parse_size
from xview_tf.config.options import option
from xview_tf.errors import ConfigurationError
from xview_tf.methods.registry import list_method_names

_SCRIPT = Path(__file__).with_name("_inference_rates.py")


@dataclass(frozen=True, kw_only=True)
class Options:
    method: tuple[str, ...] = option((), "A method to time. May be repeated. Default: all, unless --model is passed.")
    model: tuple[str, ...] = option((), "A run directory to time. May be repeated.")
    baseline: Path | None = option(None, "The root directory of another checkout, which is timed too.")
    image_size: Size = option((256, 256), "The size of the methods' models.", parse=parse_size)
    tile: Path = option(ROOT / "saved_models" / "town" / "tiles" / "1.jpg", "The source image.")
    seconds: float = option(1.5, "The minimum duration of one measurement.", minimum=0)
    cpu_time: bool = option(False, "Counts the process's CPU seconds instead of wall seconds, for a busy machine.")


def measure_interfaces(options: Options) -> list[dict[str, str]]:
    """Return a table row for each method and model, and with a baseline two more: its figures, and the ratios."""
    if options.baseline and not (options.baseline / "xview_tf" / "serve.py").is_file():
        raise ConfigurationError(f"--baseline={options.baseline} has no xview_tf/serve.py. Pass a checkout's root.")
    methods = options.method or (() if options.model else list_method_names())
    rows = []
    for name in (*methods, *options.model):
        own = _measure_checkout(options, name, name in methods, ROOT)
        results = {name: own}
        if options.baseline:
            results["baseline"] = other = _measure_checkout(options, name, name in methods, options.baseline)
            results["ratio"] = {heading: own[heading] / other[heading] for heading in own}
        for label, figures in results.items():
            rows.append({"Model": label} | {heading: f"{value:.3g}" for heading, value in figures.items()})
    return rows


def _measure_checkout(options: Options, name: str, is_method: bool, checkout: Path) -> dict[str, float]:
    arguments = {key: getattr(options, key) for key in ("image_size", "tile", "seconds", "cpu_time")}
    command = [sys.executable, _SCRIPT, json.dumps({"name": name, "is_method": is_method, **arguments}, default=str)]
    environment = ENVIRONMENT | {"PYTHONPATH": str(checkout.resolve()), "PYTHONSAFEPATH": "1"}
    return json.loads(run_process(command, env=environment).splitlines()[-1])


if __name__ == "__main__":
    cli.main(Options, measure_interfaces, format_table)
