import io
import os
import subprocess
import sys

import filelock
import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from PIL import Image

from tests import serving_samples
from tests.doc_examples import ROOT
from tests.serving_samples import assert_outputs_close, create_identity_generator, get_sample_image, load_cached_model
from xview_tf import export
from xview_tf.artifacts.provenance import load_trained_pairs
from xview_tf.errors import ConfigurationError, StoredModelError
from xview_tf.geometry.cameras import Pose
from xview_tf.inference.exported_model import list_operations
from xview_tf.inference.loading import load_model
from xview_tf.inference.sample_images import create_sample_images
from xview_tf.serving import saved_model_export
from xview_tf.serving.saved_model_export import publish_model
from xview_tf.serving.warmup import WARMUP_FILE

get_stored_model = serving_samples.get_stored_model

SESSION_SCRIPT = """
import sys
sys.modules["keras"] = sys.modules["xview_tf"] = None
import numpy as np, tensorflow as tf
for model_index, directory in enumerate(sys.argv[1:]):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], directory).signature_def
        for name, key, batch in [
            ("pixels", "image", np.load("images.npy")),
            ("serving_default", "image_bytes", [open(f"{index}.png", "rb").read() for index in range(8)]),
        ]:
            fetches = {key: output.name for key, output in signatures[name].outputs.items()}
            for size in (1, 8):
                outputs = session.run(fetches, {signatures[name].inputs[key].name: batch[:size]})
                np.savez(f"{model_index}-{name}-{size}.npz", **{
                    key: x.astype(bytes) if x.dtype == object else x for key, x in outputs.items()
                })
"""


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def test_session_without_keras_reproduces_model(get_stored_model, tmp_path):
    images = create_sample_images(8, (40, 48))
    np.save(tmp_path / "images.npy", images)
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    models = [get_stored_model(method) for method in ("x_pix2pix", "geo")]
    directories = [model.versions_directory / "1" for model in models]
    subprocess.run([sys.executable, "-c", SESSION_SCRIPT, *directories], cwd=tmp_path, check=True)
    for index, model in enumerate(models):
        expected = model.generator.predict_on_batch({"image": images, "pose": np.zeros((8, 4), "float32")})
        names = expected.keys() & {"image", "segmentation"}
        for size in (1, 8):
            pixels, pngs = (np.load(tmp_path / f"{index}-{name}-{size}.npz") for name in ("pixels", "serving_default"))
            assert set(pixels) == names == {key.removesuffix("_bytes") for key in pngs}
            for name in names:
                assert_outputs_close(pixels[name], expected[name][:size])
                decoded = [Image.open(io.BytesIO(png)) for png in pngs[f"{name}_bytes"]]
                assert_outputs_close(decoded, expected[name][:size])


def test_export_stores_weights_once(get_stored_model):
    generator, _, directory = get_stored_model("x_pix2pix")
    assert sum(path.stat().st_size for path in list_files(directory)) < 1.1 * 4 * generator.count_params()


def test_export_has_no_batch_norm(get_stored_model):
    operations = list_operations(get_stored_model("x_pix2pix").versions_directory / "1")
    assert "Conv2D" in operations and not {"Rsqrt", "FusedBatchNormV3"} & operations


def test_export_reproduces_posed_outputs(get_stored_model):
    _, run_directory, versions_directory = get_stored_model("geo")
    images = [get_sample_image(), get_sample_image(), get_sample_image(64, 50)]
    poses = [Pose(), Pose(40, 0.1, -0.1), Pose(-90, horizontal_field_of_view=200, horizon=0.4)]
    keras_model, exported_model = load_cached_model(run_directory), load_cached_model(versions_directory)
    expected, actual = keras_model.predict(images, poses), exported_model.predict(images, poses)
    assert exported_model.card.geometry == keras_model.card.geometry and exported_model.card.tile_metres == 64
    assert {"height", "depth"} < set(actual) == set(expected)
    assert np.abs(actual["image"][0].astype(int) - actual["image"][1]).max() > 3
    for name in actual:
        assert_outputs_close(actual[name], expected[name])


