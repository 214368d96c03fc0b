import keras
import numpy as np
import pytest
from scipy import ndimage

from tests.networks.factories import create_preparation
from xview_tf.geometry.cameras import Pose
from xview_tf.geometry.storage import CVUSA
from xview_tf.networks.preprocessing import to_network_range
from xview_tf.networks.scene_networks import get_scene_grid, predict_scene

PREPARATION = create_preparation("scene", (16, 64), geometry=CVUSA)
TILE = ndimage.zoom(np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8), (20, 20, 1), order=1)


def build_scene_network(grid):
    signature = PREPARATION.prepare_array(TILE, Pose())
    inputs = {name: keras.Input(signature[name].shape, name=name) for name in ("rays", "tile", "columns")}
    keras.utils.set_random_seed(0)
    return keras.Model(inputs, predict_scene(inputs, PREPARATION.rays, 1, None, grid))


@pytest.mark.parametrize(("grid", "depends_on_pose"), [("tile", False), ("rays", True)])
def test_context_depends_on_pose_only_on_rays(grid, depends_on_pose):
    network = build_scene_network(grid)
    examples = [PREPARATION.prepare_array(TILE, pose) for pose in (Pose(), Pose(30, 0.1, -0.2))]
    _, contexts = network(
        to_network_range({name: keras.ops.stack([x[name] for x in examples]) for name in network.input})
    )
    assert (np.abs(contexts[0] - contexts[1]).max() > 1e-3) == depends_on_pose


@pytest.mark.parametrize("grid", ["tile", "rays"])
def test_grid_is_recognized_by_layer_names(grid):
    assert get_scene_grid([layer.name for layer in build_scene_network(grid).layers]) == grid
