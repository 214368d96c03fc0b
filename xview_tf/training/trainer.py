"""The training loop, for every method and for one device or many."""

import collections.abc
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from xview_tf.artifacts.run_directory import RunDirectory
from xview_tf.errors import ConfigurationError, InvalidInputError, UnavailableError, UserError
from xview_tf.networks.synthesis_generator import Generator
from xview_tf.training.augmentation import Augmentation
from xview_tf.training.config import RunConfig
from xview_tf.training.distribution import Distribution
from xview_tf.training.input_pipeline import InputPipeline
from xview_tf.training.interrupts import defer_interrupts
from xview_tf.training.monitor import Monitor
from xview_tf.training.result import TrainingResult
from xview_tf.training.tasks import Tensors, TrainingTask
from xview_tf.training.variable_names import name_model_variables
from xview_tf.utils.progress import create_progress_bar

logger = logging.getLogger(__name__)

_CHECKPOINT_INTERVAL_SECONDS = 300
_LOG_INTERVAL_SECONDS = 0.5  # Reading a loss synchronizes with the GPU, so it is not done at every step.
_MAX_BASE_SEED = 2**30  # leaves room in an int32 for the index of each draw
_WORKER_ERRORS = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.DeadlineExceededError)


class Stage(NamedTuple):
    """A task and its number of steps. `name` is unique within a run, and identifies the stage in checkpoints."""

    name: str
    step_count: int
    task: TrainingTask


class TrainingData(NamedTuple):
    """The training pairs' pipeline, with the arguments of its `create_training_dataset` that a method chooses."""

    pipeline: InputPipeline
    augmentations: Sequence[Augmentation]
    epoch_indices: Sequence[int] | None
    constant_tensors: Mapping[str, np.ndarray]


