"""Detections drawn on their image."""

import colorsys
from collections.abc import Iterator
from functools import cache

from PIL import Image, ImageDraw, ImageFont, ImageOps

from boxwright.decoding.output.result import Detections
from boxwright.errors import InputError
from boxwright.text import escape_controls, truncate_text

_MAX_COORDINATE = 1e6  # Pillow rejects a coordinate that overflows an int
_MIN_VISIBILITY = 0.5
_GOLDEN_RATIO = 0.618  # as a step in hue, it separates consecutive class ids


def load_image(path: str) -> Image.Image:
    """Load an image as RGB, rotated as its EXIF orientation says."""
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError("unreadable_file", f"Cannot read the image {path}: {error}.") from None


def draw_detections(image: Image.Image, detections: Detections, labels: list[str] | None) -> None:
    """Draw `detections`, which are in the pixels of `image`, with the highest score on top."""
    draw = ImageDraw.Draw(image)
    thickness = max(round(max(image.size) / 400), 1)
    for row in reversed(range(len(detections))):
        box, class_id = detections.xyxy[row].tolist(), int(detections.class_id[row])
        hue = class_id * _GOLDEN_RATIO % 1
        color = tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.7, 1))
        name = truncate_text(escape_controls(labels[class_id]), 40) if labels else str(class_id)
        if not (font := _find_font(name, 8 + 3 * thickness)):
            name, font = str(class_id), _find_font("", 8 + 3 * thickness)
        caption = f"{name}: {detections.confidence[row]:.2f}"
        origin = (box[0], max(box[1] - 10 - 3 * thickness, 0))
        draw.rectangle(box, outline=color, width=thickness)
        draw.rectangle(draw.textbbox(origin, caption, font), fill=color)
        draw.text(origin, caption, fill="black", font=font)
        if detections.landmarks is not None:
            points = detections.landmarks[row].clip(-_MAX_COORDINATE, _MAX_COORDINATE)
            if detections.visibility is not None:
                points = points[detections.visibility[row] >= _MIN_VISIBILITY]
            for point in points.tolist():
                draw.circle(point, thickness / 2 + 0.5, fill=color)


@cache
def _find_font(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont | None:
    """Return a font of `size` pixels that has every character of `text`, if one is installed."""
    if text.isascii():
        return ImageFont.load_default(size)
    from matplotlib.font_manager import get_font

    for path in _list_font_paths():
        try:
            if all(map(get_font(path).get_char_index, map(ord, f"{text}0."))):
                return ImageFont.truetype(path, size)
        except OSError, RuntimeError:  # deleted since Matplotlib listed it, or a bitmap font
            continue
    return None


def _list_font_paths() -> Iterator[str]:
    """Yield Matplotlib's DejaVu Sans, then the upright fonts of the system."""
    from matplotlib.font_manager import findfont, fontManager

    yield findfont("DejaVu Sans")
    # Last Resort has a placeholder glyph for every character.
    fonts = [font for font in fontManager.ttflist if "Last Resort" not in font.name]
    yield from (font.fname for font in fonts if font.style == "normal")
