"""Small rasters and photos. GDAL's own PROJ places them on the Earth, independently of the code under test."""

import numpy as np
import rasterio
import rasterio.warp
from PIL import Image
from PIL.ExifTags import GPS, IFD

from xview_tf.geodata.wgs84 import Position

ORIGIN = Position(60.0, 24.5)  # where UTM's north is 2° from true north
UTM = "EPSG:32635"


def create_local_crs(origin=ORIGIN):
    """Return a CRS in metres east and north of `origin`."""
    return rasterio.CRS.from_dict(proj="aeqd", lat_0=origin.latitude, lon_0=origin.longitude, datum="WGS84")


def compute_position(east, north, origin=ORIGIN):
    (longitude,), (latitude,) = rasterio.warp.transform(create_local_crs(origin), "EPSG:4326", [east], [north])
    return Position(latitude, longitude)


def compute_ground_color(east, north):
    """Return the RGB color at each point. It changes by up to 33 levels per metre."""
    return 128 + 100 * np.sin(np.stack([east / 3, north / 3, (east - 2 * north) / 40], -1))


def render_expected_tile(metres, pixels, east=0.0, north=0.0):
    offsets = ((np.arange(pixels) + 0.5) / pixels - 0.5) * metres
    return compute_ground_color(*np.meshgrid(east + offsets, north - offsets))


def compute_max_error(image, expected):
    """Return the largest difference in levels. On the ground pattern, a shift of 0.2 m gives more than 6."""
    return abs(image - np.asarray(expected, float)).max()


def render_ground_raster(crs, transform, pixels, origin=ORIGIN):
    """Return the ground pattern on a square raster's grid, as RGB uint8."""
    centers = np.arange(pixels) + 0.5
    xs, ys = transform @ tuple(np.meshgrid(centers, centers))
    points = rasterio.warp.transform(crs, create_local_crs(origin), xs.ravel(), ys.ravel())
    return compute_ground_color(*np.reshape(points, (2, pixels, pixels))).round().astype(np.uint8)


def compute_centered_transform(crs, pixel_metres, pixels, origin=ORIGIN):
    (x, east_x), (y, east_y) = rasterio.warp.transform(create_local_crs(origin), crs, [0, pixel_metres], [0, 0])
    pixel_size = np.hypot(east_x - x, east_y - y)
    return rasterio.Affine(pixel_size, 0, x - pixels / 2 * pixel_size, 0, -pixel_size, y + pixels / 2 * pixel_size)


def create_ground_image(crs=UTM, origin=ORIGIN, pixel_metres=0.5, pixels=200):
    """Return the ground pattern centered on `origin`, and its transform."""
    transform = compute_centered_transform(crs, pixel_metres, pixels, origin)
    return render_ground_raster(crs, transform, pixels, origin), transform


def write_raster(path, image, transform, crs=UTM, driver="GTiff", mask=None, **profile):
    path.parent.mkdir(exist_ok=True, parents=True)
    height, width, band_count = image.shape
    with rasterio.open(path, "w", driver, width, height, band_count, crs, transform, image.dtype, **profile) as raster:
        raster.write(image.transpose(2, 0, 1))
        if mask is not None:
            raster.write_mask(mask)
    return path


def create_gps_tags(latitude, longitude):
    def split_degrees(degrees):
        minutes, seconds = divmod(abs(degrees) * 3600, 60)
        return int(minutes // 60), int(minutes % 60), round(seconds, 5)

    return {
        GPS.GPSLatitudeRef: "S" if latitude < 0 else "N",
        GPS.GPSLatitude: split_degrees(latitude),
        GPS.GPSLongitudeRef: "W" if longitude < 0 else "E",
        GPS.GPSLongitude: split_degrees(longitude),
    }


def create_xmp(as_elements=False, **tags):
    """Return an XMP packet. Names that start with GPS are in the EXIF namespace, and the others in GPano."""
    namespaces = 'xmlns:p="http://ns.google.com/photos/1.0/panorama/" xmlns:e="http://ns.adobe.com/exif/1.0/"'
    tags = {("e:" if name.startswith("GPS") else "p:") + name: value for name, value in tags.items()}
    body = "".join(f"<{name}>{value}</{name}>" for name, value in tags.items()) if as_elements else ""
    attributes = "" if as_elements else " ".join(f'{name}="{value}"' for name, value in tags.items())
    return f'<?xpacket begin="\ufeff"?><a {namespaces} {attributes}>{body}</a><?xpacket end="w"?>\0'


def write_photo(path, position=ORIGIN, heading=None, north="T", size=(48, 32), xmp="", tags=None, gps=None, image=None):
    """Write a geotagged photo. Without `image`, its pixels are noise that is seeded by the file's name."""
    path.parent.mkdir(exist_ok=True, parents=True)
    exif = Image.Exif()
    exif.update(tags or {})
    if position:
        direction = {} if heading is None else {GPS.GPSImgDirection: heading, GPS.GPSImgDirectionRef: north}
        exif[IFD.GPSInfo] = create_gps_tags(position.latitude, position.longitude) | direction | (gps or {})
    if image is None:
        image = np.random.default_rng(list(path.name.encode())).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(image).save(path, exif=exif.tobytes(), xmp=xmp.encode(), quality=95)
    return path


def render_sphere(width, height, rotation=None, span=360, top=90, bottom=-90, azimuth=0):
    """Return a panorama whose RGB color encodes each ray's (east, north, up), for a camera-to-world `rotation`."""
    azimuths = np.radians(azimuth + ((np.arange(width) + 0.5) / width - 0.5) * span)
    elevations = np.radians(top + (np.arange(height) + 0.5) / height * (bottom - top))
    azimuths, elevations = np.meshgrid(azimuths, elevations)
    rays = np.stack([np.cos(elevations) * np.sin(azimuths), np.cos(elevations) * np.cos(azimuths), np.sin(elevations)])
    rays = rays.reshape(3, -1).T
    directions = rays if rotation is None else rotation.apply(rays)
    return np.rint(128 + 120 * directions).astype(np.uint8).reshape(height, width, 3)