class Trainer:
    """Runs the stages in order, from the newest checkpoint. The constructor restores it, and writes nothing.

    Args:
        monitor: Validates and saves the model. It is None on a non-chief worker, which also writes no checkpoint.
        extra_losses: Added to every stage's loss.
        callbacks: Called on the chief. A batch is a step, and an epoch is the interval between two validations.
    """

    def __init__(
        self,
        config: RunConfig,
        model: Generator,
        stages: Sequence[Stage],
        data: TrainingData,
        distribution: Distribution,
        directory: RunDirectory,
        monitor: Monitor | None,
        extra_losses: Mapping[str, Callable[[Tensors, Tensors], tf.Tensor]],
        callbacks: Sequence[keras.callbacks.Callback],
    ) -> None:
        self._config = config
        self._model = model
        self._stages = stages
        self._data = data
        self._distribution = distribution
        self._directory = directory
        self._monitor = monitor
        self._variables = name_model_variables(model)
        for index, (stage_name, _, task) in enumerate(stages):
            task.base_seed = int(np.random.default_rng([config.seed, index]).integers(_MAX_BASE_SEED))
            task.extra_losses = extra_losses
            task.stop_training = False
            self._variables |= {
                f"{stage_name}.{name}": group for name, group in task.get_checkpoint_variables().items()
            }
        self._progress = directory.checkpoints.restore_variables(self._variables)
        self._total_steps = sum(max(stage.step_count, self._progress.steps.get(stage.name, 0)) for stage in stages)
        self._initial_step = self._progress.step
        self._checkpoint_step = self._progress.step
        self._checkpoint_time = time.monotonic()
        # Until a later stage takes a step, the task of the last stage that took one holds the weights to save.
        started_stages = [stage for stage in stages if self._progress.steps.get(stage.name)]
        self._task = (started_stages or stages)[-1].task
        epoch_count = math.ceil(self._total_steps / config.validate_every)
        self._callbacks = keras.callbacks.CallbackList(
            list(callbacks) if monitor else [], model=stages[0].task, epochs=epoch_count, steps=config.validate_every
        )

    def train(self) -> TrainingResult:
        """Train until the last step or until a callback stops training, and then test the saved model.

        Raises:
            KeyboardInterrupt: After SIGINT or SIGTERM, once a checkpoint is saved.
        """
        progress = self._progress
        if progress.step:
            action = "Raise --epochs or --steps to continue." if progress.step == self._total_steps else "Resuming."
            logger.info("%s is at step %d of %d. %s", self._directory.path, progress.step, self._total_steps, action)
        self._callbacks.on_train_begin()
        bar = create_progress_bar(
            total=self._total_steps, initial=progress.step, unit="step", disable=not self._monitor
        )
        with defer_interrupts() as interrupted, bar:
            for stage in self._stages:
                first_step = progress.steps.setdefault(stage.name, 0)
                if first_step < stage.step_count and not self._task.stop_training:
                    bar.set_description(stage.name if len(self._stages) > 1 else self._config.method, refresh=False)
                    with closing(self._iterate_batches(first_step)) as batches:
                        self._train_stage(stage, batches, bar, interrupted)
        self._callbacks.on_train_end()
        scores = self._monitor.test_saved_model(self._task.list_saved_weights(), progress) if self._monitor else None
        return TrainingResult(
            self._directory.path,
            step=progress.step,
            saved_step=progress.saved_step,
            validations=progress.validations,
            scores=scores,
        )

    def _train_stage(self, stage: Stage, batches: Iterator[Any], bar: tqdm, interrupted: threading.Event) -> None:
        progress, callbacks, task = self._progress, self._callbacks, stage.task
        callbacks.set_model(task)
        train_step = compile_train_step(task, self._distribution)
        pending_losses: list[Tensors] = []
        log_time = time.monotonic()
        while progress.steps[stage.name] < stage.step_count and not task.stop_training:
            epoch, batch_index = divmod(progress.step, self._config.validate_every)
            if batch_index == 0 or progress.step == self._initial_step:
                callbacks.on_epoch_begin(epoch)
            callbacks.on_train_batch_begin(batch_index)
            pending_losses.append(self._run_step(train_step, batches))
            progress.steps[stage.name] += 1
            self._task = task
            if callbacks.callbacks:
                callbacks.on_train_batch_end(batch_index, pending_losses[-1])

            is_last_step = progress.step == self._total_steps or task.stop_training
            should_validate = is_last_step or progress.step % self._config.validate_every == 0
            should_exit = interrupted.is_set()
            is_stage_done = progress.steps[stage.name] == stage.step_count
            if should_validate or should_exit or is_stage_done or time.monotonic() - log_time > _LOG_INTERVAL_SECONDS:
                losses = self._log_losses(pending_losses, log_time, bar)
                if should_validate:
                    callbacks.on_epoch_end(epoch, losses | self._validate_and_checkpoint())
                elif should_exit or time.monotonic() - self._checkpoint_time > _CHECKPOINT_INTERVAL_SECONDS:
                    self._save_checkpoint()
                if should_exit:
                    logger.info("Saved step %d. The same command continues from there.", progress.step)
                    raise KeyboardInterrupt
                pending_losses, log_time = [], time.monotonic()

    def _iterate_batches(self, first_step: int) -> collections.abc.Generator[Any]:
        pipeline, augmentations, epoch_indices, constant_tensors = self._data

        def create_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            batch_size, seed = self._config.batch_size, self._config.seed
            return pipeline.create_training_dataset(
                first_step, batch_size, seed, augmentations, context, epoch_indices, constant_tensors
            )

        dataset = self._distribution.strategy.distribute_datasets_from_function(create_dataset)
        return pipeline.reraise_reader_errors(dataset)

    def _run_step(self, train_step: Callable[[Any], Tensors], batches: Iterator[Any]) -> Tensors:
        try:
            batch = next(batches)
        except (UserError, OSError) as error:
            self._save_checkpoint()
            raise InvalidInputError(
                f"{error} The same command then continues from step {self._progress.step}."
            ) from error
        try:
            return train_step(batch)
        except _WORKER_ERRORS as error:  # The update may be incomplete, so no checkpoint is saved.
            raise UnavailableError(
                f"A worker was lost. Start every worker again to continue from step {self._checkpoint_step}."
            ) from error

    def _log_losses(self, step_losses: list[Tensors], start_time: float, bar: tqdm) -> dict[str, float]:
        """Return the mean of each loss over the steps since `start_time`, after checking and logging it."""
        losses = {name: float(np.mean([step[name] for step in step_losses])) for name in step_losses[0]}
        for name, loss in losses.items():
            if not math.isfinite(loss):
                raise self._create_divergence_error(f"The loss {name}")
        images_per_second = len(step_losses) * self._config.batch_size / (time.monotonic() - start_time)
        summary = ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items())
        bar.set_postfix_str(f"{images_per_second:.1f} images/s, {summary}", refresh=False)
        bar.update(len(step_losses))
        if self._monitor:
            self._monitor.write_scalars("train", losses | {"images_a_second": images_per_second}, self._progress.step)
        return losses

    def _validate_and_checkpoint(self) -> dict[str, float]:
        """Return the validation metrics under Keras' names, such as "val_psnr"."""
        if not self._monitor:
            return {}
        self._check_weights()
        if not self._checkpoint_step:  # A saved model must never exist without a checkpoint.
            self._write_checkpoint()
        try:
            result = self._monitor.validate_weights(self._task.list_saved_weights(), self._progress)
        finally:  # A failed validation must not lose the steps before it.
            self._write_checkpoint()
        return {f"val_{name}": value for name, value in result.metrics.items() if result.split == "validation"}

    def _save_checkpoint(self) -> None:
        if self._monitor and self._progress.step != self._checkpoint_step:
            self._check_weights()
            self._write_checkpoint()

    def _write_checkpoint(self) -> None:
        self._directory.checkpoints.save_variables(self._variables, self._progress)
        self._checkpoint_step = self._progress.step
        self._checkpoint_time = time.monotonic()

    def _check_weights(self) -> None:
        if not all(np.isfinite(weight.numpy()).all() for weight in self._model.weights):
            raise self._create_divergence_error("A weight")

    def _create_divergence_error(self, subject: str) -> ConfigurationError:
        step = self._checkpoint_step
        outcome = f"The checkpoint of step {step} is kept" if step else "Nothing is saved"
        return ConfigurationError(
            f"{subject} stopped being finite by step {self._progress.step}. {outcome}. Try --precision=float32, or a "
            "lower --learning_rate in a new --run_dir, with --init_from to keep the saved weights."
        )


def compile_train_step(task: TrainingTask, distribution: Distribution) -> Callable[[Any], Tensors]:
    """Return a graph that runs `task.train_step` on every replica, and returns the mean of each loss."""
    strategy = distribution.strategy
    # One XLA program cannot span devices. In a JIT scope, TensorFlow instead compiles each device's operations between
    # two all-reduces, which stay outside.
    compiles_clusters = distribution.jit_compile and strategy.num_replicas_in_sync > 1

    @tf.function(jit_compile=distribution.jit_compile and not compiles_clusters, autograph=False)
    def run_step(batch: Any) -> Tensors:
        with tf.xla.experimental.jit_scope() if compiles_clusters else nullcontext():
            losses = strategy.run(task.train_step, (batch,))
        return {name: strategy.reduce("MEAN", loss, axis=None) for name, loss in losses.items()}

    return run_step
