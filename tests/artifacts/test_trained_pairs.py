from dataclasses import replace

import cv2
import pytest

from tests.data_samples import create_image, create_terrain, get_names, load_from_flags, write_folders
from xview_tf.artifacts.trained_pairs import Exposure, TrainedPairs
from xview_tf.data.images import write_image
from xview_tf.errors import StoredModelError

TERRAIN = create_terrain(0, (128, 256))
TILE = TERRAIN[:, :128]


def write_pair(root, name, tile, photo_number, suffix=".png"):
    write_image(root / "aerial" / f"{name}{suffix}", tile)
    write_image(root / "ground" / f"{name}.png", create_image("ground", photo_number))


@pytest.fixture
def trained(tmp_path):
    write_pair(tmp_path / "trained", "P.x1.y2.a3", TILE, 1)
    record = TrainedPairs.from_pairs(load_from_flags(tmp_path / "trained").train)
    return TrainedPairs.from_bytes(record.to_bytes(), "model")


@pytest.mark.parametrize(
    ("name", "tile", "photo_number", "suffix", "expected"),
    [
        ("renamed", TILE, 1, ".tif", Exposure.SAME_PAIR),
        ("equal tile", TILE, 2, ".png", Exposure.SAME_GROUND),
        ("resized", cv2.resize(TILE, (200, 200)), 2, ".jpg", Exposure.SAME_GROUND),
        ("equal photo", create_terrain(1), 1, ".png", Exposure.SAME_GROUND),
        ("P.x4.y5.a6", create_terrain(1), 2, ".png", Exposure.SAME_GROUND),
        ("Q.x1.y2.a3", create_terrain(1), 2, ".png", Exposure.UNSEEN),
    ],
)
def test_exposure_in_another_data_set(tmp_path, trained, name, tile, photo_number, suffix, expected):
    write_pair(tmp_path / "other", name, tile, photo_number, suffix)
    assert trained.find_exposures(load_from_flags(tmp_path / "other").train) == [expected]


def test_overlap_with_a_trained_pair_of_the_data_set_is_seen(tmp_path, trained):
    write_pair(tmp_path / "trained", "neighbor", TERRAIN[:, 60:188], 2)
    write_pair(tmp_path / "trained", "unrelated", create_terrain(1), 3)
    dataset = load_from_flags(tmp_path / "trained", test_share=0)
    assert trained.find_exposures(dataset.train, dataset) == [Exposure.SAME_PAIR, Exposure.SAME_GROUND, Exposure.UNSEEN]


def test_union_keeps_training_and_validation_apart(tmp_path):
    write_folders(tmp_path, "abc")
    a, b, c = load_from_flags(tmp_path, test_share=0).train
    record = TrainedPairs.from_pairs([a]) | TrainedPairs.from_pairs([], [b])
    assert list(map(bool, record.find_exposures([a, b, c]))) == [True, True, False]
    assert list(map(bool, record.find_exposures([a, b, c], include_validation=False))) == [True, False, False]


def test_fine_tuning_holds_out_no_pair_that_the_parent_has_seen(tmp_path):
    write_folders(tmp_path, range(60))
    parent = load_from_flags(tmp_path, split_seed=1)
    seen_names = set(get_names([*parent.train, *parent.validation]))
    write_folders(tmp_path, range(120))
    grown = load_from_flags(tmp_path)
    dataset = TrainedPairs.from_pairs(parent.train, parent.validation).remove_from_held_out(grown)
    assert set(get_names(dataset.test)) == set(get_names(grown.test)) - seen_names != set(get_names(grown.test))
    assert not set(get_names(dataset.validation)) & set(get_names(parent.train)) and not dataset.excluded


def test_record_is_independent_of_names_and_positions(tmp_path):
    write_folders(tmp_path, "a")
    records = []
    for name, latitude in (("home", 60), ("office", -30)):
        text = f"name,aerial,ground,place,latitude,longitude\n{name},aerial/a.png,ground/a.png,{name},{latitude},24"
        (tmp_path / "manifest.csv").write_text(text)
        records.append(TrainedPairs.from_pairs(load_from_flags(tmp_path).train))
    assert records[0] == records[1]


def test_damaged_record_is_refused(trained):
    with pytest.raises(StoredModelError, match="runs/a"):
        TrainedPairs.from_bytes(trained.to_bytes()[:-30], "runs/a")


@pytest.mark.parametrize("has_positions", [False, True])
def test_overlap_with_another_data_set_is_marked(tmp_path, has_positions):
    """The tiles form a chain, in which each overlaps only the next."""
    terrain = create_terrain(0, (128, 320))
    for name, left in {"trained/a": 0, "other/near": 96, "other/far": 192}.items():
        directory, name = name.split("/")
        write_pair(tmp_path / directory, name, terrain[:, left : left + 128], left)
    training_dataset, dataset = (load_from_flags(tmp_path / name, test_share=0) for name in ("trained", "other"))
    if has_positions:
        latitudes = {"a": 0, "near": 96e-5, "far": 192e-5}  # A pixel is 1.11 m.
        for pairs in (training_dataset.train, dataset.train):
            pairs[:] = [replace(pair, position=(latitudes[pair.name], 0), tile_metres=142) for pair in pairs]
    pairs = sorted(dataset.list_pairs(), key=lambda pair: pair.name)
    record = TrainedPairs.from_pairs(training_dataset.train)
    assert not any(record.find_exposures(pairs, dataset))
    marked = TrainedPairs.from_bytes(record.mark_overlaps(pairs, dataset, training_dataset).to_bytes(), "model")
    assert marked.find_exposures(pairs, dataset) == [Exposure.UNSEEN, Exposure.SAME_GROUND]
