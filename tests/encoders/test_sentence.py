"""`TextModel` against the sentence-transformers library's own `encode`."""

import json
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch

from sparker import InputError
from sparker.core.config import EmbeddingSettings
from sparker.data.items import Item, Modality
from sparker.encoders.embedder import Embedder
from sparker.encoders.huggingface import TextModel
from sparker.encoders.sentence import find_modules_file

LINES = ["a b", "c a b " * 10, "b"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c", "query"]


@pytest.fixture
def plain_directory(tmp_path):
    import transformers

    config = transformers.BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        initializer_range=0.5,
    )
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    transformers.BertModel(config).save_pretrained(tmp_path / "plain")
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(tmp_path / "plain")
    return tmp_path / "plain"


@pytest.fixture
def model(plain_directory):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    pipeline = [
        modules.Transformer(str(plain_directory), max_seq_length=8),
        modules.Pooling(16, "max"),
        modules.Dense(16, 5),
        modules.Normalize(),
    ]
    return SentenceTransformer(
        modules=pipeline, device="cpu", prompts={"query": "query "}, default_prompt_name="query"
    )


@pytest.fixture
def directory(model, tmp_path):
    model.save(str(tmp_path / "model"), create_model_card=False)
    return tmp_path / "model"


def create_embedder(directory, pooling="auto", layers=None):
    encoder = TextModel(str(directory), pooling, layers)
    encoder.load_model(Modality.TEXT)
    settings = EmbeddingSettings(str(directory.parent / "cache"), "32")
    return Embedder(encoder, "", settings, torch.device("cpu"))


def embed_lines(directory, pooling="auto", layers=None):
    items = [Item(line, {}) for line in LINES]
    embedder = create_embedder(directory, pooling, layers)
    return np.stack([row for _, row in embedder(items, len(items))])


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_text_model_sentence_transformer_matches_encode(model, directory):
    np.testing.assert_allclose(embed_lines(directory), model.encode(LINES), atol=1e-5)


@torch.no_grad()
def test_text_model_inner_layer_averages_the_tokens_without_padding(model, directory):
    def average_first_layer(line):
        input_ids = model.preprocess([line], prompt="query ")["input_ids"]
        outputs = model.transformers_model.eval()(input_ids, output_hidden_states=True)
        return outputs.hidden_states[1][0].mean(0)

    expected = np.hstack([np.stack(list(map(average_first_layer, LINES))), model.encode(LINES)])
    np.testing.assert_allclose(embed_lines(directory, layers=[1, -1]), expected, atol=1e-4)


def test_text_model_explicit_pooling_replaces_configured_pooling(model, directory):
    model[1].pooling_mode = "cls"
    np.testing.assert_allclose(embed_lines(directory, "first"), model.encode(LINES), atol=1e-5)


def test_text_model_plain_transformer_averages_tokens(plain_directory):
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer(str(plain_directory), device="cpu").encode(LINES)
    np.testing.assert_allclose(embed_lines(plain_directory), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("file_name", "changes"),
    [
        ("sentence_bert_config.json", {"max_seq_length": 6}),
        ("config_sentence_transformers.json", {"default_prompt_name": None}),
        ("1_Pooling/config.json", {"pooling_mode": "mean"}),
    ],
)
def test_embedder_changed_model_settings_uses_new_cache(directory, file_name, changes):
    cache_path = create_embedder(directory).cache.path
    assert create_embedder(directory).cache.path == cache_path
    update_json(directory / file_name, **changes)
    assert create_embedder(directory).cache.path != cache_path


def test_text_model_missing_weights_raises_input_error(directory):
    update_json(directory / "config.json", num_hidden_layers=3)
    with pytest.raises(InputError, match="has no weights for"):
        create_embedder(directory)


def test_text_model_custom_module_is_not_imported(directory):
    (directory / "custom.py").write_text("raise SystemExit('imported')")
    entries = json.loads((directory / "modules.json").read_text())
    entries[-1]["type"] = "custom.Normalize"
    (directory / "modules.json").write_text(json.dumps(entries))
    with pytest.raises(InputError, match="could not be loaded"):
        create_embedder(directory)


def test_find_modules_file_plain_model_queries_hub_once(monkeypatch, tmp_path, capsys):
    requests = []

    def raise_not_found(*arguments):
        requests.append(arguments)
        error = huggingface_hub.errors.EntryNotFoundError("not found")
        error.response = SimpleNamespace(status_code=404)
        raise error

    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_not_found)
    assert find_modules_file("example/plain") is None
    assert find_modules_file("example/plain") is None
    assert requests == [("example/plain", "modules.json")]
    assert capsys.readouterr().err == ""


def test_find_modules_file_unreachable_hub_warns_or_raises(monkeypatch, capsys):
    def raise_offline(*_):
        raise huggingface_hub.errors.LocalEntryNotFoundError("offline")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_offline)
    assert find_modules_file("example/uncached") is None
    assert "Hub is unreachable" in capsys.readouterr().err
    with pytest.raises(OSError, match="offline"):
        find_modules_file("sentence-transformers/uncached")
