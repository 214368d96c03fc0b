"""Writes a generator as a SavedModel, verifies it, and only then gives it a version number."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import tensorflow as tf

from xview_tf.artifacts.provenance import embed_trained_pairs
from xview_tf.artifacts.trained_pairs import TrainedPairs
from xview_tf.config.records import list_model_versions, write_record
from xview_tf.errors import ConfigurationError, ResourceExhaustedError
from xview_tf.inference.exported_model import CARD_FILE, ExportedModel, validate_saved_model_path
from xview_tf.inference.keras_model import suits_litert, trace_render_function
from xview_tf.inference.sample_images import create_sample_images
from xview_tf.networks.convolution import use_portable_kernels
from xview_tf.networks.synthesis_generator import Generator
from xview_tf.serving.batch_norm_folding import fold_batch_norm
from xview_tf.serving.signature_graphs import build_signatures
from xview_tf.serving.verification import create_sample_requests, verify_signatures
from xview_tf.serving.warmup import write_warmup_requests

_STAGING_PREFIX = ".partial-export-"  # TF Serving ignores a directory whose name is not a number
_VERIFICATION_IMAGE_COUNT, _VERIFICATION_IMAGE_SIZE = 2, (72, 88)
_WARMUP_IMAGE_SIZE = (16, 16)


def publish_model(
    generator: Generator, versions_directory: Path, trained_pairs: TrainedPairs | None = None
) -> tuple[Path, float]:
    """Add a version. Return its directory, and its largest difference from `generator` in gray levels."""
    validate_saved_model_path(versions_directory.resolve(), ConfigurationError)
    with _create_staging_directory(versions_directory) as directory:
        try:
            write_saved_model(generator, directory)
        except tf.errors.OpError as error:  # TensorFlow's type for a failed write
            reason = error.message.partition("[Op:")[0].rpartition(";")[2].strip()
            raise ResourceExhaustedError(
                f"{versions_directory} could not be written ({reason}). Check the disk, and export again."
            ) from error
        if trained_pairs is not None:
            embed_trained_pairs(directory, trained_pairs)
        images = create_sample_images(_VERIFICATION_IMAGE_COUNT, _VERIFICATION_IMAGE_SIZE)
        max_difference = verify_signatures(generator, ExportedModel(directory).call, images)
        for path in filter(Path.is_file, directory.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        return _rename_to_next_version(directory, versions_directory), max_difference


def write_saved_model(generator: Generator, directory: Path) -> None:
    """Write the signatures, the card without its paths, and the warm-up requests to `directory`."""
    card = generator.card.redact_paths()
    with use_portable_kernels():
        folded = Generator(generator.preparation, fold_batch_norm(generator.network), generator.appearance_encoder)
        signatures = build_signatures(folded, card)
        module = tf.Module()
        if suits_litert(generator):  # `ExportedModel` converts this graph, which has static shapes and no loop.
            module.prepare_example = folded.preparation.graph.get_concrete_function()
            module.render_example = trace_render_function(folded, card.outputs, batch_size=1)
    # Tracking the variables and not the layers omits everything that the signatures do not read.
    variables = {variable.ref(): variable for function in signatures.values() for variable in function.variables}
    module.weights = list(variables.values())
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(directory), signatures, options)
    write_record(directory / CARD_FILE, card.to_record())
    write_warmup_requests(directory, create_sample_requests(card, create_sample_images(1, _WARMUP_IMAGE_SIZE)))


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a path in a hidden, locked directory under `parent`, and remove those that killed exports left."""
    parent.mkdir(parents=True, exist_ok=True)
    for lock_path in parent.glob(f"{_STAGING_PREFIX}*/lock"):
        with suppress(filelock.Timeout):  # A running export holds its lock.
            filelock.FileLock(lock_path).acquire(blocking=False).lock.release()
            shutil.rmtree(lock_path.parent, ignore_errors=True)
    with (
        tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=parent) as temporary_directory,
        filelock.FileLock(Path(temporary_directory, "lock")),
    ):
        # A subdirectory, because the temporary directory's own permissions would exclude the server's user.
        yield Path(temporary_directory, "model")


def _rename_to_next_version(directory: Path, versions_directory: Path) -> Path:
    while True:
        latest_version = max((int(path.name) for path in list_model_versions(versions_directory)), default=0)
        target = versions_directory / str(latest_version + 1)
        try:
            return directory.rename(target)
        except OSError:
            if not target.exists():  # Otherwise a concurrent export has just taken this number.
                raise
