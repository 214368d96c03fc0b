import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.networks.factories import create_preparation, create_tile
from xview_tf.geometry.cameras import Pose
from xview_tf.geometry.storage import CVUSA
from xview_tf.training.augmentation import ColorJitter, RandomCrop, RandomFlip, RandomRoll

NOISE = np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8)


def apply_augmentation(augmentation, example, parameters):
    outputs = augmentation.apply(tf.nest.map_structure(tf.constant, example), tf.constant(parameters, tf.float32))
    return {name: tensor.numpy() for name, tensor in outputs.items()}


@pytest.mark.parametrize(("top", "left"), [(0, 0), (4, 8), (3, 1)])
def test_random_crop_matches_resize_then_crop(top, left):
    example = {"source": NOISE, "image": NOISE, "segmentation": NOISE, "regions": NOISE[..., :2]}
    outputs, window = apply_augmentation(RandomCrop(), example, [top, left]), np.s_[top : top + 32, left : left + 64]
    bilinear = cv2.resize(NOISE.astype(float), (72, 36))[window]
    np.testing.assert_allclose([outputs["source"], outputs["image"]], [bilinear] * 2, atol=0.51)
    rows, columns = ((2 * np.arange(enlarged) + 1) * side // (2 * enlarged) for side, enlarged in ((32, 36), (64, 72)))
    nearest = NOISE[rows][:, columns][window]
    np.testing.assert_array_equal(outputs["segmentation"], nearest)
    np.testing.assert_array_equal(outputs["regions"], nearest[..., :2])


def test_random_crop_aligns_labels_with_image():
    blocks = np.array(Image.fromarray((NOISE[:8, :8] > 127).astype(np.uint8) * 255).resize((64, 64), Image.NEAREST))
    outputs = apply_augmentation(RandomCrop(), {"image": blocks, "segmentation": blocks}, [5, 2])
    assert ((outputs["image"] > 127) == (outputs["segmentation"] > 127)).mean() > 0.99


def test_random_crop_draws_every_valid_offset():
    random = np.random.default_rng(0)
    assert {RandomCrop().sample_parameters(random, (16, 32)) for _ in range(200)} == set(np.ndindex(3, 5))


def test_random_crop_rejects_tensor_of_other_size():
    with pytest.raises(ValueError, match=r"'rays'.*\(8, 64\)"):
        apply_augmentation(RandomCrop(), {"image": NOISE, "rays": NOISE[:8]}, [0, 0])


def test_roll_and_flip_equal_rotating_and_mirroring_tile():
    preparation, tile = create_preparation("rays", (32, 128), geometry=CVUSA), create_tile()
    prepared = preparation.prepare_array(tile, Pose())
    rolled = apply_augmentation(RandomRoll(), prepared | {"image": prepared["source"]}, [96])
    actual = apply_augmentation(RandomFlip(), rolled, [1])
    for name, expected in preparation.prepare_array(np.rot90(tile)[:, ::-1], Pose()).items():
        np.testing.assert_allclose(actual[name], expected.astype(float), atol=1 if expected.dtype == np.uint8 else 1e-6)


def test_random_roll_skips_narrow_pair():
    preparation = create_preparation("rays", (32, 64), geometry=CVUSA)
    example = preparation.prepare_array(create_tile(), Pose(horizontal_field_of_view=350)) | {"image": NOISE}
    np.testing.assert_equal(apply_augmentation(RandomRoll(), example, [9]), example)


def test_random_roll_rejects_example_that_cannot_wrap():
    with pytest.raises(ValueError, match="'wraps'"):
        apply_augmentation(RandomRoll(), {"image": NOISE}, [9])


@pytest.mark.parametrize("augmentation_class", [RandomRoll, RandomFlip])
def test_excluded_tensor_is_unchanged(augmentation_class):
    example = {"image": NOISE, "tile": NOISE[:, :32], "wraps": np.ones((1, 1, 1), np.float32)}
    outputs = apply_augmentation(augmentation_class(excluded_names=["tile"]), example, [1])
    assert np.array_equal(outputs["tile"], example["tile"]) and not np.array_equal(outputs["image"], NOISE)


def test_random_flip_keeps_about_half_of_examples():
    random, flip = np.random.default_rng(0), RandomFlip()
    outputs = [
        apply_augmentation(flip, {"image": NOISE}, np.float32(flip.sample_parameters(random, (32, 64))))
        for _ in range(100)
    ]
    assert 35 < sum(np.array_equal(output["image"], NOISE) for output in outputs) < 65


def test_color_jitter_scales_named_tensors_with_saturation():
    gains = [0.8, 1.0, 1.2]
    outputs = apply_augmentation(ColorJitter(0.2), {"source": NOISE, "rays": NOISE[:8], "image": NOISE}, gains)
    np.testing.assert_allclose(outputs["source"], np.minimum(NOISE * gains, 255), atol=0.501)
    np.testing.assert_array_equal(outputs["rays"], outputs["source"][:8])
    np.testing.assert_array_equal(outputs["image"], NOISE)


def test_brightness_jitter_is_shared_by_the_channels():
    random = np.random.default_rng(0)
    gains = np.array([ColorJitter(0.0, brightness_strength=0.2).sample_parameters(random, (8, 8)) for _ in range(200)])
    assert not np.ptp(gains, axis=1).any()
    np.testing.assert_allclose([gains.min(), gains.max()], [0.8, 1.2], atol=0.02)
