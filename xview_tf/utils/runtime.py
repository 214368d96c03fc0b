"""TensorFlow start-up."""

import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_stderr_lock = threading.RLock()  # Overlapping blocks would restore each other's null device.


def initialize_tensorflow() -> None:
    """Import TensorFlow without its start-up messages. Call this before importing any module that needs it."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Keeps freed memory for the next step, where the system's allocator would fault every page in again.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with suppress_native_stderr():  # The C++ runtime logs before it reads its log level.
        import tensorflow as tf

        tf.config.list_physical_devices()
    tf.get_logger().setLevel("ERROR")


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard what any thread writes to file descriptor 2 during the block, for libraries that have no log level."""
    with _stderr_lock:
        sys.stderr.flush()
        stderr_descriptor = os.dup(2)
        try:
            with Path(os.devnull).open("w") as null_device:
                os.dup2(null_device.fileno(), 2)
            yield
        finally:
            os.dup2(stderr_descriptor, 2)
            os.close(stderr_descriptor)


def enable_onednn() -> None:
    """Enable oneDNN on x86-64. Call this before `initialize_tensorflow`, and only if no batch will have size 1.

    By default TensorFlow enables oneDNN only on the newest processors. It also trains faster on older ones, but there
    its convolutions are hundreds of times slower on a batch of one image.
    """
    if platform.machine().lower() in ("x86_64", "amd64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
