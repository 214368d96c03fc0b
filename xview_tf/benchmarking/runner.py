"""Runs a benchmark: plans, trains, scores and reports."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from xview_tf.benchmarking import report
from xview_tf.benchmarking.options import Options, get_passed_flags
from xview_tf.benchmarking.planning import PlannedRun, plan_runs
from xview_tf.benchmarking.processes import call_in_subprocess
from xview_tf.benchmarking.runs import Run, list_runs
from xview_tf.config.options import build_options
from xview_tf.evaluate import evaluate
from xview_tf.evaluation import reports
from xview_tf.evaluation.options import Options as EvaluationOptions
from xview_tf.methods.hooks import Hooks
from xview_tf.train import train_from_flags

logger = logging.getLogger(__name__)


def run_benchmark(options: Options) -> report.BenchmarkResult:
    """Implement `xview_tf.benchmark.benchmark`."""
    runs = list_runs(options)
    evaluations = {seed: _build_evaluation_options(options, runs, seed) for seed in options.seeds}
    with report.open_ledger(options.output) as ledger:
        report.validate_output(ledger)
        for evaluation in evaluations.values():
            validate_evaluation_output(evaluation.output)
        plans = call_in_subprocess(plan_runs, runs, evaluations[options.seeds[0]])
        report.remove_files(ledger)
        train_runs(plans)
        # This process loads TensorFlow only now, so it holds no GPU memory during training.
        results = {}
        for seed, evaluation in evaluations.items():
            logger.info("Scoring seed %d", seed)
            results[seed] = evaluate(evaluation)
        return report.write_report(ledger, plans, results)


def validate_evaluation_output(directory: Path) -> None:
    """Raise `ConfigurationError` now if evaluating into `directory` would be refused after training."""
    reports.validate_output(reports.open_ledger(directory))


def train_runs(plans: Sequence[PlannedRun]) -> None:
    """Train or resume each unfinished run, in order, each in its own process."""
    for number, plan in enumerate(plans, 1):
        status = "finished" if plan.is_finished else "training"
        logger.info("Run %d of %d, %s with seed %d: %s", number, len(plans), plan.run.name, plan.run.seed, status)
        if not plan.is_finished:
            call_in_subprocess(_train_run, plan.run.flags)


def _train_run(flags: Mapping[str, Any]) -> None:
    train_from_flags(flags, Hooks(), owns_process=True)


def _build_evaluation_options(options: Options, runs: Sequence[Run], seed: int) -> EvaluationOptions:
    """The models supply the data flags. Every evaluation keeps the default `seed`, and so scores the same pairs."""
    flags = get_passed_flags(options.scoring) | {
        "model": [f"{run.name}={run.directory}" for run in runs if run.seed == seed],
        "data": runs[0].flags.get("data"),  # A finished run may record a path that has moved.
        "output": options.output / "evaluations" / f"seed_{seed}",
    }
    if options.training.mask_vehicle is False:
        flags["mask_vehicle"] = False
    return build_options(EvaluationOptions, flags)
