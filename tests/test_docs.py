"""Validates every page's links and commands, and runs the examples at a small size.

The api, extending, predicting and serving pages are run by their modules' tests. Other commands are only parsed.
"""

import importlib
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.doc_examples import ROOT, list_commands, read_code_blocks, run_command_line
from tests.geo_gan_samples import write_backbones
from tests.labelling.test_label import write_model
from tests.training_samples import write_town_pairs
from tools import make_mosaic
from xview_tf import cli
from xview_tf.config.options import list_option_fields
from xview_tf.data.csv_io import write_table
from xview_tf.data.images import read_image, write_image
from xview_tf.geometry.storage import save_geometry
from xview_tf.utils.atomic_write import write_text

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("saved_models/*/README.md"))]
SMALL_FLAGS = {
    "xview_tf.train": ["--image_size=16", "--optional=depth=2", "--optional=adversarial_weight=0", "--steps=1"],
    "xview_tf.evaluate": ["--classifier=none"],
}
PAIR_COUNT = 6

pytestmark = pytest.mark.usefixtures("eager_functions")
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "flags", "flags")


def run_small_command(line, *extra_flags):
    return run_command_line(line, *SMALL_FLAGS.get(line.split()[2], []), *extra_flags)


def find_command(page_name, text):
    """Return the page's first command that contains `text`."""
    return next(line for line in list_commands(ROOT / page_name) if text in line)


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@for_each_page
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


@for_each_page
def test_commands_have_valid_flags(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    for script in re.findall(r"\btools/[\w/]+\.py", text):
        assert (ROOT / script).is_file()
    for name, line in re.findall(r"python (?:-m )?((?:xview_tf|tools)[./]\w+)(?:\.py)?([^`\n]*)", text):
        arguments = shlex.split(line, comments=True)
        module, class_name = importlib.import_module(name.replace("/", ".")), "Options"
        if name == "tools/user_study":
            class_name = f"{arguments.pop(0).title()}Options"
        elif name in ("tools.benchmark", "tools.check"):
            if not arguments:
                continue
            module = importlib.import_module(f"{name}.{arguments.pop(0)}")
            if hasattr(module, "argparse"):  # It has subcommands of its own, and no options record.
                continue
        flags = [argument for argument in arguments if argument.startswith("--") and argument != "--help"]
        cli.parse_flag_values(list_option_fields(getattr(module, class_name)), flags)


def test_readme_examples_train_predict_evaluate_and_export():
    save_geometry(Path("pairs/geometry.json"), write_town_pairs(Path("pairs"), PAIR_COUNT))
    shutil.copytree("pairs/aerial", "tiles")
    backbone_flags = [f"--{name}={path}" for name, path in write_backbones(Path("backbones")).items()]
    run_small_command(find_command("README.md", "xview_tf.train --data=pairs"), *backbone_flags)
    assert len(run_small_command(find_command("README.md", "xview_tf.predict"))) == PAIR_COUNT
    assert run_small_command(find_command("README.md", "xview_tf.evaluate"))["pairs"]
    assert (run_small_command(find_command("README.md", "xview_tf.export")) / "saved_model.pb").is_file()


def test_shipped_model_example_predicts():
    shutil.copytree(ROOT / "saved_models/town", "saved_models/town")
    paths = run_small_command(find_command("saved_models/town/README.md", "xview_tf.predict"))
    assert [read_image(path).shape for path in paths] == [(64, 256, 3)] * 3


def test_labelling_training_and_evaluation_examples():
    write_town_pairs(Path("pairs"), PAIR_COUNT)
    label_flags = f"--segmenter={write_model(Path('model.onnx'))}", "--segmenter_size=32"
    assert len(run_small_command(find_command("docs/labelling.md", "xview_tf.label"), *label_flags)) == PAIR_COUNT
    run_small_command(find_command("docs/labelling.md", "xview_tf.train"))
    run_small_command(find_command("docs/training.md", "x_seq.cfg"), "--run_dir=runs/x_seq")
    for directory, view in (("photos", "ground"), ("pictures", "ground_labels"), ("their_pictures", "ground")):
        shutil.copytree(Path("pairs", view), directory)
    for line in list_commands(ROOT / "docs/evaluation.md"):
        run_small_command(line, *["--image_size=16"] * ("their_pictures" in line))
    assert {"x_seq", "theirs"} <= json.loads(Path("results/metrics.json").read_text())["rows"].keys()


def test_data_example_trains_on_cvusa_layout():
    write_town_pairs(Path("CVUSA"), 4)
    for split, indices in (("train", (0, 1, 2)), ("val", (3,))):
        rows = "".join(f"aerial/{index:06d}.png,ground/{index:06d}.png,labels.png\n" for index in indices)
        write_text(Path(f"CVUSA/splits/{split}-19zl.csv"), rows)
    write_image(Path("CVUSA/labels.png"), np.eye(32, dtype=np.uint8))
    assert run_small_command(find_command("docs/data.md", "--data=CVUSA")).step == 1


@pytest.mark.parametrize("flag", ["PATH --output", "--points"])
def test_calibration_example_finds_camera_height(flag):
    geometry = write_town_pairs(Path("PATH"), 20, seed=3, camera="panorama", size=(32, 128))
    u, v = np.linspace(0.05, 0.9, 6), np.resize([0.6, 0.7, 0.8], 6)
    x, y, _ = geometry.to_tile(u, v)
    points = np.stack([256 * x, 256 * y, 128 * u, 32 * v], 1) - 0.5
    write_table(Path("points.csv"), ["aerial_x", "aerial_y", "ground_x", "ground_y"], points)
    result = run_small_command(find_command("docs/calibration.md", flag))
    assert result.geometry.station.height == pytest.approx(geometry.station.height, rel=0.2)


def test_geodata_examples_render_route():
    make_mosaic.make_mosaic(make_mosaic.Options(output=Path("city"), metres=160, photos=6, pixel_metres=0.5))
    run_small_command(find_command("docs/geodata.md", "xview_tf.prepare"))
    run_small_command(find_command("docs/geodata.md", "xview_tf.train"), "--geometry=cvusa", "--test_share=0")
    assert len(run_small_command(find_command("docs/geodata.md", "--route"), "--step_metres=40")) > 1
    assert list(Path("drive").glob("*.webp"))


def test_town_example_renders_views():
    namespace = {}
    exec(read_code_blocks("town.md", "python")[0], namespace)
    assert namespace["views"]["ground"].shape == (64, 256, 3)
