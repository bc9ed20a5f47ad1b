"""The EXIF orientation of an image.

`PIL.ImageOps.exif_transpose` also serialises all other tags, and fails if one has a wrong type.
"""

from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image

TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_orientation(image: Image.Image) -> Any:
    """Return the value of the orientation tag, or None if it is absent or unreadable."""
    with suppress(Exception):  # corrupt metadata can raise anything, and the pixels are usable
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def apply_orientation(image: Image.Image, orientation: Any) -> Image.Image:
    """Return the image upright. The tag may have any numeric or text type; others are ignored."""
    try:
        value = ord(orientation) if isinstance(orientation, bytes) else int(orientation)
        transposition = TRANSPOSITIONS[value]
    except (KeyError, TypeError, ValueError, ArithmeticError):
        return image
    return image.transpose(transposition)
