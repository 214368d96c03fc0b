"""Measures `serve` in a process of its own: click latency, concurrent throughput and memory growth.

python -m tools.benchmark serving

The targets are a view within 300 ms, 85% of `model.predict`'s rate with 16 clients, and flat memory over 10,000
requests. The clients run on the same machine, and so compete with the server for its cores.
"""

import base64
import http.client
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from tools.commands import ROOT
from xview_tf import cli
from xview_tf.artifacts.model_card import IMAGE_OUTPUTS
from xview_tf.config.options import option
from xview_tf.data.images import read_image
from xview_tf.errors import UnavailableError
from xview_tf.inference.interface import Model
from xview_tf.inference.loading import load_model

_TOWN_DIRECTORY = ROOT / "saved_models" / "town"
_MEMORY_SAMPLE_COUNT = 10
_CLICK_MARGIN = 0.25  # the fraction of the map's extent at each edge that gets no clicks


@dataclass(frozen=True, kw_only=True)
class Options:
    model: Path = option(_TOWN_DIRECTORY, "The model to serve.")
    orthophotos: Path = option(_TOWN_DIRECTORY / "orthophoto.tif", "The map to click on.")
    tile: Path = option(_TOWN_DIRECTORY / "tiles" / "1.jpg", "The image that the clients send.")
    clicks: int = option(50, "How many random coordinates are viewed.", minimum=1)
    clients: int = option(16, "How many clients send requests at once.", minimum=1)
    images: int = option(320, "How many images one throughput measurement renders.", minimum=1)
    repeats: int = option(3, "How many times the server and `model.predict` are measured in turn.", minimum=1)
    requests: int = option(10_000, "How many requests the memory measurement sends.", minimum=1)


@dataclass(frozen=True)
class Server:
    address: str
    model_path: str
    process_id: int

    def send_requests(self, requests: list[tuple[str, bytes | None]]) -> list[float]:
        """Send each (path, body) over one connection, and return each one's duration in seconds."""
        durations = []
        with closing(http.client.HTTPConnection(self.address)) as connection:
            for path, body in requests:
                start = time.perf_counter()
                connection.request("POST" if body else "GET", path, body)
                response = connection.getresponse()
                content = response.read()
                if response.status != http.HTTPStatus.OK:
                    raise UnavailableError(f"{path} returned status {response.status}: {content!r}")
                durations.append(time.perf_counter() - start)
        return durations

    def measure_rate(self, requests: list[tuple[str, bytes | None]], client_count: int) -> float:
        """Return the requests per second when `client_count` clients share `requests`."""
        start = time.perf_counter()
        with ThreadPoolExecutor(client_count) as executor:
            list(executor.map(self.send_requests, [requests[index::client_count] for index in range(client_count)]))
        return len(requests) / (time.perf_counter() - start)

    def read_resident_megabytes(self) -> float:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process_id)])) * 1024 / 1e6


@contextmanager
def start_server(options: Options) -> Iterator[Server]:
    flags = [f"--model={options.model}", f"--orthophotos={options.orthophotos}", "--port=0"]
    command = [sys.executable, "-m", "xview_tf.serve", *flags, f"--max_queue_length={2 * options.clients}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            line = next((line for line in process.stdout if line.startswith("Model: ")), None)
            if line is None:
                raise UnavailableError("The server did not start.")
            url = urlsplit(line.split()[1])
            yield Server(url.netloc, url.path, process.pid)
        finally:
            process.terminate()


def create_clicks(orthophotos: Path, click_count: int) -> list[tuple[str, bytes | None]]:
    """Return the viewer's requests for seeded random coordinates, on roofs and on open ground alike."""
    from xview_tf.geodata.mosaic import Mosaic

    with Mosaic(orthophotos) as mosaic:
        west, south, east, north = mosaic.compute_bounds()
    fractions = np.random.default_rng(0).uniform(_CLICK_MARGIN, 1 - _CLICK_MARGIN, (click_count, 2))
    points = [south, west] + fractions * [north - south, east - west]
    return [(f"/view?latitude={latitude}&longitude={longitude}", None) for latitude, longitude in points.tolist()]


def measure_model_rate(model: Model, tile: np.ndarray, image_count: int) -> float:
    """Return `model.predict`'s images per second on decoded batches, for the outputs that the server returns."""
    outputs = [name for name in model.card.outputs if name in IMAGE_OUTPUTS]
    batch, batch_count = [tile] * model.batch_size, max(image_count // model.batch_size, 1)
    model.optimize(outputs)
    model.predict(batch, outputs=outputs)
    start = time.perf_counter()
    for _ in range(batch_count):
        model.predict(batch, outputs=outputs)
    return batch_count * len(batch) / (time.perf_counter() - start)


def benchmark_serving(options: Options) -> None:
    clicks = create_clicks(options.orthophotos, options.clicks)
    body = json.dumps({"instances": [{"b64": base64.b64encode(options.tile.read_bytes()).decode()}]}).encode()
    model, tile = load_model(options.model), read_image(options.tile)
    with start_server(options) as server:
        median, percentile_95 = 1000 * np.percentile(server.send_requests(clicks), [50, 95])
        print(f"Click to PNG: median {median:.0f} ms, 95th percentile {percentile_95:.0f} ms")

        prediction = (f"{server.model_path}:predict", body)
        server.measure_rate([prediction] * 2 * options.clients, options.clients)  # warms up the batch sizes
        rates = [
            (
                server.measure_rate([prediction] * options.images, options.clients),
                measure_model_rate(model, tile, options.images),
            )
            for _ in range(options.repeats)
        ]
        server_rate, model_rate = np.median(rates, axis=0)
        print(
            f"{options.clients} clients: {server_rate:.1f} images/s, {server_rate / model_rate:.0%} of "
            f"model.predict's {model_rate:.1f} images/s"
        )

        interval = max(options.requests // _MEMORY_SAMPLE_COUNT, 1)
        requests = [clicks[index % len(clicks)] if index % 10 == 0 else prediction for index in range(interval)]
        for request_count in range(interval, options.requests + 1, interval):
            server.measure_rate(requests, options.clients)
            print(f"After {request_count:,} requests (one in ten a click): {server.read_resident_megabytes():.0f} MB")


if __name__ == "__main__":
    cli.main(Options, benchmark_serving)
