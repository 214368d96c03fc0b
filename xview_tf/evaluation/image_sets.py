"""Real and generated images that are not part of a data set: directories, and arrays in memory."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from xview_tf.artifacts.trained_pairs import TrainedPairs
from xview_tf.data.file_discovery import list_relative_images
from xview_tf.data.identity import PairIdentity, identify_images
from xview_tf.data.labels import Palette, load_palette
from xview_tf.data.loading import load_image_pairs
from xview_tf.data.pairs import Pair
from xview_tf.errors import ConfigurationError, InvalidInputError
from xview_tf.evaluation.evaluation_set import EvaluationSet
from xview_tf.evaluation.options import SAT2DENSITY_SIZE, Options
from xview_tf.geometry.cameras import DEFAULT_POSE
from xview_tf.inference.interface import load_image
from xview_tf.utils.text import format_count

SEGMENTATION_PREFIX = "segmentation/"
_AUXILIARY_PREFIXES = (SEGMENTATION_PREFIX, "height/", "depth/")  # the other outputs of xview_tf.predict

# A uint8 array of shape (count, height, width, 3), or a sequence of RGB uint8 arrays or PIL images.
type Images = np.ndarray | Sequence[np.ndarray | Image.Image]


@dataclass(frozen=True, slots=True, eq=False)
class ArrayPair(Pair):
    """A real image in memory, named by its index."""

    images: Images

    def read(self, views: Collection[str]) -> dict[str, np.ndarray]:
        return {"ground": read_array(self.images, self.name, "real")}

    def compute_fingerprint(self) -> str:
        return str(self.compute_identity())

    def compute_identity(self) -> PairIdentity:
        return identify_images(self.name, self.read(["ground"]))


def read_array(images: Images, name: str, parameter: str) -> np.ndarray:
    """Return a copy of the image whose index is `name`. `parameter` names `images` in an error."""
    try:
        return np.array(load_image(images[int(name)]), order="C")
    except InvalidInputError as error:
        raise InvalidInputError(f"{parameter}[{name}]: {error}") from error


def list_directory_images(directory: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Return the relative paths of the images and of their segmentations in `directory`, by image name."""
    files = list_relative_images(directory, recursive=True)
    images = {name: file for name, file in files.items() if not name.startswith(_AUXILIARY_PREFIXES)}
    if not images:
        raise InvalidInputError(f"{directory} contains no images. Check the path.")
    segmentations = {name: files[SEGMENTATION_PREFIX + name] for name in images if SEGMENTATION_PREFIX + name in files}
    if segmentations and (missing := images.keys() - segmentations.keys()):
        raise InvalidInputError(
            f"{directory / SEGMENTATION_PREFIX} lacks {format_count(len(missing), 'image')}, such as {min(missing)}. "
            "Add them, or move that directory away."
        )
    return images, segmentations


def create_image_set(real: Path | Images, options: Options) -> EvaluationSet:
    """Return the evaluation set of `--real`, or of real images in memory."""
    palette = load_palette(options.dataset.palette or "cityscapes")
    place_pattern = options.dataset.place_pattern
    pairs: Sequence[Pair]
    if isinstance(real, Path):
        pairs, has_labels = _load_directory(real, palette, place_pattern)
        origin = real.resolve().name
    elif place_pattern or not len(real):
        raise ConfigurationError(f"real has {len(real)} images. Pass at least one, and no place_pattern with arrays.")
    else:
        pairs = [ArrayPair(str(index), str(index), DEFAULT_POSE, real) for index in range(len(real))]
        has_labels, origin = False, "memory"
    if options.dataset.palette and not has_labels:
        raise ConfigurationError(f"--palette is not used: the real images have no {SEGMENTATION_PREFIX}. Remove it.")
    training_pairs: Sequence[Pair] = []
    leaked_pairs = None
    if options.training_images:
        training_pairs, _ = _load_directory(options.training_images, palette, place_pattern, prefix="train/")
        location_ids = {pair.location_id for pair in training_pairs}
        exposures = TrainedPairs.from_pairs(training_pairs).find_exposures(pairs)
        leaked_pairs = [
            pair
            for pair, exposure in zip(pairs, exposures, strict=True)
            if exposure or pair.location_id in location_ids
        ]
    return EvaluationSet(
        description=f"{format_count(len(pairs), 'real image')} from {origin}.",
        pairs=pairs,
        training_pairs=training_pairs,
        leaked_pairs=leaked_pairs,
        vehicle_pairs=training_pairs,
        palette=palette,
        has_labels=has_labels,
        protocol=options.protocol,
        image_size=SAT2DENSITY_SIZE if options.protocol == "sat2density" else options.image_size,
    )


def _load_directory(
    directory: Path, palette: Palette, place_pattern: str | None, prefix: str = ""
) -> tuple[list[Pair], bool]:
    """Return the directory's pairs, and whether they have labels."""
    images, segmentations = list_directory_images(directory)
    files = {name: {"ground": file} for name, file in images.items()}
    for name, file in segmentations.items():
        files[name]["ground_labels"] = file
    return load_image_pairs(directory, files, palette, place_pattern, prefix), bool(segmentations)