@pytest.mark.parametrize("arguments", [{}, {"seed": 7}, {"appearance": Image.new("RGB", (30, 20), "teal")}])
def test_export_reproduces_appearance(get_stored_model, arguments):
    _, *paths = get_stored_model("toy")
    expected, actual = (load_cached_model(path).predict(get_sample_image(), **arguments)["image"] for path in paths)
    assert_outputs_close(actual, expected)


@pytest.mark.parametrize(
    ("image_shape", "pose", "cause"),
    [
        ((1, 0, 8, 3), [0, 0, 0, 0], "no image"),
        ((2, 8, 8, 3), [0, 0, 0, 0], "one pose"),
        ((1, 8, 8, 3), [0, 0, 0, 0, 0], "4 or 6"),
        ((1, 8, 8, 3), [np.nan, 0, 0, 0], "finite"),
        ((1, 8, 8, 3), [0, 0, 0, 181], "180"),
    ],
)
def test_graph_rejects_invalid_request(get_stored_model, image_shape, pose, cause):
    model = load_cached_model(get_stored_model("toy").versions_directory)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"assertion failed: .*{cause}"):
        model.call("posed_pixels", {"image": np.zeros(image_shape, np.uint8), "pose": np.float32([pose])})


def test_warmup_requests_cover_rendering_signatures(get_stored_model):
    def read_fields(message, number):
        return [field.data for field in UnknownFieldSet(Empty.FromString(message)) if field.field_number == number]

    records = tf.data.TFRecordDataset(str(get_stored_model("geo").versions_directory / "1" / WARMUP_FILE))
    input_names = {}
    for record in records.as_numpy_iterator():
        (request,) = read_fields(read_fields(record, 6)[0], 1)
        (signature,) = read_fields(read_fields(request, 1)[0], 3)
        input_names[signature] = {read_fields(entry, 1)[0] for entry in read_fields(request, 2)}
    assert input_names == {
        b"serving_default": {b"image_bytes"},
        b"pixels": {b"image"},
        b"posed": {b"image_bytes", b"pose"},
        b"posed_pixels": {b"image", b"pose"},
    }


def test_export_takes_next_version_and_removes_abandoned_staging(tmp_path):
    for name in ("9", "notes", ".partial-export-killed", ".partial-export-running"):
        (tmp_path / name).mkdir()
    (tmp_path / ".partial-export-killed/lock").touch()
    with filelock.FileLock(tmp_path / ".partial-export-running/lock"):
        directory, _ = publish_model(create_identity_generator(), tmp_path)
    assert directory == tmp_path / "10"
    assert {path.name for path in tmp_path.iterdir()} == {"9", "10", "notes", ".partial-export-running"}


def test_export_has_no_absolute_path(tmp_path):
    data = {"data": "/home/someone/pairs", "train_list": "/home/someone/list.txt", "split_seed": 3}
    directory, _ = publish_model(create_identity_generator(data=data), tmp_path / "a b")
    contents = b"".join(path.read_bytes() for path in list_files(directory))
    assert not any(os.fsencode(path) in contents for path in ("someone", tmp_path, ROOT))
    assert load_model(directory).card.data["split_seed"] == 3


def test_export_keeps_trained_pairs(tmp_path):
    trained_pairs = load_trained_pairs(ROOT / "tests/stored/1/run")
    directory, _ = publish_model(create_identity_generator(), tmp_path, trained_pairs)
    assert load_trained_pairs(directory).to_bytes() == trained_pairs.to_bytes()


def test_failed_verification_publishes_nothing(tmp_path, monkeypatch):
    def add_bias(network):
        return keras.Model(network.input, {"image": network.output["image"] + 0.02})

    monkeypatch.setattr(saved_model_export, "fold_batch_norm", add_bias)
    with pytest.raises(StoredModelError, match="image_bytes"):
        publish_model(create_identity_generator(), tmp_path)
    assert not list(tmp_path.iterdir())


def test_export_rejects_version_directory_as_output(get_stored_model):
    _, run_directory, versions_directory = get_stored_model("toy")
    with pytest.raises(ConfigurationError, match="--output"):
        export.export(export.Options(model=run_directory, output=versions_directory / "1"))


def test_export_rejects_undecodable_output(tmp_path):
    with pytest.raises(ConfigurationError, match="caf"):
        publish_model(create_identity_generator(), tmp_path / os.fsdecode(b"caf\xe9"))
