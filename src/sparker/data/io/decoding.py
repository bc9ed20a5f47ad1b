"""The image decoder that encoders and thumbnails share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

from sparker.core.errors import InputError, summarise_error
from sparker.data.io.high_depth import HighDepthImage, read_high_depth_image
from sparker.data.io.orientation import apply_orientation, read_orientation
from sparker.data.items import Item, PixelRange

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
STACKED_IMAGE_SIZE = 256
"""The width and height, in pixels, of the image that combines the views of an item."""
UINT16_RANGE = PixelRange(0, 2**16)


def decode_image(item: Item) -> Image.Image:
    """Return the image upright, in 8-bit RGB, and on white where it is transparent."""
    if isinstance(item.content, tuple):
        return _stack_views(item)
    with convert_decoding_errors(item):
        if high_depth := read_high_depth_image(item):
            image = _quantize_pixels(high_depth, item.pixel_range or UINT16_RANGE)
            orientation = high_depth.orientation
        elif isinstance(item.content, bytes):
            image = Image.open(io.BytesIO(item.content), formats=FORMATS)
            image.load()  # applies and removes the orientation tag of a TIFF
            orientation = read_orientation(image)
        else:
            image, orientation = Image.fromarray(np.asarray(item.content)), None
        return apply_orientation(_convert_to_rgb(image), orientation)


@contextmanager
def convert_decoding_errors(item: Item) -> Iterator[None]:
    """Convert a decoder's exception, of any type, to an InputError that names the file."""
    try:
        yield
    except (InputError, ImportError):
        raise
    except Exception as error:
        is_unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = "its format is not recognised" if is_unknown else summarise_error(error)
        raise InputError(f"{item.name} cannot be read: {cause}. Repair or remove it.") from None


def _stack_views(item: Item) -> Image.Image:
    """Stack the views vertically in a square, so that an encoder's crop removes none of them."""
    size = STACKED_IMAGE_SIZE, STACKED_IMAGE_SIZE // len(item.views)
    views = (decode_image(view._replace(pixel_range=item.pixel_range)) for view in item.views)
    return Image.fromarray(np.concatenate([view.resize(size) for view in views]))


def _quantize_pixels(image: HighDepthImage, pixel_range: PixelRange) -> Image.Image:
    """Map `pixel_range` linearly to 256 levels. Values outside it saturate, and NaN is black."""
    low, high = pixel_range
    levels = image.colour.astype(np.float64)
    levels.clip(low, high, out=levels)
    levels -= low
    levels *= 256 / (high - low)
    pixels = np.nan_to_num(levels, copy=False).clip(max=255, out=levels).astype(np.uint8)
    result = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if image.alpha is not None:  # its bit depth is unknown too, so its maximum is opaque
        opacity = image.alpha / (image.alpha.max() or 1)
        result.putalpha(Image.fromarray((255 * opacity).astype(np.uint8)))
    return result


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
