import base64
import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

import sparker
from sparker.core.config import EmbeddingSettings
from sparker.core.runtime import Runtime
from sparker.data.io.decoding import decode_image
from sparker.data.io.pixel_range import measure_pixel_extremes, select_pixel_range
from sparker.data.items import Item
from sparker.data.module import Files
from sparker.encoders.base import Identity
from sparker.encoders.embedded import build_encoded_datamodule

GRADIENT = np.arange(256, dtype=np.uint8).repeat(4).reshape(16, 64).repeat(2, axis=0)
COLOUR = np.stack([GRADIENT, GRADIENT[::-1], GRADIENT[:, ::-1]], axis=2)
GREY = np.stack([GRADIENT] * 3, axis=2)


def encode_png(pixels):
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


def encode_tiff(pixels, **options):
    tifffile.imwrite(buffer := io.BytesIO(), pixels, **options)
    return buffer.getvalue()


def scale_to_12_bits(pixels):
    return pixels.astype(np.uint16) * 16


def decode_pool(*contents):
    items = [Item(content, {"file": "a.img"}) for content in contents]
    extremes = [entry for item in items for entry in measure_pixel_extremes(item)]
    pixel_range = select_pixel_range(extremes)
    return [np.asarray(decode_image(item._replace(pixel_range=pixel_range)), int) for item in items]


