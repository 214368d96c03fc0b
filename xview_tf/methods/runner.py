"""Runs one training session: loads the data, checks it against the stored run, and gives the trainer its stages."""

import errno
import json
import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from xview_tf.artifacts.architecture import describe_architecture, find_architecture_change
from xview_tf.artifacts.provenance import load_trained_pairs
from xview_tf.artifacts.run_directory import RunDirectory, StoredRun
from xview_tf.artifacts.trained_pairs import Exposure, TrainedPairs
from xview_tf.config.options import serialize_options
from xview_tf.data.loading import load_dataset, load_recorded_dataset
from xview_tf.data.pairs import HELD_OUT_SPLITS, Pair, PairDataset
from xview_tf.errors import ResourceExhaustedError
from xview_tf.inference.loading import find_model, load_generator
from xview_tf.methods import registry
from xview_tf.methods.base import Method, get_town_image_size
from xview_tf.methods.configuration import check_dataset_unchanged, create_conflict_error
from xview_tf.methods.custom_network import check_serializable
from xview_tf.methods.hooks import Hooks
from xview_tf.networks.synthesis_generator import Generator
from xview_tf.training.config import RunConfig
from xview_tf.training.distribution import Distribution, create_distribution, use_precision_policy
from xview_tf.training.input_pipeline import InputPipeline
from xview_tf.training.monitor import Monitor
from xview_tf.training.result import TrainingResult
from xview_tf.training.snapshot import Snapshot
from xview_tf.training.trainer import Trainer, TrainingData
from xview_tf.training.validation import ScoredSplit
from xview_tf.utils.atomic_write import create_disk_full_error

logger = logging.getLogger(__name__)

_BYTES_PER_GIGABYTE = 1e9


def run_training(requested: RunConfig, stored_run: StoredRun | None, hooks: Hooks) -> TrainingResult:
    """Train the run that `merge_config` described. A stored run is not modified until every check has passed."""
    distribution = create_distribution(requested.device, requested.precision, requested.batch_size)
    logger.info("Device: %s", distribution.description)
    directory = RunDirectory(requested.run_dir)
    dataset, trained_pairs, parent = _load_run_data(requested, directory, stored_run)
    logger.info("Data: %s", dataset.description)
    counts = len(dataset.train), len(dataset.validation), len(dataset.test)
    logger.info("Pairs: %d train, %d validation, %d test", *counts)
    with ExitStack() as cleanup:
        if distribution.is_chief:
            cleanup.enter_context(directory.acquire_lock(stored_run))
        directory.path.mkdir(parents=True, exist_ok=True)
        try:
            method = registry.load_method_class(requested.method)(requested, dataset, hooks, stored_run)
            return _build_trainer(method, distribution, directory, trained_pairs, parent, cleanup).train()
        except (tf.errors.ResourceExhaustedError, MemoryError) as error:
            if os.strerror(errno.ENOSPC) in str(error):  # TensorFlow's summary writer raises this for a full disk.
                raise create_disk_full_error(directory.path) from error
            raise ResourceExhaustedError(
                f"Out of memory. Lower --batch_size (now {requested.batch_size}) or --image_size, in a new --run_dir "
                "if this one holds a checkpoint."
            ) from error


def _load_run_data(
    config: RunConfig, directory: RunDirectory, stored_run: StoredRun | None
) -> tuple[PairDataset, TrainedPairs, Generator | None]:
    """Return the data in the run's split, the pairs that the initial weights have seen, and a new run's parent."""
    dataset = load_dataset(config.dataset, get_town_image_size(config), stored_run.flags if stored_run else ())
    trained_pairs, parent, inherited_credits = None, None, tuple[str, ...]()
    if stored_run:
        check_dataset_unchanged(config, dataset)
        trained_pairs = load_trained_pairs(directory.path, dataset)
        dataset = directory.restore_split(dataset)
        inherited_credits = stored_run.card.credits
    elif config.init_from:
        parent = load_generator(config.init_from)
        parent_path = find_model(config.init_from)
        trained_pairs = load_trained_pairs(parent_path, dataset)
        if trained_pairs and (parent_dataset := _load_parent_dataset(parent_path)):
            trained_pairs = trained_pairs.mark_overlaps([*dataset.validation, *dataset.test], dataset, parent_dataset)
        dataset = trained_pairs.remove_from_held_out(dataset) if trained_pairs else dataset
        inherited_credits = parent.card.credits
    dataset = replace(dataset, credits=tuple(sorted({*dataset.credits, *inherited_credits})))
    return dataset, trained_pairs or TrainedPairs(), parent


