"""A loopback server with the APIs of Panoramax, Mapillary, an XYZ tile server, a WMTS and a file host.

    with serve_town() as services:
        api.download(**services.download_flags, output="pairs")

`python -m tests.geodata.fake_services [METRES PHOTOS]` serves the town until Ctrl-C, and prints the download command.
"""

import io
import json
import math
import re
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import rasterio.warp
from PIL import Image
from rasterio import Affine
from scipy.spatial.transform import Rotation

from tests.geodata.samples import ORIGIN, compute_position, render_ground_raster, render_sphere
from xview_tf.geodata.wgs84 import Position

MAPILLARY_TOKEN = "MLY|1234|fakesecret"
WMTS_CRS = "EPSG:3006"  # northing first
_WMTS_PIXEL_METRES = {"coarse": 2.0, "medium": 0.5, "fine": 0.125}
_WMTS_TILE_PIXELS = 128
_MERCATOR_HALF_WIDTH = 20037508.342789244


@dataclass
class FakePhoto:
    id: str
    position: Position
    sequence: str = "sequence-1"
    timestamp: int = 1_700_000_000
    author: str = "test-account"
    is_panorama: bool = True
    pitch: float = 0.0
    roll: float = 0.0
    crop: tuple[int, int, int, int] | None = None  # left, top, right and bottom margins of a 360×180 panorama
    render_image: Callable[[], np.ndarray] | None = None

    def compute_rotation(self):
        """Return the rotation from the camera's (right, forward, up) to (east, north, up), as GPano defines it."""
        return Rotation.from_euler("ZXY", [-self.position.heading, self.pitch, self.roll], degrees=True)


class Reply(NamedTuple):
    status: int = 200
    body: bytes | Iterable[bytes] = b""
    headers: dict | None = None


class Request(NamedTuple):
    target: str  # the path and query
    headers: dict
    arrival_time: float


