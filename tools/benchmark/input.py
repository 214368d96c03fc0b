"""Measures the input pipeline's pairs per second on one core, beside a Pillow reader.

python -m tools.benchmark input --data=PATH

Both read CVUSA's JPEGs, and apply a crop, resizing and jitter: the paper's crop at 256 px, and whole images at 64×256.
The Pillow reader stops at float32 arrays. A DataLoader would add to its cost, so the ratios are lower bounds. Rates are
per CPU second. Pinning the process to one core needs Linux.
"""

import os
import random
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from tools.commands import format_table
from xview_tf import cli
from xview_tf.artifacts.model_card import ModelCard
from xview_tf.config.options import option
from xview_tf.data.config import DataConfig
from xview_tf.data.file_discovery import list_images
from xview_tf.data.loading import load_dataset
from xview_tf.utils import runtime

_CARDS = {
    "The paper's crop, 256 px": ModelCard(
        method="x_pix2pix",
        image_size=(256, 256),
        aerial_crop=(263 / 750, 263 / 750, 487 / 750, 487 / 750),
        ground_crop=(0.0, 0.0, 0.25, 1.0),
    ),
    "Whole images, 64×256": ModelCard(method="x_pix2pix", image_size=(64, 256)),
}
_JITTER_SCALE = 286 / 256
_BATCH_SIZE = 4
_MAX_CACHE_BYTES = 1e9


@dataclass(frozen=True, kw_only=True)
class Options:
    data: Path = option(..., "A directory with aerial/ and ground/.")
    pairs: int = option(400, "The number of pairs to time.", minimum=_BATCH_SIZE)


def measure_readers(options: Options) -> list[dict[str, str]]:
    """Return one table row for each crop and reader."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    runtime.enable_onednn()
    runtime.initialize_tensorflow()
    rates_by_case = {case: _measure_rates(options, card) for case, card in _CARDS.items()}
    return [
        {"Case": case, "Reader": name, "Pairs/s": f"{rate:.0f}", "Ratio to Pillow": f"{rate / rates['Pillow']:.1f}"}
        for case, rates in rates_by_case.items()
        for name, rate in rates.items()
    ]


def _measure_rates(options: Options, card: ModelCard) -> dict[str, float]:
    from xview_tf.networks.preprocessing import Preparation
    from xview_tf.training.augmentation import RandomCrop, RandomFlip
    from xview_tf.training.input_pipeline import InputPipeline

    def measure_rate(read: Callable[[], object], pairs_per_call: int = 1) -> float:
        call_count = options.pairs // pairs_per_call
        return call_count * pairs_per_call / timeit.timeit(read, timer=time.process_time, number=call_count)

    pairs = load_dataset(DataConfig(data=options.data, test_share=0)).train
    paths = cycle(zip(*(list_images(options.data / view).values() for view in ("aerial", "ground")), strict=True))
    rates = {"Pillow": measure_rate(lambda: _read_with_pillow(card, *next(paths)))}
    for name, max_cache_bytes in (("First epoch", 0), ("From the cache", _MAX_CACHE_BYTES)):
        with (
            tempfile.TemporaryDirectory() as directory,
            closing(InputPipeline(pairs, Preparation(card.to_record()), Path(directory), max_cache_bytes)) as pipeline,
        ):
            batches = iter(pipeline.create_training_dataset(0, _BATCH_SIZE, 0, (RandomCrop(), RandomFlip())))
            for _ in range(len(pairs) // _BATCH_SIZE + 2):  # traces the graph and fills the cache
                next(batches)
            rates[name] = measure_rate(batches.get_next, _BATCH_SIZE)
            del batches  # stops the prefetching before the cache closes
    return rates


def _read_with_pillow(card: ModelCard, aerial_path: Path, ground_path: Path) -> list[np.ndarray]:
    height, width = card.image_size
    enlarged_height, enlarged_width = round(height * _JITTER_SCALE), round(width * _JITTER_SCALE)
    top, left = random.randint(0, enlarged_height - height), random.randint(0, enlarged_width - width)
    column_step = random.choice([1, -1])
    arrays = []
    for path, crop in ((aerial_path, card.aerial_crop), (ground_path, card.ground_crop)):
        image = Image.open(path).convert("RGB")
        image = image.crop(tuple(np.round(np.multiply(crop, image.size * 2))))
        pixels = np.asarray(image.resize((enlarged_width, enlarged_height), Image.Resampling.BILINEAR), np.float32)
        arrays.append(pixels[top : top + height, left : left + width][:, ::column_step] / 127.5 - 1)
    return arrays


if __name__ == "__main__":
    cli.main(Options, measure_readers, format_table)
