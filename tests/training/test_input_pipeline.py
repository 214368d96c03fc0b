import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from tests.networks.factories import create_preparation, create_tile
from xview_tf.errors import InvalidInputError
from xview_tf.geometry.cameras import DEFAULT_POSE, CameraPosition, Perspective, Pose
from xview_tf.geometry.storage import CVUSA
from xview_tf.networks import preprocessing
from xview_tf.training.augmentation import ColorJitter, RandomFlip
from xview_tf.training.input_pipeline import InputPipeline

CAMERA = Perspective.from_pinhole(CameraPosition(0.08, y=0.8), 80)


@dataclasses.dataclass
class FakePair:
    """Every view is `image`, and reads are counted."""

    image: np.ndarray
    pose: Pose = DEFAULT_POSE
    error: Exception | None = None
    read_count: int = 0
    resamplings: dict | None = None

    def read_reduced(self, views, resamplings):
        if self.error:
            raise self.error
        self.read_count += 1
        self.resamplings = resamplings
        return dict.fromkeys(views, self.image)

    def compute_fingerprint(self):
        return self.image.tobytes().hex()


@pytest.fixture
def create_pipeline(tmp_path):
    """By default, pair `index` has the uniform gray level `index`."""
    pipelines = []

    def create(pairs, preparation=None, max_cache_bytes=1e9):
        if isinstance(pairs, int):
            pairs = [FakePair(np.full((20, 24, 3), index, np.uint8)) for index in range(pairs)]
        pipelines.append(InputPipeline(pairs, preparation or create_preparation(), tmp_path, max_cache_bytes))
        return pipelines[-1]

    yield create
    for pipeline in pipelines:
        pipeline.close()


def get_gray_levels(batches):
    return [np.array(batch["image"])[:, 0, 0, 0].tolist() for batch in batches]


def test_each_epoch_is_the_seeded_permutation(create_pipeline):
    levels = get_gray_levels(create_pipeline(6).create_training_dataset(0, 4, 7).take(6))
    expected = [np.random.default_rng([7, epoch]).permutation(6) for epoch in range(4)]  # stored runs depend on it
    np.testing.assert_array_equal(np.reshape(levels, (4, 6)), expected)


def test_resumed_dataset_repeats_order_and_augmentation(create_pipeline):
    pairs, augmentations = [FakePair(create_tile(seed)) for seed in range(3)], [ColorJitter(0.3, ["source"])]
    uninterrupted = list(create_pipeline(pairs).create_training_dataset(0, 2, 7, augmentations).take(5))
    resumed = create_pipeline(pairs).create_training_dataset(2, 2, 7, augmentations).take(3)
    sources = np.concatenate([batch["source"] for batch in uninterrupted])
    assert len(np.unique(sources, axis=0)) == 10
    np.testing.assert_array_equal(np.concatenate([batch["source"] for batch in resumed]), sources[4:])


def test_augmentation_parameters_depend_on_seed_epoch_and_rank(create_pipeline):
    pipeline = create_pipeline([FakePair(np.full((16, 16, 3), 100, np.uint8))] * 2)
    (batch,) = pipeline.create_training_dataset(3, 2, 7, [ColorJitter(0.5, ["source"])]).take(1)
    gains = [np.random.default_rng([7, 3, rank + 1]).uniform(0.5, 1.5, 3) for rank in range(2)]
    np.testing.assert_allclose(batch["source"][:, 0, 0], 100 * np.array(gains), atol=0.501)


def test_constant_tensors_are_augmented_with_the_image(create_pipeline):
    image = create_tile()[:16, :16]
    dataset = create_pipeline([FakePair(image)]).create_training_dataset(
        0, 8, 0, [RandomFlip()], constant_tensors={"mask": image[..., :1]}
    )
    (batch,) = dataset.take(1).as_numpy_iterator()
    assert len(np.unique(batch["mask"], axis=0)) == 2
    np.testing.assert_array_equal(batch["mask"], batch["image"][..., :1])


def test_worker_receives_its_shard_in_replica_batches(create_pipeline):
    pipeline = create_pipeline(11)
    global_batches = np.array(get_gray_levels(pipeline.create_training_dataset(1, 8, 7).take(3)))
    second_worker = tf.distribute.InputContext(num_input_pipelines=2, input_pipeline_id=1, num_replicas_in_sync=4)
    replica_batches = get_gray_levels(pipeline.create_training_dataset(1, 8, 7, input_context=second_worker).take(6))
    np.testing.assert_array_equal(replica_batches, global_batches[:, 4:].reshape(6, 2))


def test_epoch_indices_repeat_pairs(create_pipeline):
    levels = get_gray_levels(create_pipeline(3).create_training_dataset(0, 4, 0, epoch_indices=[0, 2, 2, 2]).take(2))
    assert list(map(sorted, levels)) == [[0, 2, 2, 2]] * 2


def test_dataset_smaller_than_batch_fills_it(create_pipeline):
    assert get_gray_levels(create_pipeline(1).create_training_dataset(0, 4, 0).take(2)) == [[0] * 4] * 2


