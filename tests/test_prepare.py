import hashlib
import itertools
import json
import os

import cv2
import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from rasterio import Affine
from scipy.spatial.transform import Rotation
from skimage.registration import phase_cross_correlation

from tests.geodata.samples import (
    UTM,
    compute_centered_transform,
    compute_max_error,
    compute_position,
    create_ground_image,
    create_xmp,
    render_expected_tile,
    render_sphere,
    write_photo,
    write_raster,
)
from tests.geodata.town import Town
from xview_tf.config.options import build_options
from xview_tf.data.config import DataConfig
from xview_tf.data.csv_io import read_table
from xview_tf.data.images import read_image, write_image
from xview_tf.data.loading import load_dataset
from xview_tf.errors import ConfigurationError, InvalidInputError, ResourceExhaustedError
from xview_tf.geodata.options import PairOptions, RasterOptions
from xview_tf.geodata.pair_directory import open_pair_directory
from xview_tf.geodata.wgs84 import Position
from xview_tf.prepare import Options, prepare

GROUND_IMAGE, TRANSFORM = create_ground_image()


def run_prepare(root, **flags):
    paths = {name: root / name for name in ("orthophotos", "photos", "output")}
    return prepare(build_options(Options, {**paths, "tile_metres": 32, "tile_pixels": 64, **flags}))


@pytest.fixture
def root(tmp_path):
    write_raster(tmp_path / "orthophotos" / "a.tif", GROUND_IMAGE, TRANSFORM)
    write_photo(tmp_path / "photos" / "valid.jpg", heading=45)
    return tmp_path


@pytest.mark.parametrize("crs", [UTM, "EPSG:3857"])
def test_town_tiles_match_directly_rendered_tiles(tmp_path, crs):
    town = Town(metres=60)
    transform = compute_centered_transform(crs, pixel_metres=0.22, pixels=640)
    for column, row in itertools.product((0, 320), repeat=2):
        part_transform = transform @ Affine.translation(column, row)
        image = town.render_raster(crs, part_transform, 320)
        write_raster(tmp_path / "orthophotos" / f"{row}_{column}.tif", image, part_transform, crs)
    points = [point for point, _ in town.sample_cameras(4)]
    for index, point in enumerate(points):
        write_photo(tmp_path / "photos" / f"{index}.jpg", compute_position(point.real, -point.imag))
    rows = read_table(run_prepare(tmp_path, tile_metres=64, tile_pixels=256))
    window = cv2.createHanningWindow((96, 96), cv2.CV_64F)
    for row, point in zip(rows, points, strict=True):
        tile, expected = read_image(tmp_path / "output" / row["aerial"]), town.render_tile(point)
        assert cv2.PSNR(tile, expected) > 29
        # An error in scale or rotation shifts the corners.
        for corner in itertools.product([slice(96), slice(160, None)], repeat=2):
            patches = (image[corner].mean(-1) * window for image in (tile, expected))
            assert np.hypot(*phase_cross_correlation(*patches, upsample_factor=20)[0]) < 0.3


def test_result_is_the_manifest_path(root):
    result = run_prepare(root)
    assert (result, result.parent, result.pair_count) == (root / "output" / "manifest.csv", root / "output", 1)
    assert str(result) in result.format_summary()
    assert read_image(root / "output" / "contact_sheet.jpg").std() > 20


def test_each_rejected_photo_is_listed_with_its_reason(root, caplog):
    photos = root / "photos"
    write_photo(photos / "=untagged.jpg", None)
    write_photo(photos / "far.jpg", Position(-40, -120))
    write_photo(photos / "swapped.jpg", Position(24.5, 60))
    write_photo(photos / "corner.jpg", compute_position(46, 46))
    write_photo(photos / "compass.jpg", heading=10, north="M")
    data = (photos / "valid.jpg").read_bytes()
    (photos / "gap.jpg").write_bytes(data[:-500] + data[-100:])
    assert [row["ground"] for row in read_table(run_prepare(root))] == ["../photos/valid.jpg"]
    assert {row["photo"]: row["reason"] for row in read_table(root / "output" / "rejected.csv")} == {
        "=untagged.jpg": "no position",
        "compass.jpg": "magnetic heading",
        "corner.jpg": "mostly no-data",
        "gap.jpg": "unreadable",
        "far.jpg": "outside the imagery",
        "swapped.jpg": "swapped latitude and longitude",
    }
    assert "--magnetic_declination" in caplog.text
    assert str(root) not in (root / "output" / "rejected.csv").read_text()


def test_run_without_pairs_leaves_no_earlier_manifest(root):
    manifest_path = run_prepare(root)
    write_photo(root / "photos" / "valid.jpg", Position(24.5, 60))
    with pytest.raises(InvalidInputError, match=r"valid\.jpg"):
        run_prepare(root)
    assert not manifest_path.exists()


