"""Converts files of earlier formats to the current one when they are read. No other module knows those formats.

Format 1 implied a card's preprocessing by its method's name, numbered a checkpoint's variables, and identified pairs
by name, with the digests of a few training tiles. Format 2 declares, names and records all of these.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xview_tf.artifacts.architecture import describe_architecture
from xview_tf.artifacts.keras_archive import read_layer_config
from xview_tf.artifacts.trained_pairs import TrainedPairs
from xview_tf.config.records import read_json, read_record, validate_record_version, write_record
from xview_tf.data.pairs import HELD_OUT_SPLITS, Pair, PairDataset
from xview_tf.data.stored_split import StoredSplit
from xview_tf.errors import StoredModelError
from xview_tf.utils.output_ledger import OutputLedger

if TYPE_CHECKING:
    from xview_tf.artifacts.model_card import ModelCard

ARTIFACT_VERSION = 2

# The behavior of format-1 runs that were written before these flags existed.
_OMITTED_FLAGS = {"texture": False, "mix_town": False, "weight_decay": 0.0, "mask_vehicle": False}
# Likewise, of format 2.
_OMITTED_GEO_GAN_FLAGS = {"scene_grid": "rays", "synthesis": "plain", "recipe": 1, "mean_matching_weight": 0.0}
_NAMES_DIGEST_LENGTH = 16


def migrate_card(record: Any, origin: str) -> dict[str, Any]:
    """Return the fields of a stored `ModelCard`."""
    version, values = _split_version(record, origin)
    if version == 1:
        method = str(values.get("method"))
        preprocessing = "rays" if method == "geo" else "warped" if method.startswith("h_") else "resized"
        return {"preprocessing": preprocessing, "has_region_masks": method == "h_regions"} | values
    return values


def migrate_settings(record: Any, path: Path, generator_path: Path) -> dict[str, Any]:
    """Return the "settings", "card" and "user_code" of `settings.json`."""
    version, values = _split_version(record, str(path))
    if version == 1:
        values |= {"settings": _OMITTED_FLAGS | values["settings"], "user_code": {}}
        if values["settings"].get("generator") and generator_path.is_file():
            values["user_code"] = {"network": describe_architecture(read_layer_config(generator_path, "network"))}
    if values["settings"].get("method") == "geo_gan":
        values |= {"settings": _OMITTED_GEO_GAN_FLAGS | values["settings"]}
    return values


def migrate_split(record: Any, path: Path, settings_path: Path) -> dict[str, Any]:
    """Return the content of `held_out.json` as `StoredSplit.from_record` takes it."""
    version, values = _split_version(record, str(path))
    if version == 1:
        tile_digests = read_json(settings_path, StoredModelError)["card"].get("landmarks", {}).values()
        unknown_digests = {split: [""] * len(values[split]) for split in HELD_OUT_SPLITS}
        values["digests"] = {"train": list(tile_digests), **unknown_digests}
    return values


def migrate_checkpoint(
    record: Any, archive_keys: Collection[str], groups: Mapping[str, Iterable[str]], origin: str
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return a checkpoint's progress, and the archive's key for each "GROUP/NAME" that it holds.

    Args:
        record: The archive's "progress", decoded from JSON.
        groups: The variables' names by group, in the order that Keras lists the variables.
    """
    version, progress = _split_version(record, origin)
    if version == 1:
        keys = {f"{group}/{name}": f"{group}.{index}" for group in groups for index, name in enumerate(groups[group])}
        return progress, keys
    return progress, {key: key for key in archive_keys if key != "progress"}


def migrate_pair_directory(directory: Path) -> None:
    """Record the unedited outputs of a format-1 `prepare` in a ledger, so that a rerun may replace them."""
    settings_path = directory / "prepare.json"
    settings = read_record(settings_path) if settings_path.is_file() else {}
    if "manifest_sha256" not in settings:
        return
    manifest_digest = settings.pop("manifest_sha256")
    with OutputLedger(directory, "prepare") as ledger:
        reports = (directory / name for name in ("manifest.csv", "rejected.csv", "contact_sheet.jpg"))
        for path in filter(Path.is_file, [*reports, *directory.glob("aerial/**/*.png")]):
            content = path.read_bytes()
            is_edited_manifest = path.name == "manifest.csv" and hashlib.sha256(content).hexdigest() != manifest_digest
            is_edited_tile = path.suffix == ".png" and b"tEXtxview_tf " not in content
            if not (is_edited_manifest or is_edited_tile):
                ledger.write_file(path.relative_to(directory).as_posix(), content)
    write_record(settings_path, settings)


def recover_trained_pairs(
    card: ModelCard, split: StoredSplit | None, dataset: PairDataset | None, origin: str
) -> TrainedPairs | None:
    """Return the pairs that a format-1 model has seen, or None if its data is neither at its path nor `dataset`.

    Args:
        split: The split of the model's run directory, if it is still in one.

    Raises:
        StoredModelError: Without `split`, the data's seeded split is no longer the one that the model held out.
    """
    from xview_tf.data.loading import load_recorded_dataset  # reading a card must not import every layout

    candidates = filter(None, (load_recorded_dataset(card.data, card.image_size), dataset))
    own_dataset = next((candidate for candidate in candidates if _is_own_dataset(card, candidate)), None)
    if not own_dataset:
        return None
    if split:
        own_dataset = split.restore(own_dataset)
    else:
        for name in own_dataset.seeded_splits:
            if card.held_out.get(name) not in (None, _compute_names_digest(getattr(own_dataset, name))):
                raise StoredModelError(
                    f"The data's {name} pairs are not those that {origin} held out, so it may have been trained on "
                    "them. Pass its run directory, or the files and data flags that it had."
                )
    return TrainedPairs.from_pairs(own_dataset.train, own_dataset.validation)


def _is_own_dataset(card: ModelCard, dataset: PairDataset) -> bool:
    if not card.landmarks:  # The town has none, and neither has a card from before they existed.
        return bool(card.data.get("data")) == (dataset.layout != "town")
    tile_digests = set(card.landmarks.values())
    return any(f"{pair.compute_identity().tile:016x}" in tile_digests for pair in dataset.list_pairs())


def _compute_names_digest(pairs: Iterable[Pair]) -> str:
    names = sorted(pair.name for pair in pairs)
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:_NAMES_DIGEST_LENGTH]


def _split_version(record: Any, origin: str) -> tuple[int, dict[str, Any]]:
    values = validate_record_version(record, origin, ARTIFACT_VERSION, StoredModelError)
    return record.get("format_version", 1), values