@dataclass
class FakeServices:
    """Use it as a context manager. `render_raster(crs, transform, pixels)` returns an orthophoto tile or None."""

    photos: list[FakePhoto] = field(default_factory=list)
    render_raster: Callable = render_ground_raster
    area_metres: float = 40
    max_zoom: int = 22
    files: dict[str, bytes] = field(default_factory=dict)  # served at /files/NAME, with range requests
    requests: list[Request] = field(default_factory=list)
    url_signature: str = "first"  # Mapillary's image URLs expire when this changes

    def __enter__(self):
        self._faults = []
        self.stopped = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, self))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def download_flags(self):
        """The flags that download the whole area from this server."""
        radius = self.area_metres / 2
        south_west, north_east = compute_position(-radius, -radius), compute_position(radius, radius)
        return {
            "bbox": f"{south_west.longitude},{south_west.latitude},{north_east.longitude},{north_east.latitude}",
            "photos": f"{self.url}/api",
            "orthophotos": f"{self.url}/xyz/{{z}}/{{x}}/{{y}}.png",
            "requests_per_second": 1000,
        }

    def inject_fault(self, pattern, reply, count=math.inf):
        """Answer the next `count` requests that match `pattern` with `reply`, or with `reply()` if it is callable."""
        self._faults.append([pattern, reply, count])

    def clear_faults(self):
        self._faults.clear()

    def list_targets(self, pattern=""):
        return [request.target for request in self.requests if re.search(pattern, request.target)]

    def create_reply(self, request):
        self.requests.append(request)
        for fault in self._faults:
            pattern, reply, count = fault
            if count and re.search(pattern, request.target):
                fault[2] -= 1
                return reply() if callable(reply) else reply
        url = urlsplit(request.target)
        query = {name.lower(): value for name, value in parse_qsl(url.query)}
        match url.path.split("/")[1:]:
            case ["api", "search"]:
                return self._search_panoramax(query)
            case ["graph", *_] if request.headers.get("Authorization") != f"OAuth {MAPILLARY_TOKEN}":
                return _create_json_reply({"error": {"message": "Invalid OAuth access token", "code": 190}}, 401)
            case ["graph", "images"]:
                return self._search_mapillary(query)
            case ["graph", photo_id]:
                return _create_json_reply(self._create_mapillary_item(self._get_photo(photo_id), query["fields"]))
            case ["images", photo_id, "sd.jpg"]:
                is_expired = query.get("signature", self.url_signature) != self.url_signature
                return Reply(403, b"URL signature expired") if is_expired else self._render_photo(photo_id)
            case ["xyz", zoom, column, row]:
                return self._render_xyz_tile(int(zoom), int(column), int(row.removesuffix(".png")))
            case ["tms", zoom, column, row]:
                return self._render_xyz_tile(int(zoom), int(column), 2 ** int(zoom) - 1 - int(row))
            case ["wmts", "WMTSCapabilities.xml"]:
                return self._create_capabilities(is_restful=True)
            case ["wmts"] if query["request"] == "GetCapabilities":
                return self._create_capabilities(is_restful=False)
            case ["wmts"] if query["layer"] == "ortho" and query["time"] == "2024":
                return self._render_wmts_tile(query["tilematrix"], int(query["tilecol"]), int(query["tilerow"]))
            case ["wmts", "ortho", "2024", level, row, column]:
                return self._render_wmts_tile(level, int(column), int(row))
            case ["files", name] if name in self.files:
                start, last = map(int, re.findall(r"\d+", request.headers["Range"]))
                part = self.files[name][start : last + 1]
                return Reply(
                    206, part, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(self.files[name])}"}
                )
        return Reply(404)

    def _get_photo(self, photo_id):
        return next(photo for photo in self.photos if photo.id == photo_id)

    def _find_photos(self, query):
        """Return the photos in the box, nearest to its center first, up to the limit. There is no paging."""
        west, south, east, north = map(float, query["bbox"].split(","))
        photos = [
            photo
            for photo in self.photos
            if west <= photo.position.longitude <= east and south <= photo.position.latitude <= north
        ]
        photos.sort(key=lambda photo: math.dist(photo.position[:2], ((south + north) / 2, (west + east) / 2)))
        return photos[: int(query.get("limit", 10))]

    def _search_panoramax(self, query):
        if not 1 <= int(query.get("limit", 10)) <= 10_000 or "filter" in query:
            return _create_json_reply({"message": "Invalid parameter", "status": 400}, 400)
        features = [self.create_panoramax_item(photo) for photo in self._find_photos(query)]
        return _create_json_reply({"type": "FeatureCollection", "features": features, "links": []})

    def create_panoramax_item(self, photo):
        """Follows `dbPictureToStacItem` in geovisio 2.15."""
        camera = {"field_of_view": 360 if photo.is_panorama else 70, "sensor_array_dimensions": [360, 180]}
        return {
            "type": "Feature",
            "id": photo.id,
            "collection": photo.sequence,
            "geometry": _create_point(photo.position),
            "providers": [{"name": photo.author, "roles": ["producer"]}],
            "properties": {
                "datetime": datetime.fromtimestamp(photo.timestamp, UTC).isoformat(),
                "license": "etalab-2.0",
                "view:azimuth": photo.position.heading,
                "pers:interior_orientation": camera | ({"visible_area": photo.crop} if photo.crop else {}),
                **({"pers:pitch": photo.pitch, "pers:roll": photo.roll} if photo.pitch or photo.roll else {}),
            },
            "assets": {"sd": {"type": "image/jpeg", "href": f"{self.url}/images/{photo.id}/sd.jpg"}},
        }

    def _search_mapillary(self, query):
        west, south, east, north = map(float, query["bbox"].split(","))
        if max(east - west, north - south) >= 0.01 or int(query["limit"]) > 2000:
            return _create_json_reply({"error": {"message": "Please reduce the amount of data", "code": 1}}, 500)
        items = [self._create_mapillary_item(photo, query["fields"]) for photo in self._find_photos(query)]
        return _create_json_reply({"data": items})

    def _create_mapillary_item(self, photo, fields):
        # OpenSfM stores the rotation from the world to the camera's (right, down, forward).
        world_to_camera = Rotation.from_matrix([[1, 0, 0], [0, 0, -1], [0, 1, 0]]) * photo.compute_rotation().inv()
        item = {
            "id": photo.id,
            "geometry": _create_point(compute_position(3, 3, photo.position)),  # the GPS error
            "computed_geometry": _create_point(photo.position),
            "compass_angle": photo.position.heading + 10,
            "computed_compass_angle": photo.position.heading,
            "computed_rotation": world_to_camera.as_rotvec().tolist(),
            "camera_type": "spherical" if photo.is_panorama else "perspective",
            "captured_at": photo.timestamp * 1000,
            "sequence": photo.sequence,
            "creator": {"username": photo.author, "id": "1"},
            "thumb_2048_url": f"{self.url}/images/{photo.id}/sd.jpg?signature={self.url_signature}",
        }
        return {name: item[name] for name in ("id", *fields.split(","))}

    def _render_photo(self, photo_id):
        photo = self._get_photo(photo_id)
        image = photo.render_image() if photo.render_image else render_sphere(128, 64, photo.compute_rotation())
        return create_image_reply(image, "JPEG")

    def _render_xyz_tile(self, zoom, column, row):
        if zoom > self.max_zoom:
            return Reply(404)
        size = 2 * _MERCATOR_HALF_WIDTH / 2**zoom
        left, top = column * size - _MERCATOR_HALF_WIDTH, _MERCATOR_HALF_WIDTH - row * size
        image = self.render_raster("EPSG:3857", Affine(size / 256, 0, left, 0, -size / 256, top), 256)
        return Reply(404) if image is None else create_image_reply(image)

    def _render_wmts_tile(self, level, column, row):
        left, top = _compute_wmts_corner()
        transform = Affine(_WMTS_PIXEL_METRES[level], 0, left, 0, -_WMTS_PIXEL_METRES[level], top)
        transform @= Affine.translation(column * _WMTS_TILE_PIXELS, row * _WMTS_TILE_PIXELS)
        return create_image_reply(self.render_raster(WMTS_CRS, transform, _WMTS_TILE_PIXELS))

    def _create_capabilities(self, is_restful):
        """Follows OGC 07-057r7."""
        left, top = _compute_wmts_corner()
        matrices = "".join(
            f"<TileMatrix><ows:Identifier>{level}</ows:Identifier>"
            f"<ScaleDenominator>{metres / 0.00028}</ScaleDenominator>"
            f"<TopLeftCorner>{top} {left}</TopLeftCorner><TileWidth>{_WMTS_TILE_PIXELS}</TileWidth>"
            f"<TileHeight>{_WMTS_TILE_PIXELS}</TileHeight><MatrixWidth>{int(16 / metres)}</MatrixWidth>"
            f"<MatrixHeight>{int(16 / metres)}</MatrixHeight></TileMatrix>"
            for level, metres in _WMTS_PIXEL_METRES.items()
        )
        template = f"{self.url}/wmts/ortho/{{Time}}/{{TileMatrix}}/{{TileRow}}/{{TileCol}}"
        resource = f'<ResourceURL format="image/png" resourceType="tile" template="{template}"/>' if is_restful else ""
        layers = "".join(
            f"<Layer><ows:Title>Test {name}</ows:Title><ows:Identifier>{name}</ows:Identifier>"
            '<Style isDefault="true"><ows:Identifier>default</ows:Identifier></Style><Format>image/png</Format>'
            "<Dimension><ows:Identifier>Time</ows:Identifier><Default>2024</Default><Value>2024</Value></Dimension>"
            f"<TileMatrixSetLink><TileMatrixSet>national</TileMatrixSet></TileMatrixSetLink>{resource}</Layer>"
            for name in (["ortho"] if is_restful else ["roads", "ortho"])
        )
        document = (
            '<Capabilities xmlns="http://www.opengis.net/wmts/1.0" xmlns:ows="http://www.opengis.net/ows/1.1" '
            f'version="1.0.0"><Contents>{layers}<TileMatrixSet><ows:Identifier>national</ows:Identifier>'
            f"<ows:SupportedCRS>urn:ogc:def:crs:EPSG::3006</ows:SupportedCRS>{matrices}</TileMatrixSet></Contents>"
            "</Capabilities>"
        )
        return Reply(200, document.encode())


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, services, *arguments):
        self._services = services
        super().__init__(*arguments)

    def do_GET(self):
        reply = self._services.create_reply(Request(self.path, dict(self.headers), time.monotonic()))
        is_streamed = not isinstance(reply.body, bytes)
        headers = ({} if is_streamed else {"Content-Length": len(reply.body)}) | (reply.headers or {})
        try:
            self.send_response(reply.status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            for chunk in reply.body if is_streamed else [reply.body]:
                self.wfile.write(chunk)
        except ConnectionError:  # the client timed out
            pass

    def log_message(self, *arguments):
        pass


def create_image_reply(image, image_format="PNG"):
    file = io.BytesIO()
    Image.fromarray(image).save(file, image_format, quality=95, compress_level=1)
    return Reply(200, file.getvalue(), {"Content-Type": f"image/{image_format.lower()}"})


def _create_json_reply(document, status=200):
    return Reply(status, json.dumps(document).encode(), {"Content-Type": "application/json"})


def _create_point(position):
    return {"type": "Point", "coordinates": [position.longitude, position.latitude]}


def _compute_wmts_corner():
    (x,), (y,) = rasterio.warp.transform("EPSG:4326", WMTS_CRS, [ORIGIN.longitude], [ORIGIN.latitude])
    return round(x) - 1000, round(y) + 1000


def serve_town(metres=160, photo_count=40, panorama_size=(64, 256), seed=0):
    """Return services for the synthetic town, centered on `ORIGIN`. Each image is rendered when it is requested."""
    from tests.geodata.town import Town

    town = Town(metres, seed)
    photos = [
        FakePhoto(
            id=f"{index:05d}",
            position=compute_position(point.real, -point.imag)._replace(heading=heading),
            sequence=f"sequence-{index}",
            crop=(0, 45, 0, 45),
            render_image=partial(town.render_panorama, point, heading, panorama_size),
        )
        for index, (point, heading) in enumerate(town.sample_cameras(photo_count))
    ]
    return FakeServices(photos, town.render_raster, area_metres=metres, max_zoom=19)


if __name__ == "__main__":
    with serve_town(*map(int, sys.argv[1:])) as town_services:
        flags = [f"--{name}={value}" for name, value in town_services.download_flags.items()]
        print("python -m xview_tf.download", shlex.join(flags), "--output=pairs", flush=True)
        town_services.stopped.wait()