def test_positions_override_tags(root):
    write_photo(root / "photos" / "day 1" / "Töölö.JPG", None)
    write_photo(root / "photos" / "tagged.jpg", heading=7)
    cells = ";".join(map(str, compute_position(9, 4)[:2])).replace(".", ",")
    lines = [
        "File;Lat;Lon;Heading;FOV",
        f"töölö;{cells};-10;70",
        f"C:\\photos\\valid.jpg;{cells};;",
        f"gone.jpg;{cells};;",
    ]
    (root / "a.csv").write_text("\r\n".join(lines), encoding="utf-8-sig", newline="")
    result = run_prepare(root, positions=root / "a.csv")
    rows = read_table(result)
    assert [(row["heading"], row["field_of_view"]) for row in rows] == [("350.0", "70.0"), ("7.0", ""), ("45.0", "")]
    for row, point in zip(rows, [(9, 4), (0, 0), (9, 4)], strict=True):
        assert compute_max_error(read_image(root / "output" / row["aerial"]), render_expected_tile(32, 64, *point)) < 3
    assert [rejection[:2] for rejection in result.rejections] == [("gone.jpg", "no such photo")]


def test_optional_columns_reach_the_dataset(root):
    (root / "a.csv").write_text("name,lat,lon,fov,hfov,horizon,split,author,license\nvalid,,,60,90,0,train,a,CC0-1.0")
    run_prepare(root, positions=root / "a.csv", orthophoto_credit="b")
    dataset = load_dataset(DataConfig(data=root / "output"))
    assert dataset.train[0].pose == (45, 0, 0, 60, 90, 0)
    assert dataset.credits == ("a, CC0-1.0", "b")


