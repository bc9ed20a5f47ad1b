import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import sparker
from sparker.core.config import EmbeddingSettings
from sparker.data.items import Item, Modality
from sparker.encoders.base import CustomEncoder
from sparker.encoders.embedder import Embedder

ITEMS = [Item(np.float32([index, 1, 2]), {"file": "a", "entry": index}) for index in range(100)]
CONTENTS = [item.content for item in ITEMS]


class CountingModule(torch.nn.Module):
    """An affine map that counts its items, and is interrupted after `max_item_count`."""

    def __init__(self, weight=1.0, max_item_count=None, offset=0.0):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(weight))
        self.offset = offset
        self.max_item_count = max_item_count
        self.item_count = 0

    def forward(self, batch):
        if self.max_item_count is not None and self.item_count >= self.max_item_count:
            raise KeyboardInterrupt
        self.item_count += len(batch)
        time.sleep(0.001)  # lets concurrent jobs interleave
        return batch * self.weight + self.offset


@pytest.fixture
def embed(tmp_path):
    def embed_items(module, items=ITEMS, encoder_config="", precision="32"):
        encoder = CustomEncoder(module)
        encoder.load_model(Modality.ROWS)
        settings = EmbeddingSettings(str(tmp_path), precision, batch_size=2)
        embedder = Embedder(encoder, encoder_config, settings, torch.device("cpu"))
        return np.stack([embedding for _, embedding in embedder(items, len(items))])

    return embed_items


def test_embedder_renamed_and_reordered_items_uses_cache(embed):
    np.testing.assert_array_equal(embed(CountingModule()), CONTENTS)
    renamed_items = [Item(item.content.copy(), {"file": "b"}) for item in ITEMS[::-1]]
    module = CountingModule()
    np.testing.assert_array_equal(embed(module, renamed_items), CONTENTS[::-1])
    assert module.item_count == 1  # the validation of one cached entry


@pytest.mark.parametrize(
    ("weight", "options"),
    [(2.0, {}), (1.0, {"encoder_config": "x"}), (1.0, {"precision": "bf16"})],
    ids=["weights", "config", "precision"],
)
def test_embedder_changed_encoder_recomputes_all_items(embed, weight, options):
    embed(CountingModule())
    module = CountingModule(weight)
    embed(module, **options)
    assert module.item_count == len(ITEMS) + 1


def test_embedder_change_outside_cache_key_raises_input_error(embed):
    embed(CountingModule(), ITEMS[80:])
    with pytest.raises(sparker.InputError, match="two different embeddings for a, entry 80"):
        embed(CountingModule(offset=1.0))


def test_embedder_interrupted_run_resumes_after_last_chunk(embed):
    with pytest.raises(KeyboardInterrupt):
        embed(CountingModule(max_item_count=70))
    module = CountingModule()
    np.testing.assert_array_equal(embed(module), CONTENTS)
    assert module.item_count == 100 - 64 + 2  # two chunks of 32 were stored; two validations


def test_embedder_concurrent_jobs_embed_each_item_once(embed):
    modules = [CountingModule() for _ in range(4)]
    with ThreadPoolExecutor(4) as executor:
        np.testing.assert_array_equal(list(executor.map(embed, modules)), [CONTENTS] * 4)
    assert sum(module.item_count for module in modules) <= 100 + 4 * 2


def test_embedder_non_finite_embedding_names_item(embed):
    with pytest.raises(sparker.InputError, match=r"a, entry \d+ has an embedding that is not"):
        embed(CountingModule(float("inf")))


def truncate_entries(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE entries SET value = substr(value, 1, 8) WHERE rowid > 90")


@pytest.mark.parametrize(
    "corrupt",
    [
        truncate_entries,
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_text("no database" * 99),
        lambda path: path.write_bytes(path.read_bytes().replace(ITEMS[7].content.data, bytes(12))),
    ],
    ids=["truncated entries", "truncated file", "not a database", "changed entry"],
)
def test_cache_corrupt_file_is_repaired_with_one_warning(embed, tmp_path, capsys, corrupt):
    embed(CountingModule())
    corrupt(*tmp_path.rglob("*.sqlite"))
    np.testing.assert_array_equal(embed(CountingModule()), CONTENTS)
    module = CountingModule()
    embed(module)
    assert module.item_count == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "corrupt" in line.partition(".sqlite")[2]


def test_cache_read_only_file_returns_existing_entries(embed, monkeypatch, capsys):
    embed(CountingModule(), ITEMS[:60])
    connect = sqlite3.connect

    def open_read_only(path, timeout):  # file permissions do not apply to root
        return connect(f"{path.as_uri()}?mode=ro", timeout, uri=True)

    monkeypatch.setattr(sqlite3, "connect", open_read_only)
    module = CountingModule()
    np.testing.assert_array_equal(embed(module, ITEMS * 2), CONTENTS * 2)
    assert module.item_count == 40 + 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "is not writable" in line


def test_cache_directory_path_is_file_runs_without_cache(embed, tmp_path, capsys):
    (tmp_path / "embeddings").write_text("user content")
    np.testing.assert_array_equal(embed(CountingModule()), CONTENTS)
    assert capsys.readouterr().err.count("embedding.cache") == 1
    assert (tmp_path / "embeddings").read_text() == "user content"


def test_cli_sweep_with_custom_module_embeds_each_row_once(run_cli, cluster_samples):
    Path("doubler.py").write_text(
        "import torch\n"
        "class Doubler(torch.nn.Module):\n"
        "    def __init__(self, width):\n"
        "        super().__init__()\n"
        "        self.width = width\n"
        "    def forward(self, rows):\n"
        "        print('embedded', len(rows))\n"
        "        return 2 * rows[:, : self.width]\n"
    )
    for name, rows in zip("ab", cluster_samples, strict=True):
        np.save(name, rows)
    printed = run_cli(
        *["-m", "reference=a.npy", "inspected=b.npy", "seed=0,1", "toys=99", "output=out"],
        *["encoder._target_=doubler.Doubler", "+encoder.width=2"],
    )
    counts = [int(line.split()[1]) for line in printed.splitlines() if line.startswith("embedded")]
    assert sum(counts) == 1940 + 2
    np.testing.assert_allclose(sparker.load("out/1").components[0].centre, [1, 900], rtol=0.1)
    assert len(pd.read_csv("out/1/scores.csv")) == 440
