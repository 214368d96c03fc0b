"""Loads pretrained weights from a file, a timm model directory or the Hugging Face hub."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors

from xview_tf.errors import ConfigurationError, InvalidInputError, UnavailableError
from xview_tf.networks.backbones.downloads import download_hub_file
from xview_tf.networks.backbones.torch_files import read_state_dict
from xview_tf.utils.digests import compute_sha256

RESNET_ARCHITECTURES = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
_TIMM_FILE_NAMES = ("config.json", "model.safetensors")
_WEIGHTS_SUFFIXES = (".safetensors", ".tar", ".pth", ".pt", ".bin")

type StateDict = dict[str, np.ndarray]


@dataclass(frozen=True)
class Weights:
    """A state dict with PyTorch's key names, and the normalization of its RGB input in [0, 1]."""

    name: str
    sha256: str  # of the file
    arrays: StateDict
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    stddev: tuple[float, ...] = (0.229, 0.224, 0.225)

    @property
    def is_alexnet(self) -> bool:
        return "features.0.weight" in self.arrays


def load_weights(name_or_path: str | Path, architectures: Collection[str] = RESNET_ARCHITECTURES) -> Weights:
    """Load weights from a file, or from a timm model (a directory or a hub name) of one of `architectures`."""
    path = Path(name_or_path).expanduser()
    name = str(name_or_path)
    if path.is_file():
        return read_weights(path)
    if path.is_dir():
        config_path, weights_path = (path / file_name for file_name in _TIMM_FILE_NAMES)
        if not (config_path.is_file() and weights_path.is_file()):
            raise InvalidInputError(f"{path} must contain config.json and model.safetensors. Or pass a weights file.")
        mean, stddev = _read_normalization(config_path, name, architectures)
        return replace(read_weights(weights_path), name=path.resolve().name, mean=mean, stddev=stddev)
    if name.endswith(_WEIGHTS_SUFFIXES) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise ConfigurationError(f"{name} is not a file, a directory or a hub name such as timm/resnet50.tv_in1k.")
    try:
        mean, stddev = _read_normalization(download_hub_file(name, "config.json"), name, architectures)
        weights_path = download_hub_file(name, "model.safetensors")
    except UnavailableError as error:
        raise UnavailableError(
            f"{error} Check the name and the connection, or pass a directory with config.json and model.safetensors."
        ) from error
    return replace(read_weights(weights_path), name=name, mean=mean, stddev=stddev)


def read_weights(path: Path, key_prefix: str = "") -> Weights:
    """Read the arrays whose keys start with `key_prefix` from a safetensors or `torch.save` file."""

    def is_selected(key: str) -> bool:
        return key.startswith(key_prefix) and not key.endswith("num_batches_tracked")

    if path.suffix == ".safetensors":
        try:
            with safetensors.safe_open(path, "numpy") as file:
                arrays = {key: file.get_tensor(key) for key in filter(is_selected, file.keys())}
        except (safetensors.SafetensorError, TypeError) as error:
            raise InvalidInputError(f"{path} is not a valid safetensors file ({error}). Download it again.") from error
    else:
        arrays = {key: array for key, array in read_state_dict(path).items() if is_selected(key)}
    return Weights(path.name, compute_sha256(path), arrays)


def _read_normalization(config_path: Path, name: str, architectures: Collection[str]) -> list[tuple[float, ...]]:
    """Return the input mean and standard deviation from the config.json of a timm model."""
    try:
        config = json.loads(config_path.read_bytes())
        # Some variants have the weight shapes of a plain ResNet but different operations.
        if config["architecture"] not in architectures:
            raise ValueError(f"its architecture is {config['architecture']}")
        return [tuple(map(float, config["pretrained_cfg"][key])) for key in ("mean", "std")]
    except (KeyError, TypeError, ValueError) as error:
        reason = f"its config.json has no {error}" if isinstance(error, KeyError) else error
        raise InvalidInputError(
            f"{name} is not supported: {reason}. Choose one of timm's {', '.join(architectures)}."
        ) from error
