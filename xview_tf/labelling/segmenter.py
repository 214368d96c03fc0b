"""Semantic segmentation with an ONNX model that maps (batch, 3, height, width) to (batch, class, height, width)."""

import math
import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from xview_tf.config.image_size import MAX_IMAGE_SIDE, Size
from xview_tf.config.records import read_record
from xview_tf.data.labels import PALETTES, Palette
from xview_tf.errors import ConfigurationError
from xview_tf.labelling.model_files import CONFIG_NAMES, locate_model, open_session
from xview_tf.utils.digests import compute_sha256

_DEFAULT_PREPROCESSING = {
    "size": 512,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": (0.485, 0.456, 0.406),
    "image_std": (0.229, 0.224, 0.225),
}
_BACKBONE_STRIDE = 32
_PROBE_SIDE = 128  # of the input that reveals the class count
_MAX_ARGMAX_PIXELS = 2**21  # larger labels are upsampled after the argmax
_CITYSCAPES_CLASS_COUNTS = (19, 20)  # without and with void
# The ADE20K and Pascal VOC names of Cityscapes classes.
_CLASS_SYNONYMS = {
    "building": ("house", "skyscraper", "tower", "hovel"),
    "fence": ("railing",),
    "motorcycle": ("minibike", "motorbike"),
    "car": ("van",),
    "pole": ("streetlight",),
    "sidewalk": ("path",),
    "terrain": ("grass", "earth", "field", "sand", "hill", "land", "mountain"),
    "traffic sign": ("signboard",),
    "vegetation": ("tree", "plant", "palm"),
}