def test_iterate_batches_samples_evenly(create_pipeline):
    assert get_gray_levels(create_pipeline(10).iterate_batches(5, 2)) == [[0, 2], [4, 6], [8]]


def test_cache_is_bounded_and_invalidated_by_fingerprint(create_pipeline):
    pipeline = create_pipeline(4, max_cache_bytes=3 * 2 * 16 * 16 * 3)
    assert get_gray_levels(pipeline.iterate_batches(4, 4)) == [[0, 1, 2, 3]]
    pipeline.pairs[1].image[:] = 99
    assert get_gray_levels(pipeline.iterate_batches(4, 4)) == [[0, 99, 2, 3]]
    assert [pair.read_count for pair in pipeline.pairs] == [1, 2, 1, 2]


def test_training_dataset_writes_and_reads_cache(create_pipeline):
    pipeline = create_pipeline(3)
    expected = get_gray_levels(pipeline.create_training_dataset(0, 3, 0).take(1))
    for pair in pipeline.pairs:
        pair.error = OSError("a cached pair was read again")
    assert get_gray_levels(pipeline.create_training_dataset(0, 3, 0).take(1)) == expected


@pytest.mark.parametrize("error", [InvalidInputError("3.jpg"), FileNotFoundError("3.jpg")])
def test_reader_error_keeps_its_type(error, create_pipeline):
    pipeline = create_pipeline(4)
    pipeline.pairs[3].error = error
    for batches in (pipeline.create_training_dataset(0, 2, 0).take(2), pipeline.iterate_batches(4, 2)):
        with pytest.raises(type(error), match=r"^3\.jpg$"):
            list(pipeline.reraise_reader_errors(batches))


def test_homography_runs_inside_dataset_map(create_pipeline):
    dataset = create_pipeline(2, create_preparation("warped", geometry=CAMERA)).create_training_dataset(0, 2, 0)
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    functions = {function.signature.name: function for function in graph.library.function}

    def list_operations(node):
        called_names = [attribute.func.name for attribute in node.attr.values() if attribute.func.name]
        inner_nodes = [inner for name in called_names for inner in functions[name].node_def]
        return [node.op, *(operation for inner in inner_nodes for operation in list_operations(inner))]

    (map_node,) = (node for node in graph.node if "MapDataset" in node.op)
    assert "ImageProjectiveTransformV3" in list_operations(map_node)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("resized", {"aerial_crop": (0.1, 0.2, 0.8, 0.9), "outputs": ("image", "segmentation")}),
        ("warped", {"direction": "g2a", "geometry": CAMERA, "has_region_masks": True}),
        ("rays", {"geometry": CVUSA}),
    ],
)
def test_pipeline_prepares_like_saved_model(kind, fields, create_pipeline):
    preparation, pair = create_preparation(kind, **fields), FakePair(create_tile(), Pose(9.0, 0.02, 0, 0, 140, 0.3))
    pipeline = create_pipeline([pair], preparation, max_cache_bytes=0)
    expected = preparation(pair.image[None], np.array([pair.pose], np.float32))
    for batch in (next(iter(pipeline.create_training_dataset(0, 1, 0))), next(pipeline.iterate_batches(1, 1))):
        assert set(batch) == {*expected, *preparation.card.outputs}
        for name, tensor in expected.items():
            # Graph optimization may reorder float32 operations, which can move a value across a uint8 boundary.
            difference = abs(np.array(batch[name], float) - tensor.numpy())
            assert difference.max() <= (1 if tensor.dtype == tf.uint8 else 1e-5) and difference.mean() < 0.02


def test_registered_preprocessor_tensors_pass_through_cache(create_pipeline, monkeypatch):
    monkeypatch.setattr(preprocessing, "_PREPROCESSORS", {})

    @preprocessing.register_preprocessor("with_offsets")
    class OffsetSource(preprocessing.ResizedSource):
        def prepare(self, image, pose):
            return super().prepare(image, pose) | {"offsets": pose[1:3], "heading": pose[0]}

        def get_output_signature(self):
            return super().get_output_signature() | {"offsets": tf.TensorSpec([2]), "heading": tf.TensorSpec([])}

    pipeline = create_pipeline([FakePair(create_tile(), Pose(9, 0.25, -0.5))], create_preparation("with_offsets"))
    for batch in pipeline.create_training_dataset(0, 1, 0).take(8):
        assert (batch["heading"].numpy().tolist(), batch["offsets"].numpy().tolist()) == ([9], [[0.25, -0.5]])
    assert pipeline.load_example(0)["heading"] == 9


@pytest.mark.parametrize(
    ("kind", "fields", "expected_views"),
    [("resized", {}, {"aerial", "ground"}), ("rays", {"geometry": CVUSA}, {"ground"})],
)
def test_only_resized_views_may_be_decoded_at_reduced_scale(kind, fields, expected_views, create_pipeline):
    pair = FakePair(create_tile())
    create_pipeline([pair], create_preparation(kind, **fields)).load_example(0)
    assert set(pair.resamplings) == expected_views
