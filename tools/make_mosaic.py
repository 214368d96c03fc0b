"""Writes one large area of the synthetic town as georeferenced files, the inputs of xview_tf.prepare.

orthophotos/ is a mosaic of GeoTIFFs, photos/ has geotagged panoramas at random headings, and route.geojson is a street.
"""

import cmath
import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import rasterio.warp
from PIL import Image
from PIL.ExifTags import GPS, IFD
from tqdm import tqdm

from xview_tf import cli
from xview_tf.config.image_size import Size, parse_size
from xview_tf.config.options import option
from xview_tf.data.town import TILE_METRES
from xview_tf.data.town.aerial_renderer import AerialRenderer, Window
from xview_tf.data.town.ray_casting import compute_rays
from xview_tf.data.town.scene import CELLS_PER_METRE, Scene
from xview_tf.data.town.shading import ShadowMap
from xview_tf.data.town.street_layout import LANE_OFFSET_METRES, build_scene
from xview_tf.data.town.street_renderer import StreetRenderer
from xview_tf.data.town.style import GroundMaterial
from xview_tf.errors import ConfigurationError
from xview_tf.geometry.cameras import DEFAULT_POSE
from xview_tf.geometry.storage import CVUSA
from xview_tf.utils.atomic_write import write_text

_RASTER_PIXELS = 512
_MAX_METRES = 2000
_EDGE_MARGIN_METRES = 4  # between a photo's tile and the town's edge
_MOSAIC_SCALE = 1.04  # covers the town although grid north differs from true north
_ROUTE_HALF_LENGTH_METRES, _ROUTE_POINT_COUNT = 60, 25
_RASTER_SHADOW_FRACTION, _RASTER_SHADOW_MARGIN_METRES = 0.6, 24
_PHOTO_SHADOW_RADIUS_METRES = 0.8 * TILE_METRES
_JPEG_QUALITY = 95
_XMP_TEMPLATE = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" GPano:ProjectionType="equirectangular"
 GPano:PoseHeadingDegrees="{heading:.2f}" GPano:FullPanoWidthPixels="{width}" GPano:FullPanoHeightPixels="{full_height}"
 GPano:CroppedAreaImageWidthPixels="{width}" GPano:CroppedAreaImageHeightPixels="{height}"
 GPano:CroppedAreaLeftPixels="0" GPano:CroppedAreaTopPixels="{top}"/></rdf:RDF></x:xmpmeta>"""


@dataclass(frozen=True, kw_only=True)
class Options:
    output: Path = option(..., "A new or empty directory.")
    crs: str = option("EPSG:32635", "The mosaic's projection: by default UTM zone 35 north. EPSG:3857 is Web Mercator.")
    latitude: float = option(60.0, "Of the town's center.")
    longitude: float = option(24.5, "Of the town's center. The default is where UTM's north is 2° from true north.")
    metres: float = option(1000.0, "The town's width, up to 2,000.", minimum=128)
    pixel_metres: float = option(0.25, "A pixel's width on the ground.", minimum=0.05)
    photos: int = option(600, "The number of panoramas.", minimum=1)
    image_size: Size = option((64, 256), "A panorama's size, height first. It covers 360°×90°.", parse=parse_size)
    seed: int = option(0, "The town's seed.", minimum=0)


def make_mosaic(options: Options) -> tuple[Scene, dict[str, tuple[complex, float]]]:
    """Write the files. Return the scene, and each photo's true position (east + i·south, in metres) and heading."""
    if options.output.exists() and any(options.output.iterdir()):
        raise ConfigurationError(f"--output={options.output} is not empty. Pass a new directory.")
    if options.metres > _MAX_METRES:
        raise ConfigurationError(f"--metres={options.metres:g} is too large: the maximum is {_MAX_METRES}.")
    # Only PROJ georeferences the town, so the result is a reference that is independent of xview_tf.geodata.
    local_crs = rasterio.CRS.from_dict(proj="aeqd", lat_0=options.latitude, lon_0=options.longitude, datum="WGS84")
    scene = build_scene(options.seed, -1, options.metres / 2)
    max_offset = options.metres / 2 - TILE_METRES / 2 - _EDGE_MARGIN_METRES
    _write_orthophotos(scene, local_crs, options)

    random = np.random.default_rng(options.seed)
    rows, columns = (
        np.array(np.nonzero(scene.ground == GroundMaterial.CENTER_LINE)) - len(scene.ground) / 2
    ) / CELLS_PER_METRE
    points = columns + scene.bend.compute_shift(rows) + 1j * rows
    points = random.choice(points[(abs(points.real) < max_offset) & (abs(points.imag) < max_offset)], options.photos)
    points += random.uniform(-LANE_OFFSET_METRES, LANE_OFFSET_METRES, (options.photos, 2)) @ [1, 1j]
    headings = random.integers(0, 36000, options.photos) / 100
    true_poses = {
        f"{number:05d}": (complex(points[number]), float(headings[number])) for number in range(options.photos)
    }
    (options.output / "photos").mkdir()
    for name, (point, heading) in tqdm(true_poses.items(), unit="photo", disable=None):
        _write_photo(options.output / "photos" / f"{name}.jpg", scene, local_crs, point, heading, options.image_size)

    half_length = min(max_offset, _ROUTE_HALF_LENGTH_METRES)
    south = np.linspace(half_length, -half_length, _ROUTE_POINT_COUNT)
    line = np.transpose(
        rasterio.warp.transform(local_crs, "EPSG:4326", scene.bend.compute_shift(south) + LANE_OFFSET_METRES, -south)
    )
    route = {"type": "Feature", "properties": {}, "geometry": {"type": "LineString", "coordinates": line.tolist()}}
    write_text(options.output / "route.geojson", json.dumps(route))
    print(f"Wrote a synthetic town, {options.metres:g} m wide, with {options.photos:,} photos to {options.output}.")
    return scene, true_poses


