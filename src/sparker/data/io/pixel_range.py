"""The common range of pixel values that maps the high-depth images of both samples to 8 bits.

It is a symmetric function of the pooled images, so it leaves the permutation test valid.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from sparker.data.io.decoding import convert_decoding_errors
from sparker.data.io.high_depth import read_high_depth_image
from sparker.data.items import Item, PixelRange

OUTLIER_IMAGE_FRACTION = 0.01
GRID_STEPS = 8
"""The range is rounded outward to this many steps or more, so similar pools share a cache."""


class PixelExtremes(NamedTuple):
    """The extreme values of one image. A robust extreme holds for all of a 2 x 2 block."""

    minimum: float
    maximum: float
    robust_minimum: float
    robust_maximum: float


def measure_pixel_extremes(item: Item) -> list[PixelExtremes | None]:
    """Return the extremes of each view of the item, or None for an 8-bit view."""
    extremes = []
    for view in item.views:
        with convert_decoding_errors(view):
            image = read_high_depth_image(view)
        extremes.append(_compute_extremes(image.colour) if image else None)
    return extremes


def select_pixel_range(extremes: Sequence[PixelExtremes | None]) -> PixelRange | None:
    """Return the range for a pool of images, or None if all have 8 bits.

    It covers all values, except that hot pixels and a few outlying images can extend the range
    of the others by no more than its own width on each side.
    """
    measured = np.array([entry for entry in extremes if entry is not None])
    if not len(measured):
        return None
    measured = measured[~np.isnan(measured).any(axis=1)]
    if not len(measured):
        return PixelRange(0, 1)
    minima, maxima, robust_minima, robust_maxima = measured.T
    robust_low, robust_high = sorted(
        (
            np.quantile(robust_minima, OUTLIER_IMAGE_FRACTION, method="higher"),
            np.quantile(robust_maxima, 1 - OUTLIER_IMAGE_FRACTION, method="lower"),
        )
    )
    if None in extremes and robust_low >= 0:
        return _infer_nominal_range(robust_high)
    margin = (robust_high - robust_low) or math.inf
    low, high = max(minima.min(), robust_low - margin), min(maxima.max(), robust_high + margin)
    return _round_outward(low, high)


def _compute_extremes(pixels: np.ndarray) -> PixelExtremes:
    """Compute the extremes, or NaN if no value is finite."""
    values = pixels.astype(np.promote_types(pixels.dtype, np.float32))
    type_maximum = np.finfo(pixels.dtype).max if pixels.dtype.kind == "f" else math.inf
    values[abs(values) >= type_maximum] = np.nan  # infinity, or a marker of missing data
    minimum, maximum = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    corners = values[:-1, :-1], values[:-1, 1:], values[1:, :-1], values[1:, 1:]
    robust_minimum = np.fmin.reduce(reduce(np.maximum, corners), None, initial=maximum)
    robust_maximum = np.fmax.reduce(reduce(np.minimum, corners), None, initial=minimum)
    return PixelExtremes(*map(float, (minimum, maximum, robust_minimum, robust_maximum)))


def _infer_nominal_range(maximum: float) -> PixelRange:
    """Return [0, 1] or the smallest even bit depth that holds `maximum`.

    8-bit images are never stretched, so stretching the others would make equal scenes differ.
    """
    bit_depth = 0 if maximum <= 1 else max(8, 2 * math.ceil(math.log2(maximum) / 2))
    return PixelRange(0, 2**bit_depth)


def _round_outward(low: float, high: float) -> PixelRange:
    if low == high:
        return PixelRange(float(low), float(low + max(1, abs(low))))
    step = 2.0 ** math.floor(math.log2((high - low) / GRID_STEPS))
    return PixelRange(step * math.floor(low / step), step * math.ceil(high / step))
