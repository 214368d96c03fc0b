import numpy as np
import pytest
from PIL import Image

from tests.training_samples import create_method, read_checkpoint, write_noise_pairs
from xview_tf import api
from xview_tf.errors import ConfigurationError
from xview_tf.models import load_generator

ROWS = np.arange(64)[:, None].repeat(64, 1)

pytestmark = pytest.mark.usefixtures("eager_functions")


@pytest.fixture(scope="module")
def masked_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("regions")
    masks = {"inpainting_mask": directory / "upper.png", "car_mask": directory / "car.png"}
    Image.fromarray(ROWS < 56).save(masks["inpainting_mask"])
    Image.fromarray(ROWS >= 48).save(masks["car_mask"])
    flags = {"data": write_noise_pairs(directory / "pairs", range(4)), "geometry": "sva", "image_size": 32, "depth": 2}
    return api.train(method="h_regions", steps=3, batch_size=2, run_dir=directory / "run", **flags, **masks), masks


def test_mask_files_replace_the_estimated_masks_and_never_overlap(masked_run):
    run, _ = masked_run
    regions = load_generator(run).preparation.regions.numpy()
    np.testing.assert_array_equal(regions[:, 0].T, [np.arange(32) < 24, np.arange(32) >= 24])
    assert read_checkpoint(run)["car.optimizer/iteration"] == 1


@pytest.mark.parametrize("flag", ["inpainting_mask", "car_mask"])
def test_edited_mask_is_rejected_on_resuming(masked_run, flag):
    run, masks = masked_run
    original = masks[flag].read_bytes()
    Image.fromarray(ROWS < 20).save(masks[flag])
    with pytest.raises(ConfigurationError, match=f"--{flag}"):
        api.train(run_dir=run, **masks)
    masks[flag].write_bytes(original)


def test_fewer_steps_than_stages_are_rejected():
    method = create_method("h_regions", steps=2)
    with pytest.raises(ConfigurationError, match="--steps=2"):
        method.build_stages(method.build_model())
