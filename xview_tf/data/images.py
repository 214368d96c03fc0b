"""Reading and writing of image files. Every supported format is decoded to upright RGB uint8."""

import io
import logging
import math
import os
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from xview_tf.config.image_size import Size
from xview_tf.data.bit_depth import convert_to_uint8, scale_to_uint8
from xview_tf.data.jpeg import MAX_REDUCTION_FACTOR, Resampling, decode_jpeg
from xview_tf.data.raster_bands import get_declared_white_level, read_color_planes, read_valid_mask
from xview_tf.errors import InvalidInputError, UserError
from xview_tf.utils.atomic_write import write_atomically

MAX_PIXELS = 150_000_000  # a 16384×8192 panorama has 134 million
MAX_FILE_BYTES = 2**30

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_BIT_DEPTH_OFFSET = 24
_MAX_USUAL_BAND_COUNT = 4
_GRAYSCALE_MODES = ("1", "L", "LA")
_JPEG_QUALITY = 95
DECODER_ERRORS = (OSError, SyntaxError, ValueError, LookupError, TypeError, EOFError, RuntimeError, struct.error)
# Values of the EXIF Orientation tag.
_ORIENTATIONS = range(1, 9)
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_ROW_FLIP_ORIENTATIONS = (3, 4, 7, 8)
_COLUMN_FLIP_ORIENTATIONS = (2, 3, 6, 7)

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# MAX_PIXELS is checked here, so Pillow's warning, whose threshold is lower, is redundant.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# A corrupt TIFF or EXIF block gives one error, not a warning for each tag.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")
# Pillow logs an error for a TIFF with many bands, which GDAL then reads.
logging.getLogger("PIL.TiffImagePlugin").addHandler(logging.NullHandler())


class _DecodedImage(NamedTuple):
    pixels: np.ndarray  # (height, width) or (height, width, 3), in the stored dtype
    orientation: int
    is_valid: np.ndarray | None = None  # (height, width)
    white_level: int | None = None  # as the file declares it


def read_image(path: Path, white_level: float | None = None, resampling: Resampling | None = None) -> np.ndarray:
    """Return the upright image in a file as RGB uint8, shape (height, width, 3). See `decode_image`."""
    return decode_image(read_bytes(path), str(path), white_level, resampling=resampling)


def decode_image(
    data: bytes,
    origin: str = "The image",
    white_level: float | None = None,
    max_pixel_count: int = MAX_PIXELS,
    resampling: Resampling | None = None,
) -> np.ndarray:
    """Return an encoded image as upright RGB uint8, shape (height, width, 3).

    Alpha is dropped without blending, because in aerial imagery that band is often infrared.

    Args:
        data: A JPEG, PNG, WebP, TIFF, BMP or HEIC file. Nothing that it refers to is opened.
        origin: The image's name, for error messages.
        white_level: The value that becomes 255 in an image of more than 8 bits. Inferred if None.
        max_pixel_count: Checked against the header, before decoding.
        resampling: What the caller will do to the result. A JPEG may then be decoded whole at a reduced scale.

    Raises:
        InvalidInputError: The image is corrupt or too large, or its white level is unknown.
    """
    image = _decode(data, origin, max_pixel_count, resampling.select_reduction_factor if resampling else None)
    if image.pixels.dtype == np.uint8 and image.white_level:
        pixels = scale_to_uint8(image.pixels, image.white_level)
    else:
        pixels = convert_to_uint8(image.pixels, origin, white_level or image.white_level, image.is_valid)
    pixels = _apply_orientation(pixels, image.orientation)
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels


def decode_pixels(data: bytes, origin: str) -> np.ndarray:
    """Return the upright image in its stored dtype: shape (height, width) if grayscale, else (height, width, 3)."""
    image = _decode(data, origin, MAX_PIXELS)
    return _apply_orientation(image.pixels, image.orientation)


def validate_image(data: bytes, origin: str) -> None:
    """Raise `InvalidInputError` where `decode_image` would. A JPEG is decoded at a reduced scale, which is faster."""
    image = _decode(data, origin, MAX_PIXELS, lambda _: MAX_REDUCTION_FACTOR)
    convert_to_uint8(image.pixels, origin, image.white_level, image.is_valid)


def read_bytes(path: Path) -> bytes:
    """Return a file's content. Raises `InvalidInputError` if it is unreadable, empty or too large."""
    with _open_file(path) as file:
        return file.read()


