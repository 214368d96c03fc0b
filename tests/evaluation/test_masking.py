import numpy as np
import pytest
from skimage import metrics

from tests.classifiers import write_classifier
from tests.evaluation.samples import add_noise, create_options, create_scene, run_evaluation, write_scene_pairs
from xview_tf import api
from xview_tf.data.images import read_image, write_image
from xview_tf.errors import ConfigurationError
from xview_tf.geometry.storage import CVUSA, save_geometry

SIZE = (32, 64)
IS_NADIR = (np.arange(32) >= 24)[:, None, None]


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """Panoramas with a black nadir, and two methods that differ only there."""
    directory = tmp_path_factory.mktemp("masking")
    write_scene_pairs(directory / "data", range(5), ground_size=SIZE)
    save_geometry(directory / "data" / "geometry.json", CVUSA)
    for path in directory.glob("data/ground/*"):
        real = read_image(path)
        write_image(path, real * ~IS_NADIR)
        for name, level in (("black", 0), ("white", 255)):
            write_image(directory / name / path.name, np.where(IS_NADIR, level, add_noise(real, 9)))
    generated = [directory / "black", directory / "white"]
    return {"data": directory / "data", "generated": generated, "test_share": 0.4, "validation_share": 0}


def test_no_score_depends_on_masked_pixels(flags, tmp_path):
    classifier = write_classifier(tmp_path / "classifier")
    result = run_evaluation(tmp_path / "output", **flags, image_size=SIZE, classifier=classifier)
    for group in ("standard", "paper", "features"):
        assert result["rows"]["white"][group] == pytest.approx(result["rows"]["black"][group], abs=1e-4)
    assert result["memorising"]["white"] == result["memorising"]["black"]
    assert result["masked_fraction"] == 0.25
    assert "25% of each image, are not scored in any row" in (tmp_path / "output" / "table.md").read_text()


def test_methods_and_baselines_are_scored_on_the_same_pixels(flags, tmp_path):
    result = run_evaluation(tmp_path, **flags, image_size=SIZE, write_prepared=True)
    paths = sorted(tmp_path.glob("prepared/test/target/*.png"))
    targets = [read_image(path)[:24] for path in paths]
    rows = {
        "white": [read_image(flags["generated"][1] / path.name)[:24] for path in paths],
        "flat grey": [np.full_like(targets[0], 128)] * 2,
        "unrelated real image": targets[::-1],
    }
    for name, images in rows.items():
        expected = np.mean(list(map(metrics.peak_signal_noise_ratio, targets, images, strict=True)))
        assert result.get_score(name, "psnr") == pytest.approx(expected), name


@pytest.mark.parametrize("option", [{"mask_vehicle": False, "image_size": SIZE}, {"protocol": "sat2density"}])
def test_every_pixel_can_be_scored(flags, tmp_path, option):
    result = run_evaluation(tmp_path, **flags, **option)
    assert result["masked_fraction"] == 0
    assert result.get_score("white", "psnr") < 7 < 25 < result.get_score("black", "psnr")


def test_arrays_are_masked_only_on_request(tmp_path):
    real = [create_scene(seed, SIZE) * ~IS_NADIR for seed in range(2)]
    inputs = {"real": real, "generated": [np.where(IS_NADIR, 255, image) for image in real]}
    assert api.evaluate(**inputs, output=tmp_path, classifier="none", figure_rows=0)["standard"]["psnr"] < 7
    masked = api.evaluate(**inputs, output=tmp_path, classifier="none", figure_rows=0, mask_vehicle=True)
    assert masked["standard"]["psnr"] == 100


def test_mask_is_rejected_where_it_cannot_apply(flags, tmp_path):
    with pytest.raises(ConfigurationError, match="--mask_vehicle cannot be used with --protocol=sat2density"):
        create_options(tmp_path, mask_vehicle=True, protocol="sat2density")
    with pytest.raises(ConfigurationError, match="--mask_vehicle cannot be used with the direction g2a"):
        run_evaluation(tmp_path, **flags, image_size=SIZE, direction="g2a", mask_vehicle=True)
