"""A run resumes only on its own data and network, and never scores a trained pair as unseen."""

import json
import shutil
import zipfile

import pytest
from keras import layers

from tests.data_samples import create_terrain
from tests.evaluation.samples import run_evaluation
from tests.training_samples import TINY, read_files, write_noise_pairs
from xview_tf import api
from xview_tf.artifacts.provenance import load_trained_pairs
from xview_tf.data.config import DataConfig
from xview_tf.data.images import write_image
from xview_tf.data.loading import load_dataset
from xview_tf.errors import ConfigurationError
from xview_tf.geometry.cameras import CameraPosition, Panorama
from xview_tf.geometry.storage import save_geometry

PAIR_COUNT = 30

pytestmark = pytest.mark.usefixtures("eager_functions")


def create_builder(dilation_rate):
    def build(source, outputs):
        return {"image": layers.Conv2D(3, 3, padding="same", dilation_rate=dilation_rate)(source)}

    return build


def write_geometry(path, camera_height):
    save_geometry(path, Panorama(station=CameraPosition(camera_height)))
    return path


def read_held_out(run):
    record = json.loads((run / "held_out.json").read_text())
    return record["validation"], record["test"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("private_directory")
    write_geometry(write_noise_pairs(directory / "pairs", range(PAIR_COUNT)) / "geometry.json", 0.04)
    flags = {"method": "h_pix2pix", "image_size": 16, "batch_size": 2, "adversarial_weight": 0, "steps": 1}
    api.train(**flags, generator=create_builder(1), data=directory / "pairs", run_dir=directory / "run")
    return directory


@pytest.fixture
def flags(original, tmp_path):
    """The flags that resume a moved copy of the run on a moved copy of its data."""
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    return {"run_dir": tmp_path / "run", "data": tmp_path / "pairs", "generator": create_builder(1), "steps": 2}


def assert_rejected_and_untouched(flags, offender):
    before = read_files(flags["run_dir"])
    with pytest.raises(ConfigurationError, match=offender):
        api.train(**flags)
    assert read_files(flags["run_dir"]) == before


def test_other_data_under_the_same_names_is_rejected(flags):
    write_noise_pairs(flags["data"], range(PAIR_COUNT), seed=1)
    assert_rejected_and_untouched(flags, "--data")


def test_edited_geometry_of_the_data_is_rejected(flags):
    write_geometry(flags["data"] / "geometry.json", 0.05)
    assert_rejected_and_untouched(flags, "geometry.json")


def test_other_geometry_flag_is_rejected(flags, tmp_path):
    assert_rejected_and_untouched(flags | {"geometry": write_geometry(tmp_path / "other.json", 0.05)}, "--geometry")


def test_edited_generator_is_rejected(flags):
    assert_rejected_and_untouched(flags | {"generator": create_builder(2)}, "--generator.*dilation_rate")


def test_stored_generator_is_not_imported_without_the_flag(flags):
    assert_rejected_and_untouched(flags | {"generator": None}, "--generator")


def test_added_loss_is_rejected(flags):
    assert_rejected_and_untouched(flags | {"extra_losses": {"mean": lambda _, x: x["image"]}}, "extra_losses")


def test_added_pairs_train_and_held_out_pairs_stay(flags, original):
    write_noise_pairs(flags["data"], range(PAIR_COUNT, 2 * PAIR_COUNT))
    run = api.train(**flags)
    validation, test = read_held_out(original / "run")
    assert read_held_out(run) == (validation, test)
    assert len(load_trained_pairs(run / "generator.keras").train) == 2 * PAIR_COUNT - len(validation) - len(test)


@pytest.mark.parametrize("parent_name", ["run", "copy.keras"])
def test_pairs_that_the_parent_saw_are_not_held_out(parent_name, flags, tmp_path):
    shutil.copy(flags["run_dir"] / "generator.keras", tmp_path / "copy.keras")
    parent_test = set(read_held_out(flags["run_dir"])[1])
    split_flags = {"data": flags["data"], "split_seed": 7, "test_share": 0.5}
    assert {pair.name for pair in load_dataset(DataConfig(**split_flags)).test} - parent_test
    child_flags = {"method": "h_pix2pix", "image_size": 16, "adversarial_weight": 0, "run_dir": tmp_path / "child"}
    child = api.train(**flags | split_flags | child_flags, init_from=tmp_path / parent_name)
    assert set(read_held_out(child)[1]) <= parent_test
    assert load_trained_pairs(flags["run_dir"]).train <= load_trained_pairs(child / "generator.keras").train


def test_own_test_split_is_scored_without_the_pairs_that_the_parent_saw(tmp_path):
    write_noise_pairs(tmp_path / "first", range(4))
    write_noise_pairs(tmp_path / "second" / "train", range(10, 14))
    write_noise_pairs(tmp_path / "second" / "test", [0, 1, 20])
    flags = TINY | {"steps": 1, "adversarial_weight": 0}
    parent = api.train(**flags, data=tmp_path / "first", test_share=0, run_dir=tmp_path / "parent")
    child = api.train(**flags, data=tmp_path / "second", init_from=parent, run_dir=tmp_path / "child")
    assert [name for name, _ in child.scores.gallery_rows] == ["20"]


def test_tile_that_overlaps_the_parents_data_counts_as_seen(tmp_path):
    terrain = create_terrain(0, (128, 192))
    write_noise_pairs(tmp_path / "first", range(2))
    write_noise_pairs(tmp_path / "second" / "train", range(10, 12))
    write_noise_pairs(tmp_path / "second" / "test", [20, 21])
    write_image(tmp_path / "first/aerial/0.png", terrain[:, :128])
    write_image(tmp_path / "second/test/aerial/20.png", terrain[:, 64:])
    flags = TINY | {"steps": 1, "adversarial_weight": 0}
    parent = api.train(**flags, data=tmp_path / "first", test_share=0, run_dir=tmp_path / "parent")
    child = api.train(**flags, data=tmp_path / "second", init_from=parent, run_dir=tmp_path / "child")
    assert (child.scores.pair_count, child.scores.leak_count) == (2, 1)
    for model in (parent, child):
        assert run_evaluation(tmp_path / "scores", model=model, data=tmp_path / "second")["leak"]["pairs"] == 1


def test_shareable_outputs_hold_no_path(original):
    with zipfile.ZipFile(original / "run" / "generator.keras") as archive:
        contents = [archive.read(name) for name in archive.namelist()]
    contents.append((original / "run" / "gallery" / "index.html").read_bytes())
    assert not any(original.name.encode() in content for content in contents)