def _write_orthophotos(scene: Scene, local_crs: rasterio.CRS, options: Options) -> None:
    (x, east), (y, north) = rasterio.warp.transform(local_crs, options.crs, [0, options.pixel_metres], [0, 0])
    pixel_size = math.hypot(east - x, north - y)
    grid_side = math.ceil(_MOSAIC_SCALE * options.metres / options.pixel_metres / _RASTER_PIXELS)
    side = pixel_size * _RASTER_PIXELS
    (options.output / "orthophotos").mkdir(parents=True)
    for row, column in np.ndindex(grid_side, grid_side):
        left, top = x + (column - grid_side / 2) * side, y - (row - grid_side / 2) * side
        corners = rasterio.warp.transform(options.crs, local_crs, [left, left + side, left], [top, top, top - side])
        corner, right, below = ([1, -1j] @ np.array(corners)).tolist()
        window = Window(corner, right - corner, below - corner)
        shadow_radius = _RASTER_SHADOW_FRACTION * abs(window.x_axis) + _RASTER_SHADOW_MARGIN_METRES
        shadows = ShadowMap(scene, window.get_point(0.5, 0.5), shadow_radius)
        image = AerialRenderer(scene, window, (_RASTER_PIXELS, _RASTER_PIXELS)).render_image(shadows)
        georeference = {"crs": options.crs, "transform": rasterio.Affine(pixel_size, 0, left, 0, -pixel_size, top)}
        path = options.output / "orthophotos" / f"{row:02d}_{column:02d}.tif"
        with rasterio.open(
            path, "w", "GTiff", *image.shape, dtype="uint8", tiled=True, compress="deflate", **georeference
        ) as raster:
            raster.write(image.transpose(2, 0, 1))


def _write_photo(path: Path, scene: Scene, local_crs: rasterio.CRS, point: complex, heading: float, size: Size) -> None:
    rotation = cmath.rect(1, math.radians(heading))
    renderer = StreetRenderer(
        scene, compute_rays(CVUSA, size, DEFAULT_POSE), point, CVUSA.station.height * TILE_METRES, rotation
    )
    (longitude,), (latitude,) = rasterio.warp.transform(local_crs, "EPSG:4326", [point.real], [-point.imag])
    exif = Image.Exif()
    exif[IFD.GPSInfo] = create_gps_tags(latitude, longitude)
    xmp = _XMP_TEMPLATE.format(
        heading=heading, width=size[1], height=size[0], full_height=2 * size[0], top=size[0] // 2
    )
    image = renderer.render_image(ShadowMap(scene, point, _PHOTO_SHADOW_RADIUS_METRES))
    Image.fromarray(image).save(path, quality=_JPEG_QUALITY, exif=exif, xmp=xmp.encode())


def create_gps_tags(latitude: float, longitude: float) -> dict[int, object]:
    """Return the EXIF GPS tags of a position."""

    def split_degrees(degrees: float) -> tuple[int, int, float]:
        minutes, seconds = divmod(abs(degrees) * 3600, 60)
        return int(minutes // 60), int(minutes % 60), round(seconds, 5)

    return {
        GPS.GPSLatitudeRef: "NS"[latitude < 0],
        GPS.GPSLatitude: split_degrees(latitude),
        GPS.GPSLongitudeRef: "EW"[longitude < 0],
        GPS.GPSLongitude: split_degrees(longitude),
    }


if __name__ == "__main__":
    cli.main(Options, make_mosaic)