def read_image_size(path: Path) -> Size:
    """Return the upright (height, width) without decoding the pixels."""
    origin = str(path)
    with _open_file(path) as file, _reraise_decoder_errors(origin):
        image = _open_with_pillow(file, origin, MAX_PIXELS)
        if image is None:
            file.seek(0)
            with _open_with_gdal(file.read(), origin, MAX_PIXELS) as raster:
                return raster.height, raster.width
        return _get_upright_size(image)


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Write RGB or grayscale uint8 `pixels` atomically, in the format that the suffix names."""
    with write_atomically(path) as partial_path:
        if path.suffix.lower() == ".png":
            partial_path.write_bytes(encode_png(pixels))
        else:
            Image.fromarray(pixels).save(partial_path, quality=_JPEG_QUALITY)


def encode_png(pixels: np.ndarray) -> bytes:
    """Return RGB or grayscale `pixels` as a PNG file."""
    bgr_pixels = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".png", bgr_pixels)[1].tobytes()


def get_file_status(path: str) -> os.stat_result:
    """Return `os.stat(path)`. Raises `InvalidInputError` if the file is missing, empty or too large.

    `path` is a string because this runs for every file of a data set, and pathlib costs more than the system call.
    """
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError as error:
        raise _create_read_error(path, error) from error
    check_file_size(status.st_size, path)
    return status


def check_file_size(byte_count: int, origin: str) -> None:
    """Raise `InvalidInputError` if `byte_count` is 0 or above `MAX_FILE_BYTES`."""
    if not byte_count:
        raise InvalidInputError(f"{origin} is empty. Copy or download it again, or remove it.")
    if byte_count > MAX_FILE_BYTES:
        raise InvalidInputError(
            f"{origin} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB. Split it into smaller images."
        )


def _decode(
    data: bytes, origin: str, max_pixel_count: int, select_jpeg_reduction: Callable[[Size], int] | None = None
) -> _DecodedImage:
    with _reraise_decoder_errors(origin):
        image = _open_with_pillow(io.BytesIO(data), origin, max_pixel_count)
        # Pillow lacks several TIFF codecs and band layouts, and drops the low byte of 16-bit color.
        if image is None or image.format == "TIFF" or (image.format == "PNG" and data[_PNG_BIT_DEPTH_OFFSET] == 16):
            with _open_with_gdal(data, origin, max_pixel_count) as raster:
                planes = read_color_planes(raster)
                is_valid = None if planes.dtype == np.uint8 else read_valid_mask(raster, planes)
                white_level = get_declared_white_level(raster)
            stored_pixels = planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)
            return _DecodedImage(stored_pixels, _get_orientation(image) if image else 1, is_valid, white_level)
        mode = "L" if image.mode in _GRAYSCALE_MODES else "RGB"
        if image.format in ("JPEG", "MPO"):
            factor = select_jpeg_reduction(_get_upright_size(image)) if select_jpeg_reduction else 1
            min_height, min_width = (math.ceil(side / factor) for side in (image.height, image.width))
            pixels = decode_jpeg(data, is_grayscale=mode == "L", min_size=(min_height, min_width))
            if pixels is not None and image.mode != "CMYK":
                return _DecodedImage(pixels, _get_orientation(image))
        image.load()
        orientation = _get_orientation(image)
        if image.mode == "P":
            image = image.convert("RGBA")  # a direct conversion warns about transparent palettes
        return _DecodedImage(np.array(image if image.mode == mode else image.convert(mode)), orientation)


@contextmanager
def _open_file(path: Path) -> Iterator[BinaryIO]:
    try:
        with Path(path).open("rb") as file:
            check_file_size(os.fstat(file.fileno()).st_size, str(path))
            yield file
    except OSError as error:
        raise _create_read_error(path, error) from error


def _create_read_error(path: Path | str, error: OSError) -> InvalidInputError:
    return InvalidInputError(f"{path} cannot be read: {error.strerror}. Restore it, or correct its path.")


@contextmanager
def _reraise_decoder_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except DECODER_ERRORS as error:
        raise InvalidInputError(
            f"{origin} is damaged or truncated. Copy or download it again, or remove it."
        ) from error


def _create_pixel_limit_error(origin: str, max_pixel_count: int) -> InvalidInputError:
    return InvalidInputError(
        f"{origin} has more than the limit of {max_pixel_count:,} pixels. Downscale it, or split it into tiles."
    )


def _open_with_pillow(file: BinaryIO, origin: str, max_pixel_count: int) -> Image.Image | None:
    """Parse the header. Returns None for a TIFF whose layout Pillow does not support."""
    is_tiff = file.read(4) in _TIFF_SIGNATURES
    try:
        image = Image.open(file, formats=_PILLOW_FORMATS)
    except Image.DecompressionBombError as error:
        raise _create_pixel_limit_error(origin, max_pixel_count) from error
    except DECODER_ERRORS as error:
        if is_tiff:
            return None
        if not isinstance(error, UnidentifiedImageError):
            raise
        raise InvalidInputError(
            f"{origin} is not a complete JPEG, PNG, WebP, TIFF, BMP or HEIC image. Replace or remove it."
        ) from error
    if image.width * image.height > max_pixel_count:
        raise _create_pixel_limit_error(origin, max_pixel_count)
    return image


@contextmanager
def _open_with_gdal(data: bytes, origin: str, max_pixel_count: int) -> Iterator[Any]:
    import rasterio  # deferred: it is slow to import, and few files need it

    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with rasterio.MemoryFile(data) as memory_file, memory_file.open(driver=["GTiff", "PNG"]) as raster:
        # GDAL allocates whole blocks, however small the image is.
        block_height, block_width = raster.block_shapes[0]
        block_pixel_count = block_height * block_width * raster.count / _MAX_USUAL_BAND_COUNT
        if max(raster.width * raster.height, block_pixel_count) > max_pixel_count:
            raise _create_pixel_limit_error(origin, max_pixel_count)
        yield raster


def _get_orientation(image: Image.Image) -> int:
    # The PNG override of getexif decodes the whole image, to find tags that follow it.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in _ORIENTATIONS else 1


def _get_upright_size(image: Image.Image) -> Size:
    # Pillow has already applied a TIFF's orientation to its size.
    if image.format != "TIFF" and _get_orientation(image) in _TRANSPOSED_ORIENTATIONS:
        return image.width, image.height
    return image.height, image.width


def _apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in _TRANSPOSED_ORIENTATIONS:
        pixels = pixels.swapaxes(0, 1)
    if orientation in _ROW_FLIP_ORIENTATIONS:
        pixels = pixels[::-1]
    if orientation in _COLUMN_FLIP_ORIENTATIONS:
        pixels = pixels[:, ::-1]
    return np.ascontiguousarray(pixels)