ENCODINGS = {
    "10-bit PNG": (encode_png(GRADIENT * np.uint16(4)), GREY),
    "16-bit PNG": (encode_png(GRADIENT * np.uint16(257)), GREY),
    "12-bit RGB PNG": (encode_png(scale_to_12_bits(COLOUR)), COLOUR),
    "12-bit RGBA PNG": (
        encode_png(scale_to_12_bits(np.dstack([COLOUR, GRADIENT * 0 + 255]))),
        COLOUR,
    ),
    "12-bit RGB LZW TIFF": (encode_tiff(scale_to_12_bits(COLOUR), compression="lzw"), COLOUR),
    "planar TIFF": (
        encode_tiff(scale_to_12_bits(COLOUR).transpose(2, 0, 1), photometric="rgb", planarconfig=2),
        COLOUR,
    ),
    "big-endian TIFF": (encode_tiff(scale_to_12_bits(GRADIENT), byteorder=">"), GREY),
    "inverted TIFF": (encode_tiff(~(GRADIENT * np.uint16(257)), photometric="miniswhite"), GREY),
    "rotated TIFF": (
        encode_tiff(scale_to_12_bits(np.rot90(GRADIENT)), extratags=[(274, "H", 1, 6)]),
        GREY,
    ),
    "offset": (encode_tiff(GRADIENT + np.uint16(30_720)), GREY),
    "int16": (encode_tiff(GRADIENT * np.int16(16) - 1024), GREY),
    "uint32": (encode_tiff(GRADIENT * np.uint32(2**24)), GREY),
    "float32 RGB": (encode_tiff(COLOUR / np.float32(255), photometric="rgb"), COLOUR),
    "float64": (encode_tiff(GRADIENT * 2.0**-70), GREY),
    "array": (scale_to_12_bits(COLOUR), COLOUR),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_decode_image_high_depth_uses_all_levels(name):
    content, expected = ENCODINGS[name]
    np.testing.assert_allclose(decode_pool(content)[0], expected, atol=1)


@pytest.mark.parametrize(
    ("value", "dtype"), [(65535, "u2"), (1e30, "f4"), (-1e30, "f4"), (np.inf, "f4"), (np.nan, "f4")]
)
def test_pixel_range_hot_pixel_in_every_image_keeps_contrast(value, dtype):
    pixels = scale_to_12_bits(GRADIENT).astype(dtype)
    pixels[5, 5] = value
    assert len(np.unique(decode_pool(*[encode_tiff(pixels)] * 3)[0])) >= 128


def test_pixel_range_one_saturated_image_keeps_contrast():
    saturated = encode_png(np.full((8, 8), 65535, np.uint16))
    decoded = decode_pool(saturated, *[encode_png(GRADIENT * np.uint16(4))] * 20)
    assert (decoded[0] == 255).all()
    assert len(np.unique(decoded[1])) >= 128


def test_pixel_range_only_isolated_pixels_keeps_their_brightness():
    images = np.zeros((2, 8, 8), np.uint16)
    images[:, 3, 3] = 256, 1024
    assert [pixels.max() for pixels in decode_pool(*map(encode_png, images))] == [64, 255]


@pytest.mark.parametrize("value", [0, 700, np.nan])
def test_pixel_range_constant_images_decode_to_black(value):
    assert not decode_pool(encode_tiff(np.full((1, 4), value, np.float32)))[0].any()


@pytest.mark.parametrize("factor", [np.uint16(16), np.uint16(257), np.float32(1 / 255)])
def test_pixel_range_mixed_with_8_bits_decodes_equal_scenes_equally(factor):
    scene = GRADIENT // 4 + 40
    np.testing.assert_array_equal(*decode_pool(encode_png(scene), encode_tiff(scene * factor)))


def load_samples(tmp_path, reference, inspected):
    for name, images in {"reference": reference, "inspected": inspected}.items():
        (tmp_path / name).mkdir(exist_ok=True)
        for index, pixels in enumerate(images):
            (tmp_path / name / f"{index:02}.png").write_bytes(encode_png(pixels))
    files = Files(str(tmp_path / "reference"), str(tmp_path / "inspected"))
    settings = EmbeddingSettings(str(tmp_path / "cache"))
    module = build_encoded_datamodule(
        files, Identity(), "", settings, Runtime(torch.device("cpu"), torch.float32)
    )
    module.setup("predict")
    return module.samples(0)


def test_embedded_items_changed_pool_rescales_cached_images_and_thumbnails(tmp_path, rng):
    reference, inspected = rng.integers(1024, size=(2, 20, 6, 6), dtype=np.uint16)
    samples = load_samples(tmp_path, reference, inspected)
    thumbnail = base64.b64decode(samples.build_previews("reference", np.array([0]))[0]["image"])
    assert samples.reference.max() == 255
    assert np.mean(Image.open(io.BytesIO(thumbnail))) == pytest.approx(
        reference[0].mean() / 4, abs=5
    )
    assert any("1024 is white" in note for note in samples.notes)
    samples = load_samples(tmp_path, reference, inspected * 4)
    assert (samples.reference.max(), samples.inspected.max()) == (63, 255)


def test_command_difference_in_low_byte_is_found(run_cli, tmp_path, rng):
    for name, mean in {"reference": 600, "inspected": 680}.items():
        (tmp_path / name).mkdir()
        for index in range(30):
            pixels = rng.normal(mean, 10, (4, 4, 3)).astype(np.uint16)
            (tmp_path / name / f"{index}.png").write_bytes(encode_png(pixels))
    run_cli("reference=reference", "inspected=inspected", "toys=19", "output=out", "logger=none")
    assert sparker.load("out").p_value <= 0.05


def build_exif(*entries):
    fields = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + fields + bytes(4)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "exif",
    [
        build_exif((274, 3, 1, b"\6"), (282, 2, 3, b"72")),
        build_exif((274, 2, 2, b"6")),
        build_exif((274, 1, 1, b"\6")),
    ],
    ids=["text resolution", "text orientation", "byte orientation"],
)
def test_decode_image_mistyped_exif_tag_loads_upright(file_format, exif):
    Image.fromarray(np.rot90(GRADIENT)).save(buffer := io.BytesIO(), file_format, exif=exif)
    assert abs(decode_pool(buffer.getvalue())[0] - GREY).mean() < 3


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
def test_decode_image_valid_orientation_matches_pillow(file_format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(COLOUR).save(buffer := io.BytesIO(), file_format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(buffer))
    np.testing.assert_array_equal(decode_pool(buffer.getvalue())[0], expected)


@pytest.mark.parametrize("name", ["12-bit RGB PNG", "float32 RGB"])
@pytest.mark.parametrize("length", [6, 30, 100])
def test_decode_image_truncated_high_depth_file_raises_error_with_name(name, length):
    with pytest.raises(sparker.InputError, match=r"a\.img cannot be read"):
        decode_pool(ENCODINGS[name][0][:length])


def test_decode_image_multispectral_tiff_raises_input_error():
    content = encode_tiff(np.zeros((8, 8, 5), "u2"), photometric="minisblack", planarconfig=1)
    with pytest.raises(sparker.InputError, match=r"a\.img has 5 bands"):
        decode_pool(content)
