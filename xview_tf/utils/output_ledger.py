"""Records the files that a command writes, so that a rerun replaces or removes only its own unedited outputs."""

import hashlib
import json
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from xview_tf.errors import ConfigurationError
from xview_tf.utils.atomic_write import write_atomically, write_text
from xview_tf.utils.digests import compute_sha256

LEDGER_DIRECTORY = ".xview_tf"

Tags = dict[str, str]


class _Entry(NamedTuple):
    name: str
    digest: str
    tags: Tags


class OutputLedger:
    """The SHA-256 digests of the files that `command` wrote under `directory`. Use it as a context manager.

    A file is named by its POSIX path relative to `directory`. Its entry is appended before the file is written, so a
    killed process leaves no unrecorded output. Processes that share a directory must have different `writer_id`s;
    each reads all entries and appends to a file of its own. Nothing is created before the first `write_file`.
    """

    def __init__(self, directory: Path, command: str, writer_id: str = "0") -> None:
        self.directory = directory
        self._path = directory / LEDGER_DIRECTORY / f"{command}-{writer_id}.jsonl"
        self._lock = threading.Lock()
        self._tags: dict[str, dict[str, Tags]] = {}  # by name, then by digest
        self._written_digests: dict[str, str] = {}
        for path in sorted(self._path.parent.glob(f"{command}-*.jsonl"), key=os.path.getmtime):
            for name, digest, tags in _read_entries(path):
                self._tags.setdefault(name, {})[digest] = tags

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Drop the entries of files that were removed or replaced, so that reruns do not grow the ledger."""
        if self._written_digests:
            entries = {
                (entry.name, entry.digest): entry
                for entry in _read_entries(self._path)
                if self._written_digests.get(entry.name, entry.digest) == entry.digest
                and (self.directory / entry.name).exists()
            }
            write_text(self._path, "".join(map(_format_entry, entries.values())))

    def list_entries(self) -> list[tuple[str, Tags]]:
        """Return the name and tags of each file that earlier runs recorded. It may be edited or missing by now."""
        return [(name, tags) for name, tags_by_digest in self._tags.items() for tags in tags_by_digest.values()]

    def read_tags(self, name: str) -> Tags | None:
        """Return the tags of an earlier run's unedited file, or None if `name` is any other file or is missing."""
        path = self.directory / name
        if name not in self._tags or not path.is_file() or path.is_symlink():
            return None
        with suppress(FileNotFoundError):  # A concurrent process may have removed it.
            return self._tags[name].get(compute_sha256(path))
        return None

    def validate_replaceable(self, name: str) -> None:
        """Raise `ConfigurationError` if `name` exists and is not an earlier run's unedited file."""
        path = self.directory / name
        if os.path.lexists(path) and self.read_tags(name) is None:
            reason = "has been edited" if name in self._tags else "was not written by this command"
            raise ConfigurationError(f"{path} {reason}, and would be replaced. Move it, or use another --output.")

    def remove_file(self, name: str) -> None:
        """Remove `name` if it is an earlier run's unedited file."""
        if self.read_tags(name) is not None:
            (self.directory / name).unlink(missing_ok=True)

    def remove_empty_directories(self, name: str) -> None:
        """Remove the directories between `directory` and the file `name` that are empty."""
        with suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                (self.directory / parent).rmdir()

    def write_file(self, name: str, content: bytes, **tags: str) -> Path:
        """Record and atomically write `name`, which has passed `validate_replaceable`. This is thread-safe."""
        entry = _Entry(name, hashlib.sha256(content).hexdigest(), tags)
        with write_atomically(self.directory / name) as partial_path:
            partial_path.write_bytes(content)
            with self._lock:
                self._path.parent.mkdir(exist_ok=True)
                with self._path.open("a", encoding="ascii") as file:
                    file.write(_format_entry(entry))
        self._written_digests[name] = entry.digest
        return self.directory / name


def _format_entry(entry: _Entry) -> str:
    return "\n" + json.dumps(entry)  # The leading newline ends a line that a killed process left incomplete.


def _read_entries(path: Path) -> Iterator[_Entry]:
    for line in path.read_bytes().splitlines():
        try:
            entry = _Entry(*json.loads(line))
            relative_path = Path(entry.name)
        except ValueError, TypeError:  # an empty or incomplete line
            continue
        if not relative_path.anchor and ".." not in relative_path.parts:
            yield entry
