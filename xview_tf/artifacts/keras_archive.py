"""Reads parts of a `.keras` file without TensorFlow."""

import json
import zipfile
from pathlib import Path
from typing import Any

from xview_tf.errors import StoredModelError


def read_archive_member(path: Path, name: str) -> bytes | None:
    """Return the content of the member `name`, or None if the file has no such member."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.read(name) if name in archive.namelist() else None
    except zipfile.BadZipFile as error:
        raise StoredModelError(f"{path} is damaged or truncated ({error}). Copy it again from its run.") from error


def read_layer_config(path: Path, attribute: str) -> dict[str, Any]:
    """Return the serialized "preparation" or "network" of the saved generator."""
    try:
        return json.loads(read_archive_member(path, "config.json") or "{}")["config"][attribute]
    except (KeyError, json.JSONDecodeError) as error:
        raise StoredModelError(f"{path} is not a model of xview_tf. Pass a run's generator.keras.") from error


def read_network_layer_names(path: Path) -> set[str]:
    """Return the names of the layers in the saved generator's network."""
    return {layer["name"] for layer in read_layer_config(path, "network").get("config", {}).get("layers", ())}
