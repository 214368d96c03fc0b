"""Downloads of weights files. Each function returns a cached file without a request, and never retries."""

import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import huggingface_hub.constants
import requests

from xview_tf.errors import UnavailableError
from xview_tf.utils.atomic_write import write_atomically
from xview_tf.utils.digests import compute_sha256
from xview_tf.utils.progress import create_progress_bar

_CONNECT_TIMEOUT_SECONDS = 5
_READ_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**20


def get_cache_directory() -> Path:
    """Return the directory in which torchvision and pytorch-fid cache their weights."""
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    torch_home = Path(os.environ.get("TORCH_HOME") or cache_home / "torch")
    return torch_home.expanduser() / "hub" / "checkpoints"


def download_hub_file(repository: str, file_name: str) -> Path:
    """Return the path of a file of a Hugging Face model in the hub's cache."""
    cached_path = huggingface_hub.try_to_load_from_cache(repository, file_name)
    if isinstance(cached_path, str):
        return Path(cached_path)
    _require_online_mode(repository)
    try:
        # hf_hub_download retries an unreachable host with a backoff; this request fails at once.
        url = huggingface_hub.hf_hub_url(repository, file_name)
        huggingface_hub.get_hf_file_metadata(url, timeout=huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT)
        return Path(huggingface_hub.hf_hub_download(repository, file_name))
    except Exception as error:  # the client's errors share no base class
        raise UnavailableError(
            f"Cannot download {file_name} of {repository} from the Hugging Face hub ({type(error).__name__})."
        ) from error


def download_url(url: str, sha256_prefix: str) -> Path:
    """Return the cached copy of `url`. A download is cached only if its SHA-256 starts with `sha256_prefix`."""
    path = get_cache_directory() / url.rpartition("/")[2]
    if path.is_file():
        return path
    _require_online_mode(url)
    try:
        with requests.get(url, stream=True, timeout=(_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS)) as response:
            response.raise_for_status()
            with write_atomically(path) as temporary_path:
                with temporary_path.open("wb") as file:
                    chunks = response.iter_content(_CHUNK_BYTES)
                    file.writelines(create_progress_bar(chunks, desc=path.name, unit="MiB"))
                verify_sha256(compute_sha256(temporary_path), sha256_prefix, url)
    except OSError as error:  # includes every exception of requests
        raise UnavailableError(f"Cannot download {url} ({type(error).__name__}).") from error
    return path


def download_wheel_member(requirement: str, member: str, sha256_prefix: str) -> Path:
    """Return the cached copy of one file of a wheel. pip downloads the wheel; nothing is built or installed."""
    path = get_cache_directory() / member
    if path.is_file():
        return path
    _require_online_mode(requirement)
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "pip", "download", requirement, "--no-deps", "--only-binary=:all:"]
        command += ["--no-input", "--retries=0", f"--timeout={_READ_TIMEOUT_SECONDS}", f"--dest={directory}"]
        if exit_code := subprocess.run(command, capture_output=True, check=False).returncode:
            raise UnavailableError(f"Cannot download the wheel {requirement} (pip's exit code was {exit_code}).")
        with zipfile.ZipFile(next(Path(directory).glob("*.whl"))) as wheel:
            content = wheel.read(member)
    verify_sha256(hashlib.sha256(content).hexdigest(), sha256_prefix, f"{member} in {requirement}")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return path


def verify_sha256(sha256: str, expected_prefix: str, origin: str) -> None:
    if not sha256.startswith(expected_prefix):
        raise UnavailableError(f"{origin} has the SHA-256 {sha256}, but {expected_prefix} was expected.")


def _require_online_mode(resource: str) -> None:
    if huggingface_hub.constants.is_offline_mode():
        raise UnavailableError(f"{resource} is not cached, and HF_HUB_OFFLINE is set.")