class Segmenter:
    """A pretrained model whose classes are mapped to those of `palette`.

    Attributes:
        public_name: The hub name, or the last component of a local path.
        digest: The SHA-256 of the ONNX file.
        input_side: The square root of the input's pixel count. A model's fixed input dimensions take precedence.
        unmatched_classes: The model's classes that `palette` lacks. They become void, or are never predicted.
    """

    def __init__(self, name: str, palette: Palette, input_side: int | None = None) -> None:
        self._name, self.palette = name, palette
        local_path, model_path = Path(name).expanduser(), locate_model(name)
        self.public_name = local_path.absolute().name if local_path.exists() else name
        self.digest = compute_sha256(model_path)
        self._session = open_session(model_path)
        self._input = self._session.get_inputs()[0]

        directory = model_path.parent.parent if model_path.parent.name == "onnx" else model_path.parent
        model_config, preprocessor_config = (
            read_record(directory / file) if (directory / file).is_file() else {} for file in CONFIG_NAMES
        )
        try:
            default_side, self._scale, self._offset = _parse_preprocessing(preprocessor_config)
            class_names = {int(index): str(label) for index, label in model_config.get("id2label", {}).items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise ConfigurationError(f"{' or '.join(CONFIG_NAMES)} in {directory} is invalid ({error}).") from error
        self.input_side = input_side or default_side
        self._validate_input_side(is_explicit=input_side is not None)
        class_count = len(self._compute_logits(np.zeros((8, 8, 3), np.uint8), min(self.input_side, _PROBE_SIDE)))
        self._palette_indices, self.unmatched_classes = self._match_classes(class_names, class_count)

    def predict_labels(self, image: np.ndarray) -> np.ndarray:
        """Return the labels of a uint8 RGB `image`, with the same shape, in the palette's colors."""
        height, width = image.shape[:2]
        logits = self._compute_logits(image, self.input_side)
        scale = min(1, math.sqrt(_MAX_ARGMAX_PIXELS / (height * width)))
        size = math.ceil(height * scale), math.ceil(width * scale)
        max_logits, indices = np.full(size, -np.inf, np.float32), np.zeros(size, np.uint8)
        # Classes are upsampled one at a time, so that memory use is independent of their count.
        for output_index, palette_index in self._palette_indices.items():
            class_logits = cv2.resize(logits[output_index], size[::-1], interpolation=cv2.INTER_LINEAR)
            indices[class_logits > max_logits] = palette_index
            np.maximum(max_logits, class_logits, out=max_logits)
        return self.palette.colorize(cv2.resize(indices, (width, height), interpolation=cv2.INTER_NEAREST_EXACT))

    def _validate_input_side(self, is_explicit: bool) -> None:
        if self.input_side > MAX_IMAGE_SIDE:
            raise ConfigurationError(f"--segmenter_size={self.input_side} exceeds the limit of {MAX_IMAGE_SIDE}.")
        height, width = self._input.shape[2:]
        is_fixed = isinstance(height, int) and isinstance(width, int)
        if is_explicit and is_fixed and self.input_side != round(math.sqrt(height * width)):
            raise ConfigurationError(
                f"--segmenter_size={self.input_side} has no effect, because --segmenter={self._name} has a fixed input "
                f"of {height}x{width}. Remove --segmenter_size."
            )

    def _compute_input_size(self, image: np.ndarray, side: int) -> Size:
        scale = side / math.sqrt(image.shape[0] * image.shape[1])
        height, width = (
            fixed if isinstance(fixed, int) else max(1, round(length * scale / _BACKBONE_STRIDE)) * _BACKBONE_STRIDE
            for fixed, length in zip(self._input.shape[2:], image.shape[:2], strict=True)
        )
        return height, width

    def _compute_logits(self, image: np.ndarray, side: int) -> np.ndarray:
        """Return float32 logits with shape (class, height, width), at the model's output resolution."""
        resized = Image.fromarray(image).resize(self._compute_input_size(image, side)[::-1], Image.Resampling.BILINEAR)
        pixels = np.asarray(resized, np.float32) * self._scale - self._offset
        try:
            logits = self._session.run(None, {self._input.name: pixels.transpose(2, 0, 1)[None].copy()})[0]
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ConfigurationError(
                f"--segmenter={self._name} fails on an input of {resized.height}x{resized.width} "
                f"({str(error).splitlines()[0]}). Try another --segmenter_size."
            ) from error
        if logits.ndim != 4 or logits.dtype.kind != "f" or not np.isfinite(logits).all():
            raise ConfigurationError(
                f"--segmenter={self._name} must return finite logits of shape N×classes×h×w, but returns "
                f"{logits.dtype} of shape {logits.shape}. Use a semantic segmentation model."
            )
        return logits[0].astype(np.float32)

    def _match_classes(self, names: dict[int, str], class_count: int) -> tuple[dict[int, int], list[str]]:
        """Return the palette index for each output index that can be predicted, and the unmatched class names."""
        is_unnamed = all(re.fullmatch(r"LABEL_\d+", name) for name in names.values())
        if is_unnamed and class_count in _CITYSCAPES_CLASS_COUNTS:
            names = dict(enumerate(PALETTES["cityscapes"].names[:class_count]))
        if sorted(names) != list(range(class_count)):
            raise ConfigurationError(
                f"--segmenter={self._name} has {class_count} classes, not Cityscapes' 19. "
                'Name them all in a config.json beside it: {"id2label": {"0": "road", ...}}.'
            )
        indices_by_name = {name.lower(): index for index, name in enumerate(self.palette.names)}
        for name in _CLASS_SYNONYMS.keys() & indices_by_name.keys():
            indices_by_name = dict.fromkeys(_CLASS_SYNONYMS[name], indices_by_name[name]) | indices_by_name
        matches, unmatched_outputs = {}, []
        for output_index, name in names.items():
            first_name = name.lower().replace("_", " ").split(",")[0].strip()
            if first_name in indices_by_name:
                matches[output_index] = indices_by_name[first_name]
            else:
                unmatched_outputs.append(output_index)
        if len(set(matches.values())) < 2:
            raise ConfigurationError(
                f"The palette lacks the classes of --segmenter={self._name}, such as {names[0]}. "
                "List them in a --palette file, or use another model."
            )
        if "void" in indices_by_name:
            matches |= dict.fromkeys(unmatched_outputs, indices_by_name["void"])
        return matches, [names[output_index] for output_index in unmatched_outputs]


def _parse_preprocessing(config: dict[str, Any]) -> tuple[int, Any, Any]:
    """Return the input side, and the scale and offset for `pixels * scale - offset`, from a preprocessor config."""
    values: dict[str, Any] = _DEFAULT_PREPROCESSING | {key: value for key, value in config.items() if value is not None}
    size = values["size"]
    side = int(min(filter(None, size.values())) if isinstance(size, dict) else size)
    mean, stddev = (values["image_mean"], values["image_std"]) if values["do_normalize"] else (0, 1)
    scale = np.float32(values["rescale_factor"] if values["do_rescale"] else 1) / np.float32(stddev)
    return side, scale, np.float32(mean) / np.float32(stddev)
