"""Previews of items for the report."""

import base64
import io
from pathlib import PurePath
from typing import Any

import numpy as np

from sparker.data.io.decoding import decode_image
from sparker.data.items import Item, Modality

THUMBNAIL_SIZE = 112
MAX_WAVEFORM_POINTS = 400
MAX_TEXT_LENGTH = 400


def build_preview(item: Item, modality: Modality) -> dict[str, Any]:
    """Return the item's caption and its thumbnail, text or waveforms."""
    preview: dict[str, Any] = {"caption": _format_caption(item.identity)}
    if modality == Modality.IMAGES:
        preview["image"] = _encode_thumbnail(item)
    elif modality == Modality.TEXT:
        preview["text"] = str(item.content)[:MAX_TEXT_LENGTH]
    elif modality == Modality.STRAIN:
        preview["waves"] = _resample_waveforms(np.asarray(item.content, np.float64))
    return preview


def _format_caption(identity: dict[str, Any]) -> str:
    short_path = "/".join(PurePath(identity.get("file", "")).parts[-2:])
    fields = [
        f"{key} {value:.4g}" if isinstance(value, np.floating) else f"{key} {value}"
        for key, value in identity.items()
        if key not in ("file", "text")
    ]
    return ", ".join([short_path, *fields])


def _encode_thumbnail(item: Item) -> str:
    """Return a JPEG thumbnail in base64."""
    image = decode_image(item)
    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return base64.b64encode(buffer.getvalue()).decode()


def _resample_waveforms(strain_DT: np.ndarray) -> list[list[float]]:
    """Decimate each detector's strain, and scale all of them to [-1, 1]."""
    stride = 1 + strain_DT.shape[1] // MAX_WAVEFORM_POINTS
    strain_DT = strain_DT[:, ::stride]
    peak = max(abs(strain_DT).max(), 1e-300)
    return (strain_DT / peak).round(2).tolist()
