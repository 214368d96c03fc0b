import os

# These are set before any import reads them.
os.environ["HF_HUB_OFFLINE"] = "1"  # so that no test downloads a model
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Idle threads would spin on the other worker's core.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # A compiled step runs too few times to repay LLVM.

import pytest

from tests.browser import browser_page  # noqa: F401 (a fixture; imported once, so that one browser serves every test)
from xview_tf.utils import runtime

runtime.initialize_tensorflow()

# These start first, so that neither worker ends with a long file while the other is idle.
SLOW_PATHS = ("tests/training/", "tests/methods/", "tests/artifacts/", "tests/viewer/", "tests/test_")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW_PATHS))


@pytest.fixture(scope="module")
def eager_functions():
    """Skip tracing, which takes longer than a few eager steps, in a module whose subject is not the graphs."""
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


@pytest.fixture
def skip_animation(monkeypatch):
    """Omit the gallery's drive, which takes seconds to trace, from a run whose gallery is not checked."""
    monkeypatch.setattr("xview_tf.methods.geo.renderer_method.create_drive_animation", lambda *_: None)


@pytest.fixture(scope="session")
def make_generator():
    """Return a function that builds an untrained town model, with every weight perturbed so that it matters."""
    from tests.training_samples import create_method, perturb_weights

    def build_generator(method, size=(32, 32), **flags):
        model = create_method(method, image_size=size, **flags).build_model()
        perturb_weights(model.network, flags.get("seed", 0))
        return model

    return build_generator
