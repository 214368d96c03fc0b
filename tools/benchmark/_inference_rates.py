"""Prints one model's inference rates as JSON. It runs as a script, on the code in PYTHONPATH."""

import base64
import itertools
import json
import resource
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tools.benchmark._models import build_untrained_model
from tools.commands import get_peak_bytes
from xview_tf import predict, serve
from xview_tf.config.options import build_options
from xview_tf.data.images import read_image, write_image
from xview_tf.geometry.cameras import Pose
from xview_tf.models import load_generator, load_model
from xview_tf.prediction.runner import run_prediction

_BATCH_SIZES = (1, 8)
_TILE_COUNT = 32  # all different, and more than a model caches


@dataclass(frozen=True)
class RateMeter:
    min_seconds: float
    read_clock: Callable[[], float]

    def measure_rate(self, function: Callable[[list], object], items: Sequence, batch_size: int) -> float:
        """Return the items per second that `function` takes in batches, after one warm-up call."""
        batches = map(list, itertools.batched(itertools.cycle(items), batch_size, strict=True))
        function(next(batches))
        start, item_count = self.read_clock(), 0
        while (seconds := self.read_clock() - start) < self.min_seconds or not item_count:
            function(next(batches))
            item_count += batch_size
        return item_count / seconds


def _measure_model(directory: Path, paths: list[Path], meter: RateMeter) -> Iterator[tuple[str, float]]:
    model, tiles = load_model(directory), list(map(read_image, paths))
    if hasattr(model, "optimize"):
        model.optimize()
    for size in _BATCH_SIZES:
        yield f"Predict, {size}", meter.measure_rate(model.predict, tiles, size)
    poses = [Pose(index, 0, index / 200) if model.card.geometry else Pose() for index in range(_TILE_COUNT)]
    size = max(_BATCH_SIZES)
    yield "One tile", meter.measure_rate(lambda batch: model.predict([tiles[0]] * size, batch), poses, size)

    def predict_directory(_: list) -> None:
        flags = {"model": directory, "input": paths[0].parent, "output": tempfile.mkdtemp(dir=directory)}
        run_prediction(build_options(predict.Options, flags), lambda: model)

    yield "Directory", meter.measure_rate(predict_directory, paths, len(paths))


def _measure_server(directory: Path, paths: list[Path], meter: RateMeter) -> Iterator[tuple[str, float]]:
    instances = [{"b64": base64.b64encode(path.read_bytes()).decode()} for path in paths]
    bodies = [json.dumps({"instances": [instance]}).encode() for instance in instances]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with serve.start_server(build_options(serve.Options, {"model": directory, "port": 0})) as url:

        def send_request(body: bytes) -> None:
            with opener.open(f"{url}/v1/models/{directory.name}:predict", body) as response:
                response.read()

        for client_count in _BATCH_SIZES:
            with ThreadPoolExecutor(client_count) as clients:
                rate = meter.measure_rate(lambda batch: list(clients.map(send_request, batch)), bodies, len(bodies))
            yield f"Serve, {client_count}", rate


def _measure_export(directory: Path, paths: list[Path], meter: RateMeter) -> Iterator[tuple[str, float]]:
    from xview_tf.inference.exported_model import ExportedModel
    from xview_tf.serving.saved_model_export import write_saved_model

    write_saved_model(load_generator(directory), directory / "export")
    model = ExportedModel(directory / "export")

    def call_signature(jpegs: list[bytes]) -> None:
        model.call("serving_default", {"image_bytes": np.array(jpegs, object)})

    for size in _BATCH_SIZES:
        yield f"Export, {size}", meter.measure_rate(call_signature, [path.read_bytes() for path in paths], size)


def measure_rates(
    name: str, is_method: bool, image_size: list[int], tile: str, seconds: float, cpu_time: bool
) -> dict[str, float]:
    """Return the figures of the method or the stored model `name`, by heading."""
    generator = build_untrained_model(name, tuple(image_size)) if is_method else load_generator(name)
    meter = RateMeter(seconds, time.process_time if cpu_time else time.perf_counter)
    with tempfile.TemporaryDirectory() as directory_name:
        directory, pixels = Path(directory_name), read_image(Path(tile))
        generator.save(directory / "generator.keras")
        del generator
        paths = [directory / "tiles" / f"{index}.jpg" for index in range(_TILE_COUNT)]
        for index, path in enumerate(paths):
            write_image(path, np.roll(pixels, index, 1))
        figures = dict(_measure_model(directory, paths, meter))
        peak_gigabytes = get_peak_bytes(resource.getrusage(resource.RUSAGE_SELF)) / 1e9
        figures |= _measure_server(directory, paths, meter)
        figures |= _measure_export(directory, paths, meter)
    return figures | {"Peak GB": peak_gigabytes}


if __name__ == "__main__":
    print(json.dumps(measure_rates(**json.loads(sys.argv[1]))))
