import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage, special

from xview_tf.networks.attention import attend
from xview_tf.networks.synthesis_networks import upsample_bilinearly


@pytest.mark.parametrize(("wraps", "mode"), [(None, "nearest"), (0.0, "grid-constant"), (1.0, "grid-wrap")])
def test_upsampling_matches_scipy(wraps, mode):
    x = np.random.default_rng(0).normal(size=(1, 5, 6, 2)).astype("float32")
    upsampled = upsample_bilinearly(tf.constant(x), None if wraps is None else tf.fill((1, 1, 1, 1), wraps), "level")
    expected = ndimage.zoom(x, (1, 2, 2, 1), order=1, mode=mode, grid_mode=True)
    np.testing.assert_allclose(upsampled[:, 1:-1], expected[:, 1:-1], atol=1e-5)  # Rows never wrap.


def test_attention_matches_its_definition():
    projections = np.random.default_rng(0).normal(size=(2, 5, 3, 2, 4)).astype("float32")
    query, key, value = np.moveaxis(projections, 2, 0)  # each is (image, token, head, channel)
    weights = special.softmax(np.einsum("bqhc,bkhc->bhqk", query, key) / 2, -1)
    expected = np.einsum("bhqk,bkhc->bqhc", weights, value).reshape(10, 8)
    np.testing.assert_allclose(attend(projections.reshape(2, 5, 24), 5, 4), expected, atol=1e-5)
