"""One image of several pairs, for a visual check of positions and headings."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageOps

from xview_tf.data.images import read_image

MAX_PAIR_COUNT = 24
_COLUMN_COUNT = 3
_TILE_PIXELS, _CAPTION_PIXELS, _GAP_PIXELS = 192, 22, 8
_PHOTO_SIZE = (2 * _TILE_PIXELS, _TILE_PIXELS)
_CELL_WIDTH, _CELL_HEIGHT = 3 * _TILE_PIXELS + 2 * _GAP_PIXELS, _TILE_PIXELS + _CAPTION_PIXELS + _GAP_PIXELS
_MAX_NAME_LENGTH = 56
_MARKER_COLOR = (255, 40, 200)


class ContactSheetEntry(NamedTuple):
    name: str
    tile_path: Path
    photo_path: Path
    heading: float | None


def render_contact_sheet(entries: Sequence[ContactSheetEntry]) -> Image.Image:
    """Return a grid of pairs. A line on each tile points in the direction of the photo's center column."""
    row_count = math.ceil(len(entries) / _COLUMN_COUNT)
    sheet = Image.new("RGB", (min(len(entries), _COLUMN_COUNT) * _CELL_WIDTH, row_count * _CELL_HEIGHT), "white")
    for index, entry in enumerate(entries):
        row, column = divmod(index, _COLUMN_COUNT)
        sheet.paste(_render_cell(entry), (column * _CELL_WIDTH, row * _CELL_HEIGHT))
    return sheet


def _render_cell(entry: ContactSheetEntry) -> Image.Image:
    cell = Image.new("RGB", (_CELL_WIDTH, _CELL_HEIGHT), "white")
    photo_left = _TILE_PIXELS + _GAP_PIXELS // 2
    cell.paste(Image.fromarray(read_image(entry.tile_path)).resize((_TILE_PIXELS, _TILE_PIXELS)))
    cell.paste(ImageOps.pad(Image.fromarray(read_image(entry.photo_path)), _PHOTO_SIZE, color="white"), (photo_left, 0))
    draw = ImageDraw.Draw(cell)
    center = _TILE_PIXELS / 2
    draw.circle((center, center), radius=3, fill=_MARKER_COLOR)
    heading_text = "no heading"
    if entry.heading is not None:
        heading_text = f"{entry.heading:.0f}°"
        angle, length = math.radians(entry.heading), _TILE_PIXELS / 4
        end = (center + length * math.sin(angle), center - length * math.cos(angle))
        draw.line([(center, center), end], _MARKER_COLOR, width=2)
        photo_center = photo_left + _PHOTO_SIZE[0] / 2
        draw.line([(photo_center, _TILE_PIXELS - length), (photo_center, _TILE_PIXELS)], _MARKER_COLOR, width=2)
    draw.text((2, _TILE_PIXELS + 3), f"{entry.name[-_MAX_NAME_LENGTH:]}, {heading_text}", "black", font_size=14)
    return cell
