"""Measures training and inference on a GPU, beside their targets.

CUDA_VISIBLE_DEVICES=0 python -m tools.benchmark gpu --torch_python=PYTHON

geo_gan runs the train command's adversarial stage with flags/geo_gan_gpu.cfg, on the town. X-Fork runs the pytorch
benchmark at batch 32.
"""

from dataclasses import dataclass
from pathlib import Path

from tools.benchmark import pytorch
from tools.benchmark._models import TOWN_PAIR_COUNT
from tools.benchmark._training_rate import measure_training_rate
from tools.commands import ROOT, format_table, run_process
from xview_tf import cli
from xview_tf.config.options import option

_GEO_GAN_BATCH_SIZE, _GEO_GAN_WARMUP_STEPS = 16, 20
_GEO_GAN_TARGET = 500.0  # pairs per second
_X_FORK_TARGETS = {"train:32": {"stock": 3.5, "tuned": 1.3}, "predict:32": {"stock": 4.0, "tuned": 1.5}}


@dataclass(frozen=True, kw_only=True)
class Options:
    torch_python: Path = option(..., "A Python interpreter that has Pillow and a CUDA build of torch.")
    seconds: float = option(8.0, "The minimum duration of one measurement.", minimum=0)


def measure_gpu(options: Options) -> list[dict[str, str]]:
    """Return one table row for each target. Raises `UnavailableError` if either framework has no GPU."""
    run_process([options.torch_python, "-c", "import torch; torch.cuda.init()"])
    flags = [f"--flagfile={ROOT / 'flags' / 'geo_gan_gpu.cfg'}", "--device=gpu", "--regression_steps=0"]
    flags += [f"--batch_size={_GEO_GAN_BATCH_SIZE}", f"--town_pairs={TOWN_PAIR_COUNT}"]
    rate = _GEO_GAN_BATCH_SIZE * measure_training_rate(flags, _GEO_GAN_WARMUP_STEPS, options.seconds).steps_per_second
    rows = [("geo_gan, training pairs per second", f"{rate:.0f}", _GEO_GAN_TARGET)]
    comparisons = pytorch.compare_frameworks(
        pytorch.Options(
            torch_python=options.torch_python, method=("x_fork",), case=tuple(_X_FORK_TARGETS), seconds=options.seconds
        )
    )
    for comparison, targets in zip(comparisons, _X_FORK_TARGETS.values(), strict=True):
        case = f"{comparison['Case']} ({comparison['xview_tf']} images per second)"
        rows += [(f"{case}, ratio to {mode}", comparison[f"Ratio to {mode}"], targets[mode]) for mode in targets]
    return [{"Case": case, "Measured": measured, "Target": f"{target:g}"} for case, measured, target in rows]


if __name__ == "__main__":
    cli.main(Options, measure_gpu, format_table)
