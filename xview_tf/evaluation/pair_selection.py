"""Selects the pairs of a data set to score, by the flags and by what the models were trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from xview_tf.artifacts.provenance import load_trained_pairs
from xview_tf.artifacts.trained_pairs import Exposure, TrainedPairs
from xview_tf.config.image_size import Size
from xview_tf.config.options import build_options, flatten_options
from xview_tf.data.config import DataConfig
from xview_tf.data.identity import PairIdentity
from xview_tf.data.labels import PALETTES
from xview_tf.data.loading import load_dataset
from xview_tf.data.pairs import Pair, PairDataset
from xview_tf.data.shared_ground import find_shared_ground
from xview_tf.errors import ConfigurationError, UserError
from xview_tf.evaluation.evaluation_set import EvaluationSet
from xview_tf.evaluation.model_inputs import resolve_reference_card, resolve_source_format, validate_pairs
from xview_tf.evaluation.options import Options
from xview_tf.evaluation.provenance import Provenance
from xview_tf.geometry.cameras import Panorama
from xview_tf.utils.text import format_count

_LABEL_FLAGS = ("labels_dir", "palette")
_PATH_FLAGS = ("data", "train_list", "test_list", *_LABEL_FLAGS)  # a model outside its run directory lacks these
_NON_SPLIT_FLAGS = ("data", "layout", *_LABEL_FLAGS)


def create_dataset_set(options: Options, models: Mapping[str, Provenance]) -> EvaluationSet:
    """Return the evaluation set for a data set. The models supply every flag that was not passed, and must agree.

    A seeded split loses the pairs whose ground any model has seen. The data's own split keeps them, as its leak.
    """
    cards = {name: model.card for name, model in models.items()}
    reference_card = resolve_reference_card(options, cards)
    source_format = resolve_source_format(options, reference_card, cards)
    selector = _PairSelector(options, models, reference_card.image_size)
    dataset = selector.dataset
    pairs, leaked_pairs = selector.select_pairs()
    if not pairs:
        reasons = " ".join([selector.description, *selector.notes])
        raise ConfigurationError(f"There are no unseen {options.split} pairs. {reasons} Change --split or --data.")
    for name, card in cards.items():
        validate_pairs(name, card, pairs, dataset)
    training_pairs = selector.select_training_pairs()
    geometries = [dataset.geometry, *(card.geometry for card in cards.values())]
    return EvaluationSet(
        description=selector.description,
        pairs=pairs,
        training_pairs=training_pairs,
        leaked_pairs=leaked_pairs,
        palette=PALETTES[dataset.palette],
        has_labels=f"{reference_card.target_view}_labels" in dataset.views,
        protocol=options.protocol,
        image_size=reference_card.image_size,
        reference_card=reference_card,
        source_format=source_format,
        layout=dataset.layout,
        has_seeded_split=options.split in dataset.seeded_splits,
        shows_panoramas=dataset.layout != "town" and any(isinstance(geometry, Panorama) for geometry in geometries),
        vehicle_pairs=dataset.train,
        notes=selector.notes,
    )


class _PairSelector:
    """Loads the data set, and compares it with each model's training data."""

    def __init__(self, options: Options, models: Mapping[str, Provenance], image_size: Size) -> None:
        self.notes: list[str] = []
        self._options, self._models, self._image_size = options, models, image_size
        self._datasets: dict[DataConfig, PairDataset] = {}
        self._flags = options.get_explicit_data_flags()
        if options.dataset.data:
            self._flags["data"] = options.dataset.data.resolve()
        self._trained_pairs: dict[str, TrainedPairs | None] = {}
        self._own_models: dict[str, Provenance] = {}  # those that supply the data flags
        for name, model in models.items():
            self._add_model(name, model)
        self._config = _merge_data_configs(self._flags, self._own_models)
        self.dataset = self._load_dataset(self._config)
        self.description = self.dataset.description

    def select_pairs(self) -> tuple[Sequence[Pair], Sequence[Pair] | None]:
        """Return the pairs to score, and those of them that training has seen (None without training pairs)."""
        split, dataset = self._options.split, self.dataset
        is_seeded = split in dataset.seeded_splits
        pairs = self._restore_split() if is_seeded or split == "train" else getattr(dataset, split)
        seen_ids: set[int] = set()
        for name, trained_pairs in self._trained_pairs.items():
            if trained_pairs is None:
                continue
            if other_dataset := self._load_other_dataset(self._models[name]):
                trained_pairs = trained_pairs.mark_overlaps(pairs, dataset, other_dataset)
            exposures = trained_pairs.find_exposures(pairs, dataset, include_validation=split == "test")
            seen = [pair for pair, exposure in zip(pairs, exposures, strict=True) if exposure]
            seen_ids.update(map(id, seen))
            if seen and split != "train":
                self.notes.append(
                    f"{name} or an --init_from ancestor was trained on the ground of {len(seen):,} of "
                    f"{format_count(len(pairs), f'{split} pair')}. "
                    + ("These are not scored." if is_seeded else "These are scored, since the split is the data's own.")
                )
        if is_seeded:
            pairs = [pair for pair in pairs if id(pair) not in seen_ids]
        if self._models and all(self._trained_pairs.values()):
            return pairs, [pair for pair in pairs if id(pair) in seen_ids]
        references = [*dataset.train, *(dataset.validation if split == "test" else [])]
        is_shared = find_shared_ground(pairs, references)
        leaked = [pair for pair, shared in zip(pairs, is_shared, strict=True) if shared or id(pair) in seen_ids]
        return pairs, leaked if references or leaked else None

    def select_training_pairs(self) -> Sequence[Pair]:
        """Return the available pairs that updated the models' weights, or else the data's training split."""
        pairs_by_identity: dict[PairIdentity, Pair] = {}
        for name, trained_pairs in self._trained_pairs.items():
            if trained_pairs is None:
                continue
            candidates = self.dataset.list_pairs()
            if other_dataset := self._load_other_dataset(self._models[name]):
                candidates += other_dataset.list_pairs()
            exposures = trained_pairs.find_exposures(candidates, include_validation=False)
            for pair, exposure in zip(candidates, exposures, strict=True):
                if exposure == Exposure.SAME_PAIR:
                    pairs_by_identity.setdefault(pair.compute_identity(), pair)
        if self._models and self.dataset.train and not pairs_by_identity:
            self.notes.append(
                "The models' training pairs are not available, so the mean image and the memorization check use this "
                "data's training split."
            )
        return list(pairs_by_identity.values()) or self.dataset.train

    def _add_model(self, name: str, model: Provenance) -> None:
        """Find the model's trained pairs, and whether `--data` has some of them, under any path or name."""
        path_flags = {flag: value for flag, value in self._flags.items() if flag in _PATH_FLAGS}
        is_comparable = model.data_config.data is not None or "data" not in path_flags
        dataset = self._try_loading(replace(model.data_config, **path_flags)) if is_comparable else None
        trained_pairs = self._trained_pairs[name] = load_trained_pairs(model.path, dataset)
        has_same_content = dataset is not None and (
            (model.split is not None and model.split.matches_dataset(dataset))
            or (trained_pairs is not None and Exposure.SAME_PAIR in trained_pairs.find_exposures(dataset.list_pairs()))
        )
        if has_same_content or path_flags.get("data") in (None, model.data_config.data):
            self._own_models[name] = model
        if not has_same_content:
            self.notes.append(f"{name} was trained on other data.")

    def _restore_split(self) -> Sequence[Pair]:
        """Return the pairs that every run has in the split. A data flag that changes the split takes precedence."""
        split = self._options.split
        restored_splits = []
        for model in self._own_models.values():
            recorded_flags = flatten_options(model.data_config)
            changed_flags = {flag for flag, value in self._flags.items() if value != recorded_flags[flag]}
            if model.split and changed_flags.issubset(_NON_SPLIT_FLAGS) and model.split.matches_dataset(self.dataset):
                restored = model.split.restore(self.dataset)
                self.description = restored.description
                restored_splits.append(getattr(restored, split))
        pairs, *others = restored_splits or [getattr(self.dataset, split)]
        common_ids = set(map(id, pairs)).intersection(*(map(id, other) for other in others))
        return [pair for pair in pairs if id(pair) in common_ids]

    def _load_other_dataset(self, model: Provenance) -> PairDataset | None:
        """Return the model's data unless it is the scored data: the town, or what is at its run directory's path."""
        config = model.data_config
        has_path = config.data is None or config.data.is_absolute()
        return self._try_loading(config) if has_path and config.data != self._config.data else None

    def _load_dataset(self, config: DataConfig) -> PairDataset:
        """Load each configuration once. A flag that was passed must be used; one that a model supplies need not be."""
        if config not in self._datasets:
            stored_flags = [
                flag for flag, value in flatten_options(config).items() if (flag, value) not in self._flags.items()
            ]
            self._datasets[config] = load_dataset(config, self._image_size, stored_flags)
        return self._datasets[config]

    def _try_loading(self, config: DataConfig) -> PairDataset | None:
        try:
            return self._load_dataset(config)
        except UserError:
            return None


def _merge_data_configs(flags: Mapping[str, Any], models: Mapping[str, Provenance]) -> DataConfig:
    """Return the data flags that `models` share, overridden by `flags`."""
    if not models:
        return build_options(DataConfig, flags)
    configs = {name: model.data_config for name, model in models.items()}
    # Labels do not affect the split, and a model may have been trained without them.
    label_flags = {
        flag: value for flag in _LABEL_FLAGS for config in configs.values() if (value := getattr(config, flag))
    }
    (first_name, first), *others = (
        (name, replace(config, **{**label_flags, **flags})) for name, config in configs.items()
    )
    for name, other in others:
        for flag, value in flatten_options(other).items():
            if value != getattr(first, flag):
                raise ConfigurationError(
                    f"{name} was trained with --{flag}={value} and {first_name} with {getattr(first, flag)}, so their "
                    f"test pairs differ. Pass --{flag}, or score them in separate commands."
                )
    if first.data and not first.data.exists() and "data" not in flags:
        if not first.data.is_absolute():
            raise ConfigurationError(f"Outside its run directory, {first_name} has no data path. Pass --data=PATH.")
        raise ConfigurationError(f"{first_name} was trained on {first.data}, which does not exist. Pass --data=PATH.")
    return first