@pytest.mark.parametrize(
    ("text", "offending_value"),
    [
        ("lat,lon\n60,24.5", "line 2"),
        ("name,lat,lon\nvalid,60,24.5\nvalid.jpg,60,24.5", "line 2.*line 3"),
        ("name,lat,lon,magnetic heading\nvalid,60,24.5,3", "--magnetic_declination"),
        ("name,lat,lon,offset_x\nvalid,60,24.5,0.1", "offset_x"),
    ],
)
def test_invalid_positions_are_refused(root, text, offending_value):
    (root / "a.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=offending_value):
        run_prepare(root, positions=root / "a.csv")


def test_tagged_tilt_is_levelled_into_a_copy(root):
    image = render_sphere(256, 128, Rotation.from_euler("XY", [8, -5], degrees=True))
    xmp = create_xmp(ProjectionType="equirectangular", PosePitchDegrees=8, PoseRollDegrees=-5)
    original = write_photo(root / "photos" / "valid.jpg", image=image, xmp=xmp).read_bytes()
    (row,) = read_table(run_prepare(root))
    assert compute_max_error(read_image(root / "output" / row["ground"]), render_sphere(256, 128)) < 8
    assert (root / "photos" / "valid.jpg").read_bytes() == original


def test_rerun_restores_missing_and_damaged_tiles(root):
    for name in ("missing", "damaged"):
        write_photo(root / "photos" / f"{name}.jpg")
    manifest = run_prepare(root).read_bytes()
    tiles = root / "output" / "aerial"
    (tiles / "missing.png").unlink()
    (tiles / "damaged.png").write_bytes((tiles / "damaged.png").read_bytes()[:900])
    (root / "output" / "manifest.csv").unlink()
    result = run_prepare(root)
    assert (result.read_bytes(), result.reused_tile_count) == (manifest, 1)
    assert len({path.read_bytes() for path in tiles.iterdir()}) == 1


def test_rerun_cuts_tile_of_moved_photo(root):
    write_photo(root / "photos" / "moved.jpg")
    run_prepare(root)
    write_photo(root / "photos" / "moved.jpg", compute_position(5, 0))
    assert run_prepare(root).reused_tile_count == 1
    assert compute_max_error(read_image(root / "output/aerial/moved.png"), render_expected_tile(32, 64, 5)) < 3


def test_rerun_cuts_tiles_of_changed_raster(root):
    run_prepare(root)
    write_raster(root / "orthophotos" / "a.tif", *create_ground_image(pixels=180))
    assert run_prepare(root).reused_tile_count == 0


def test_rerun_removes_only_its_own_stale_tiles(root):
    photo_path = write_photo(root / "photos" / "day" / "removed.jpg")
    run_prepare(root)
    photo_path.unlink()
    write_image(root / "output" / "aerial" / "own.png", GROUND_IMAGE)
    run_prepare(root)
    assert sorted(path.name for path in (root / "output" / "aerial").iterdir()) == ["own.png", "valid.png"]


def test_edited_tile_is_kept(root):
    run_prepare(root)
    write_image(root / "output/aerial/valid.png", GROUND_IMAGE[:64, :64])
    assert run_prepare(root).reused_tile_count == 1
    assert np.array_equal(read_image(root / "output/aerial/valid.png"), GROUND_IMAGE[:64, :64])


def test_edited_tile_of_moved_photo_is_refused(root):
    manifest_path = run_prepare(root)
    write_image(root / "output/aerial/valid.png", GROUND_IMAGE[:64, :64])
    write_photo(root / "photos" / "valid.jpg", compute_position(5, 0))
    with pytest.raises(ConfigurationError, match=r"valid\.png"):
        run_prepare(root)
    assert manifest_path.exists()


@pytest.mark.parametrize("name", ["manifest.csv", "rejected.csv", "contact_sheet.jpg"])
def test_edited_report_is_not_replaced(root, name):
    path = run_prepare(root).with_name(name)
    edited_content = path.read_bytes() + b"edit"
    path.write_bytes(edited_content)
    with pytest.raises(ConfigurationError, match=name):
        run_prepare(root)
    assert path.read_bytes() == edited_content


def write_format_1_output(directory, manifest):
    """Write the files of release 0.2, whose manifest was b"original"."""
    (directory / "aerial").mkdir(parents=True)
    text_chunks = PngInfo()
    text_chunks.add_text("xview_tf digest", "0.0")
    Image.new("RGB", (64, 64)).save(directory / "aerial" / "valid.png", pnginfo=text_chunks)
    (directory / "manifest.csv").write_bytes(manifest)
    (directory / "rejected.csv").write_text("photo,reason,details")
    settings = {"tile_metres": 32, "tile_pixels": 64, "manifest_sha256": hashlib.sha256(b"original").hexdigest()}
    (directory / "prepare.json").write_text(json.dumps(settings))


def test_format_1_output_is_resumed(root):
    write_format_1_output(root / "output", b"original")
    assert run_prepare(root).pair_count == 1
    assert compute_max_error(read_image(root / "output/aerial/valid.png"), render_expected_tile(32, 64)) < 3


def test_edited_format_1_manifest_is_not_replaced(root):
    write_format_1_output(root / "output", b"edited")
    with pytest.raises(ConfigurationError, match=r"manifest\.csv"):
        run_prepare(root)


def test_changed_tile_size_is_refused(root):
    run_prepare(root)
    with pytest.raises(ConfigurationError, match="--tile_metres=32"):
        run_prepare(root, tile_metres=40)


@pytest.mark.parametrize("output", [".", "photos/pairs"])
def test_unsafe_output_is_refused(root, output):
    with pytest.raises(ConfigurationError, match="--output"):
        run_prepare(root, output=root / output)


@pytest.mark.parametrize(("flag", "value"), [("tile_pixels", 100_000), ("max_no_data", 50), ("positions_crs", UTM)])
def test_invalid_flag_is_refused(root, flag, value):
    with pytest.raises(ConfigurationError, match=f"--{flag}={value}"):
        run_prepare(root, **{flag: value})


def test_concurrent_run_is_refused(root):
    with (
        open_pair_directory(root / "output", 32, PairOptions(), RasterOptions()),
        pytest.raises(ResourceExhaustedError, match="output"),
    ):
        run_prepare(root)


def test_longest_file_name_is_prepared(root):
    write_photo(root / "photos" / f"{'n' * 251}.jpg")
    assert run_prepare(root).pair_count == 2


@pytest.mark.parametrize(("file", "expected"), [(b"caf\xe9.jpg", "caf%E9.jpg"), (b"caf\xe9/a.jpg", "caf%E9/a.jpg")])
def test_photo_with_undecodable_name_is_rejected_alone(root, file, expected):
    path = root / "photos" / os.fsdecode(file)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes((root / "photos" / "valid.jpg").read_bytes())
    result = run_prepare(root)
    assert result.pair_count == 1
    assert [rejection[:2] for rejection in result.rejections] == [(expected, "invalid name")]


def test_tiles_of_one_drive_do_not_overlap_across_splits(tmp_path):
    write_raster(tmp_path / "orthophotos" / "a.tif", *create_ground_image(pixel_metres=10))
    points = {f"{step:03d}": complex(6 * step - 750, 40 * np.sin(step / 15)) for step in range(250)}
    for name, point in points.items():
        write_photo(tmp_path / "photos" / f"{name}.jpg", compute_position(point.real, point.imag), 90)
    run_prepare(tmp_path, tile_metres=16, tile_pixels=16)
    dataset = load_dataset(DataConfig(data=tmp_path / "output"))
    assert (dataset.tile_metres, dataset.train[0].pose.heading) == (16, 90)
    assert len(dataset.train) > 150
    for first, second in itertools.combinations([dataset.train, dataset.validation, dataset.test], 2):
        gaps = np.subtract.outer([points[pair.name] for pair in first], [points[pair.name] for pair in second])
        assert np.maximum(abs(gaps.real), abs(gaps.imag)).min() > 16
