"""Writes missing and outdated labels to the directories from which training reads them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from xview_tf.config.records import read_record, write_record
from xview_tf.data import selection
from xview_tf.data.config import DataConfig
from xview_tf.data.dataset_index import DatasetIndex
from xview_tf.data.file_discovery import find_subdirectories, list_relative_images
from xview_tf.data.file_pair import FilePair
from xview_tf.data.images import encode_png
from xview_tf.data.loading import create_pair_reader, list_entries
from xview_tf.data.pairs import LABEL_VIEWS
from xview_tf.data.validation import check_files
from xview_tf.errors import ConfigurationError
from xview_tf.labelling.result import LabelResult
from xview_tf.labelling.segmenter import Segmenter
from xview_tf.utils.digests import compute_sha256
from xview_tf.utils.output_ledger import OutputLedger
from xview_tf.utils.progress import create_progress_bar

logger = logging.getLogger(__name__)

_RECORD_NAME = "labelled_by.json"
_SPLIT_FLAGS = ("resplit", "test_share", "validation_share", "split_seed", "place_pattern", "tile_metres")


def write_labels(config: DataConfig, views: Sequence[str], model_name: str, input_side: int | None) -> LabelResult:
    """Label `views` ("ground", "aerial") of the pairs in every split.

    Raises:
        ConfigurationError: The model is unusable, the data has its own labels and `config.labels_dir` is not set, or a
            label directory is read-only or holds another model's labels.
    """
    index = _index_images(config)
    reader = create_pair_reader(index, config)
    check_files(index, reader)
    for note in index.notes:
        logger.info(note)
    # These flags are accepted so that label and train can share their data flags.
    if flags := [f"--{name}" for name in _SPLIT_FLAGS if getattr(config, name) != getattr(DataConfig(), name)]:
        logger.info("Every split is labelled, so the labels are valid with any value of %s.", ", ".join(flags))
    segmenter = Segmenter(model_name, reader.palette, input_side)
    if segmenter.unmatched_classes:
        logger.warning("The palette lacks these of the model's classes: %s.", ", ".join(segmenter.unmatched_classes))

    root = config.labels_dir or index.root
    jobs = []
    for split_directory in dict.fromkeys(entry.split_directory for entry in index.entries):
        pairs = [reader.create_pair(entry) for entry in index.entries if entry.split_directory == split_directory]
        for view in views:
            name = f"{view}_labels"
            directory = root / split_directory / find_subdirectories(root / split_directory, [name]).get(name, name)
            existing_files = list_relative_images(directory, recursive=True) if directory.is_dir() else {}
            if existing_files:
                _validate_record(directory, segmenter)
            jobs.append((pairs, view, directory, existing_files))
    written_paths = [path for job in jobs for path in _write_directory(segmenter, *job)]
    return LabelResult(written_paths, root, kept_count=len(index.entries) * len(views) - len(written_paths))


def _index_images(config: DataConfig) -> DatasetIndex:
    if config.data is None:
        raise ConfigurationError("--data is required: the built-in town already has exact labels.")
    index = list_entries(config)
    for view in LABEL_VIEWS:
        if not config.labels_dir and any(view in entry.files for entry in index.entries):
            raise ConfigurationError(
                f"{config.data} has its own {view}. To generate others, pass --labels_dir=NEW_DIRECTORY "
                "to both label and train."
            )
        index.drop_view(view)
    selection.select_entries(index, config)
    return index


def _write_directory(
    segmenter: Segmenter, pairs: Sequence[FilePair], view: str, directory: Path, existing_files: dict[str, str]
) -> list[Path]:
    """Write the labels of `pairs` that are missing or outdated. `existing_files` maps pair names to file names."""
    if not (existing_files and (directory / _RECORD_NAME).is_file()):
        _write_record(directory, segmenter)
    written_paths = []
    with OutputLedger(directory, "label") as ledger:
        recorded_images = {(name, tags.get("image")) for name, tags in ledger.list_entries()}
        recorded_names = {name for name, _ in recorded_images}
        for pair in create_progress_bar(pairs, desc=directory.name, unit="image"):
            name = existing_files.get(pair.name, f"{pair.name}.png")
            if pair.name in existing_files and name not in recorded_names:
                continue
            image_digest = compute_sha256(pair.get_path(view))
            if pair.name in existing_files:
                if (name, image_digest) in recorded_images:
                    continue
                if ledger.read_tags(name) is None:
                    logger.warning("Kept the edited label %s, although its image has changed.", directory / name)
                    continue
            labels = segmenter.predict_labels(pair.read([view])[view])
            written_paths.append(ledger.write_file(name, encode_png(labels), image=image_digest))
    return written_paths


def _describe_segmenter(segmenter: Segmenter) -> dict[str, object]:
    """Return the settings that determine the labels."""
    return {"sha256": segmenter.digest, "size": segmenter.input_side, "palette": segmenter.palette.key}


def _validate_record(directory: Path, segmenter: Segmenter) -> None:
    """Raise `ConfigurationError` if the labels in `directory` were generated with other settings."""
    if not (directory / _RECORD_NAME).is_file():
        return
    record = read_record(directory / _RECORD_NAME)
    if any(record.get(key) != value for key, value in _describe_segmenter(segmenter).items()):
        raise ConfigurationError(
            f"{directory} holds labels from another model, size or palette (--segmenter={record.get('segmenter')} "
            f"--segmenter_size={record.get('size')}). Use those, pass a new --labels_dir, or remove the directory."
        )


def _write_record(directory: Path, segmenter: Segmenter) -> None:
    try:
        write_record(directory / _RECORD_NAME, {"segmenter": segmenter.public_name, **_describe_segmenter(segmenter)})
    except OSError as error:
        raise ConfigurationError(f"Cannot write to {directory}: {error.strerror}. Pass a --labels_dir.") from error
