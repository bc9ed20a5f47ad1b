"""Decoding of PNG and TIFF images with more than 8 bits per channel.

Pillow keeps only the high byte of a 16-bit colour image, and opens few floating-point TIFFs.
"""

import io
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from sparker.core.errors import InputError
from sparker.core.memory_limits import check_memory
from sparker.data.io.orientation import read_orientation
from sparker.data.items import Item

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class HighDepthImage(NamedTuple):
    """Pixel values as they are stored."""

    colour: np.ndarray
    """(height, width, 1 or 3)."""
    alpha: np.ndarray | None = None
    """(height, width)."""
    orientation: object = None
    """The value of the EXIF orientation tag."""


def read_high_depth_image(item: Item) -> HighDepthImage | None:
    """Return the item's pixel values, or None if it has at most 8 bits per channel."""
    content = item.content
    if isinstance(content, np.ndarray):
        return HighDepthImage(np.atleast_3d(content)) if content.itemsize > 1 else None
    if isinstance(content, bytes) and content.startswith(PNG_SIGNATURE):
        return _read_png(content)
    if isinstance(content, bytes) and content.startswith(TIFF_SIGNATURES):
        return _read_tiff(content, item.name)
    return None


def _read_png(content: bytes) -> HighDepthImage | None:
    if content[24:25] != b"\x10":  # the bit depth in the IHDR chunk
        return None
    import imagecodecs

    with Image.open(io.BytesIO(content), formats=["PNG"]) as image:  # rejects an excessive size
        orientation = read_orientation(image)
    pixels = np.atleast_3d(imagecodecs.png_decode(content))
    if pixels.shape[2] in (2, 4):
        return HighDepthImage(pixels[..., :-1], pixels[..., -1], orientation)
    return HighDepthImage(pixels, None, orientation)


def _read_tiff(content: bytes, name: str) -> HighDepthImage | None:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    channel_counts = {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.RGB: 3}
    with TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        if np.max(page.bitspersample) <= 8 or page.photometric not in channel_counts:
            return None
        check_memory(f"{name} has {page.nbytes:,} bytes of pixels", page.nbytes)
        pixels = page.asarray()
        orientation = page.tags.valueof(ExifTags.Base.Orientation)
    pixels = np.atleast_3d(np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels)
    channel_count = channel_counts[PHOTOMETRIC(page.photometric)]
    has_alpha = page.extrasamples[:1] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    if channel_count == 1 and pixels.shape[2] > 1 + has_alpha:
        raise InputError(f"{name} has {pixels.shape[2]} bands. Save it as greyscale or RGB.")
    colour = pixels[..., :channel_count]
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colour = 2**page.bitspersample - 1 - colour if colour.dtype.kind == "u" else -colour
    return HighDepthImage(colour, pixels[..., channel_count] if has_alpha else None, orientation)
