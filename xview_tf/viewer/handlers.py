"""The endpoints of the viewer: the page, its configuration, map tiles and `/view`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from xview_tf.data.images import encode_png
from xview_tf.errors import InvalidInputError
from xview_tf.geodata.mosaic import Mosaic, NoImageryError
from xview_tf.geodata.wgs84 import Position
from xview_tf.geometry.cameras import DEFAULT_POSE, Panorama, Pose, wraps_horizontally
from xview_tf.geometry.trajectory import compute_heading, compute_pose
from xview_tf.inference.interface import Model
from xview_tf.prediction.encoding import encode_view
from xview_tf.prediction.viewpoints import place_camera
from xview_tf.serving.http_server import RequestQueue
from xview_tf.serving.request_memory import RequestMemory
from xview_tf.viewer.map_tiles import MAX_ZOOM, MIN_ZOOM, cut_map_tile
from xview_tf.viewer.projection import colorize_depth, project_perspective
from xview_tf.viewer.view_query import ViewQuery, parse_view_query

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"}
_DEFAULT_WIDTH, _DEFAULT_ASPECT, _DEFAULT_FIELD_OF_VIEW = 640, 3 / 4, 90.0
_MAX_PREVIEW_SIZE = (1024, 1024)
_JPEG_QUALITY = 90


class ViewerHandlers:
    """Renders `model`'s views at coordinates of `mosaic`, and of uploaded tiles, to which `white_level` applies."""

    def __init__(self, model: Model, name: str, mosaic: Mosaic | None, white_level: float | None = None) -> None:
        self._model, self._name, self._mosaic, self._white_level = model, name, mosaic, white_level
        card = model.card
        self._layers = [output for output in card.outputs if output != "height"]
        has_ground_camera = card.target_view == "ground" and card.geometry and card.geometry.station
        self._camera = card.geometry if has_ground_camera else None

    def create_routes(self, queue: RequestQueue) -> list[BaseRoute]:
        return [
            Route("/", lambda request: FileResponse(_STATIC_DIRECTORY / "index.html", headers=_PAGE_HEADERS)),
            Route("/config", self._get_config),
            Route("/view", queue.create_endpoint(self._render_view), methods=["GET", "POST"]),
            Route("/preview", queue.create_endpoint(self._render_preview), methods=["POST"]),
            Route("/map/{zoom:int}/{column:int}/{row:int}", queue.create_endpoint(self._render_map_tile)),
            Mount("/static", StaticFiles(directory=_STATIC_DIRECTORY)),
        ]

    def _get_config(self, request: Request) -> Response:
        card = self._model.card
        config: dict[str, Any] = {
            "name": self._name,
            "layers": self._layers,
            "hasAppearance": card.appearance_size > 0,
            "hasCamera": self._camera is not None,
            "tileMetres": card.tile_metres,
            "credits": card.credits,
        }
        if isinstance(self._camera, Panorama) and wraps_horizontally(self._camera, card.ground_crop):
            _, top, _, bottom = card.ground_crop
            pitches = [(self._camera.horizon - v) * self._camera.vertical_field_of_view for v in (bottom, top)]
            config["pitchRange"] = pitches
        if self._mosaic:
            west, south, east, north = self._mosaic.compute_bounds()
            start = Position((south + north) / 2, (west + east) / 2)
            try:
                self._mosaic.require_coverage(start)
            except NoImageryError:
                start = self._mosaic.rasters[0].compute_center()
            bounds = [[south, west], [north, east]]
            config["map"] = {"bounds": bounds, "start": start[:2], "minZoom": MIN_ZOOM, "maxZoom": MAX_ZOOM}
        return JSONResponse(config)

    def _render_view(self, request: Request, body: bytes) -> Response:
        if request.method == "POST":
            excluded_names = ("latitude", "longitude", "move_to_open_ground")
            return self._render_uploaded_tile(
                parse_view_query(request.query_params, excluded_names, self._layers), body
            )
        return self._render_coordinate(parse_view_query(request.query_params, ("x", "y"), self._layers))

    def _render_coordinate(self, query: ViewQuery) -> Response:
        self._validate_query(query)
        if query.latitude is None or query.longitude is None:
            raise InvalidInputError("latitude and longitude are required, in WGS 84 degrees.")
        position = Position(query.latitude, query.longitude, query.heading)
        with self._access_mosaic() as mosaic:
            tile, pose, viewpoint = place_camera(self._model, mosaic, position, query.move_to_open_ground)
        latitude, longitude, heading, *_ = viewpoint.position
        headers = {
            "View-Status": viewpoint.status,
            "View-Latitude": f"{latitude:.8f}",
            "View-Longitude": f"{longitude:.8f}",
            "View-Moved-Metres": f"{viewpoint.moved_metres:.2f}",
        }
        if heading is not None:
            headers["View-Heading"] = f"{heading:.2f}"
        return Response(self._encode_layer(query, tile, pose, heading), headers=headers, media_type="image/png")

    def _render_uploaded_tile(self, query: ViewQuery, body: bytes) -> Response:
        self._validate_query(query)
        pose, headers = DEFAULT_POSE, {}
        if self._camera and (station := self._camera.station):
            x, y = (station.x if query.x is None else query.x), (station.y if query.y is None else query.y)
            pose = compute_pose(self._camera, (x, y), query.heading)
            heading = compute_heading(self._camera, pose) % 360
            headers = {"View-X": f"{x:.4f}", "View-Y": f"{y:.4f}", "View-Heading": f"{heading:.2f}"}
        with RequestMemory() as memory:
            tile = memory.decode_image(body, "The tile", self._white_level)
            return Response(self._encode_layer(query, tile, pose, None), headers=headers, media_type="image/png")

    def _validate_query(self, query: ViewQuery) -> None:
        """Refuse the parameters that this model cannot use."""
        method = self._model.card.method
        for name in ("x", "y", "heading"):
            if getattr(query, name) is not None and not self._camera:
                raise InvalidInputError(f"This {method} model has no street camera to move. Omit {name}.")
        if query.is_perspective and not isinstance(self._camera, Panorama):
            raise InvalidInputError(
                f"This {method} model renders no panorama to project. Omit width, height, field_of_view and pitch."
            )
        if query.seed is not None and not self._model.card.appearance_size:
            raise InvalidInputError(f"This {method} model has no appearance input. Omit seed.")

    def _encode_layer(self, query: ViewQuery, tile: np.ndarray, pose: Pose, true_heading: float | None) -> bytes:
        model = self._model
        prepared = model.prepare_image(tile, pose, model.resolve_appearance(query.seed))
        (image,) = model.render_batch([prepared], [query.layer])[query.layer]
        if query.layer == "depth":
            image = colorize_depth(image)
        if not query.is_perspective:
            return encode_view(image, model.card, pose, true_heading)
        assert isinstance(self._camera, Panorama)
        width = query.width or _DEFAULT_WIDTH
        size = query.height or max(round(width * _DEFAULT_ASPECT), 1), width
        field_of_view, pitch = query.field_of_view or _DEFAULT_FIELD_OF_VIEW, query.pitch or 0.0
        is_labels = query.layer == "segmentation"
        view = project_perspective(image, self._camera, model.card.ground_crop, size, field_of_view, pitch, is_labels)
        return encode_png(view)

    def _render_preview(self, request: Request, body: bytes) -> Response:
        """Return an uploaded tile in a format that browsers display, which TIFF and HEIC are not."""
        with RequestMemory() as memory:
            image = Image.fromarray(memory.decode_image(body, "The tile", self._white_level))
            image.thumbnail(_MAX_PREVIEW_SIZE)
        return _create_jpeg_response(image)

    def _render_map_tile(self, request: Request, body: bytes) -> Response:
        with self._access_mosaic() as mosaic:
            return _create_jpeg_response(Image.fromarray(cut_map_tile(mosaic, **request.path_params)))

    @contextmanager
    def _access_mosaic(self) -> Iterator[Mosaic]:
        """Yield the mosaic. An unreadable raster is the server's fault, and its path is not sent to the client."""
        if self._mosaic is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, "The server has no map. Start it with --orthophotos=PATH.")
        try:
            yield self._mosaic
        except InvalidInputError as error:
            if any(raster.path.name in str(error) for raster in self._mosaic.rasters):
                raise RuntimeError(str(error)) from error
            raise


def _create_jpeg_response(image: Image.Image) -> Response:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return Response(buffer.getvalue(), media_type="image/jpeg")
