import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from sparker.data.io.decoding import decode_image
from sparker.data.items import Item

DIRECTORY_OVERRIDES = "reference=ok", "inspected=today", "toys=99"


@pytest.fixture
def image_directories(tmp_path, write_images):
    write_images(tmp_path / "ok" / f"shift {i % 2}" / f"{i}.png" for i in range(60))
    write_images(tmp_path / "today" / f"{i}.PNG" for i in range(20))
    write_images(
        (tmp_path / "today" / f"bright, {i}.PNG" for i in range(8)),
        brightness=np.array([190, 0, 0]),
    )
    for name in (".DS_Store", "._3.PNG", "notes.txt"):
        (tmp_path / "today" / name).write_text("not an image")


def test_cli_image_directories_ranks_anomalous_images_first(run_cli, image_directories):
    printed = run_cli(*DIRECTORY_OVERRIDES, "encoder=resnet18", "output=out")
    assert "today/bright" in printed
    assert "are not images: 'notes.txt'" in printed
    assert pd.read_csv("out/scores.csv").nlargest(8, "score")["file"].str.contains("bright").all()


def test_cli_text_files_ranks_anomalous_lines_first(run_cli, rng):
    def generate_lines(prefix, line_count):
        return [f"{prefix} {number}" for number in rng.integers(1000, size=line_count)]

    Path("a.txt").write_text("\n".join(generate_lines("parcel delivered to door", 80)))
    signal_lines = generate_lines("=the disk is on fire in rack", 8)
    inspected_lines = ["", *signal_lines, *generate_lines("parcel delivered to door", 30)]
    Path("b.txt").write_text("\n".join(inspected_lines), encoding="utf-8-sig", newline="\r\n")
    run_cli("reference=a.txt", "inspected=b.txt", "encoder=minilm", "toys=99", "output=out")
    top_rows = pd.read_csv("out/scores.csv").nlargest(8, "score")
    assert sorted(top_rows["line"]) == list(range(2, 10))
    assert top_rows["text"].str.startswith("'=the disk").all()


@pytest.mark.parametrize("corrupt", [lambda png: b"text", lambda png: png[:100], lambda png: b""])
def test_cli_corrupt_image_names_file(run_cli, image_directories, corrupt):
    path = Path("today/7.PNG")
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(SystemExit, match=r"today/7\.PNG cannot be read"):
        run_cli(*DIRECTORY_OVERRIDES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reference=ok inspected=today encoder=minilm", "takes lines of text"),
        ("reference=ok inspected=today encoder=resnet1d", "takes windows of strain.*encoder=clip"),
        ("reference=today/notes.txt inspected=today encoder=clip", "takes directories of images"),
        ("experiment=dante encoder=clip", "takes images, but the data are lines of text"),
        ("experiment=mixture encoder=clip", "encoder=identity"),
        ("experiment=dante columns=[a]", "drop columns="),
        ("reference=. inspected=today", "is a subdirectory of"),
        ("reference=ok inspected=today task=pretrain", "experiment=jets"),
        ("reference=ok inspected=today encoder=resnet18 encoder.weights=ok", "could not be loaded"),
        ("reference=ok inspected=today encoder=clip encoder.weights=null", "could not be loaded"),
        ("reference=ok inspected=today encoder=dinov2 encoder.name=ok", "could not be loaded"),
        ("reference=ok inspected=today encoder._target_=no.Such", "no.Such"),
    ],
)
def test_cli_incompatible_encoder_prints_one_line_error(
    run_cli, image_directories, arguments, message
):
    with pytest.raises(SystemExit, match=message) as error:
        run_cli(*arguments.split())
    assert "\n" not in error.value.code


def test_decode_image_common_modes_yield_upright_rgb():
    def encode_and_decode(image, file_format="PNG", **options):
        buffer = io.BytesIO()
        image.save(buffer, file_format, **options)
        return np.asarray(decode_image(Item(buffer.getvalue(), {})))

    grey = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
    image = Image.fromarray(grey)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for pixels in (
        encode_and_decode(image),
        encode_and_decode(image.convert("P")),
        encode_and_decode(image.convert("RGBA")),
        encode_and_decode(image.convert("CMYK"), "TIFF"),
        encode_and_decode(Image.fromarray(grey.astype(np.uint16) * 257)),
        encode_and_decode(image.rotate(90, expand=True), exif=exif),
    ):
        np.testing.assert_array_equal(pixels, np.stack([grey] * 3, axis=2))
    transparent_image = Image.new("RGBA", (2, 2), (9, 9, 9, 0))
    assert (encode_and_decode(transparent_image) == 255).all()