def _load_parent_dataset(model_path: Path) -> PairDataset | None:
    """Return the files that a model was trained on, if it is in its run directory and they are still at their path."""
    directory = RunDirectory(model_path.parent)
    if model_path != directory.generator or not directory.has_settings():
        return None
    card = directory.read_settings().card
    return load_recorded_dataset(card.data, card.image_size) if card.data.get("data") else None


def _build_trainer(
    method: Method,
    distribution: Distribution,
    directory: RunDirectory,
    trained_pairs: TrainedPairs,
    parent: Generator | None,
    cleanup: ExitStack,
) -> Trainer:
    config, dataset, hooks = method.config, method.dataset, method.hooks
    keras.utils.set_random_seed(config.seed)
    with distribution.scope():
        model = method.build_model()
        stages = method.build_stages(model)
    check_serializable(model.network)
    with use_precision_policy("float32"):
        snapshot = Snapshot(method.build_model())
    user_code = _describe_user_code(method, snapshot.model.network)
    if method.stored_run:
        _check_user_code(config, method.stored_run.user_code, user_code)
    if parent:
        method.load_initial_weights(model, parent)

    training_pairs, epoch_indices = method.list_training_pairs()
    trained_pairs |= TrainedPairs.from_pairs(training_pairs, dataset.validation)
    total_pair_count = len(training_pairs) + len(dataset.validation) + len(dataset.test)
    if training_pairs is not dataset.train:
        total_pair_count += len(dataset.train)

    def open_pipeline(pairs: Sequence[Pair]) -> InputPipeline:
        max_cache_bytes = config.cache_gigabytes * _BYTES_PER_GIGABYTE * len(pairs) / total_pair_count
        pipeline = InputPipeline(pairs, method.preparation, directory.path, max_cache_bytes)
        return cleanup.enter_context(closing(pipeline))

    augmentations = method.create_augmentations() if config.augment else ()
    training_data = TrainingData(
        open_pipeline(training_pairs), augmentations, epoch_indices, method.create_constant_tensors()
    )
    monitor = None
    if distribution.is_chief:
        own_pipeline = training_data.pipeline if training_pairs is dataset.train else open_pipeline(dataset.train)
        splits = {"training": ScoredSplit("training", own_pipeline, mask=method.target_mask)}
        for name in HELD_OUT_SPLITS:
            pairs, leaked = _select_scored_pairs(dataset, name, trained_pairs)
            if pairs:
                splits[name] = ScoredSplit(name, open_pipeline(pairs), leaked, method.target_mask)
        monitor = cleanup.enter_context(
            closing(Monitor(method, directory, snapshot, splits, trained_pairs, dataset.description))
        )
    trainer = Trainer(
        config, model, stages, training_data, distribution, directory, monitor, hooks.extra_losses, hooks.callbacks
    )
    if distribution.is_chief:
        flags = serialize_options(config)
        del flags["run_dir"]  # so that the directory can move
        directory.write_run(StoredRun(flags, method.card, user_code), dataset, trained_pairs)
    return trainer


def _select_scored_pairs(dataset: PairDataset, split: str, trained: TrainedPairs) -> tuple[list[Pair], list[bool]]:
    """Return the split's pairs that the model is not trained on, and for each whether it has seen the same ground.

    Only a data set's own split, which is never changed, can hold such pairs.
    """
    pairs = getattr(dataset, split)
    exposures = trained.find_exposures(pairs, dataset, include_validation=split == "test")
    indices = [index for index, exposure in enumerate(exposures) if exposure != Exposure.SAME_PAIR]
    if excluded_count := len(pairs) - len(indices):
        logger.info("%d %s pairs are not scored, because the model is trained on them.", excluded_count, split)
    return [pairs[index] for index in indices], [bool(exposures[index]) for index in indices]


def _describe_user_code(method: Method, network: keras.Model) -> dict[str, Any]:
    """Return JSON values that identify the caller's network and hooks, which flags do not describe."""
    description: dict[str, Any] = {}
    if getattr(method.config, "generator", None) or not registry.is_built_in(method.config.method):
        description["network"] = describe_architecture(json.loads(network.to_json()))
    if method.hooks.discriminator:
        description["discriminator"] = "custom"
    if method.hooks.extra_losses:
        description["extra_losses"] = sorted(method.hooks.extra_losses)
    return description


def _check_user_code(config: RunConfig, stored: dict[str, Any], current: dict[str, Any]) -> None:
    changes = [
        f"{name} was {stored.get(name)} and is now {current.get(name)}"
        for name in ("discriminator", "extra_losses")
        if stored.get(name) != current.get(name)
    ]
    if "network" in stored and (change := find_architecture_change(stored["network"], current["network"])):
        generator = getattr(config, "generator", None)
        origin = f"--generator={generator}" if generator else f"--method={config.method}"
        changes.append(f"{origin} builds another network ({change})")
    if changes:
        raise create_conflict_error(config.run_dir, changes)
