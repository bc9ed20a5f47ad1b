"""The cache key must change with every source file that can change an embedding."""

import importlib.util
import inspect
import shutil
import sys
from pathlib import Path

import pytest
import torch

from sparker.core.config import EmbeddingSettings
from sparker.data.io import decoding
from sparker.encoders import cache_keys
from sparker.encoders.base import CustomEncoder, Identity
from sparker.encoders.embedder import Embedder


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    """Make `cache_keys` hash a copy of the package, which a test can edit."""
    directory = tmp_path / "sparker"
    ignore_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(cache_keys.PACKAGE_DIRECTORY, directory, ignore=ignore_bytecode)
    monkeypatch.setattr(cache_keys, "PACKAGE_DIRECTORY", directory)
    return directory


def get_cache_name(encoder, tmp_path):
    settings = EmbeddingSettings(str(tmp_path / "cache"))
    return Embedder(encoder, "", settings, torch.device("cpu")).cache.path.name


def append_comment(path):
    path.write_bytes(path.read_bytes() + b"# edited\n")


def collect_io_modules(module, modules):
    """Add `module`, and the modules of sparker.data.io that it imports from, recursively."""
    modules.add(module)
    for dependency in map(inspect.getmodule, list(vars(module).values())):
        is_io_module = dependency and dependency.__name__.startswith("sparker.data.io.")
        if is_io_module and dependency not in modules:
            collect_io_modules(dependency, modules)
    return modules


@pytest.mark.parametrize(
    ("file_name", "changes_key"),
    [
        ("encoders/embedder.py", True),
        ("encoders/pretrain.py", True),
        ("encoders/sentence.py", True),
        ("data/items.py", True),
        ("data/io/decoding.py", True),
        ("data/synthetic.py", False),
        ("inference/engine.py", False),
    ],
)
def test_cache_key_edited_source_changes_only_if_relevant(
    package_copy, tmp_path, file_name, changes_key
):
    original_name = get_cache_name(Identity(), tmp_path)
    append_comment(package_copy / file_name)
    assert (get_cache_name(Identity(), tmp_path) != original_name) == changes_key


def test_find_package_sources_image_decoder_includes_its_imports():
    decoder_paths = {Path(module.__file__) for module in collect_io_modules(decoding, set())}
    assert len(decoder_paths) > 1
    assert decoder_paths <= set(cache_keys.find_package_sources())


@pytest.mark.parametrize("name", ["encoders", "data/io/decoding.py"])
def test_cache_key_moved_source_raises_file_not_found(package_copy, tmp_path, name):
    (package_copy / name).rename(package_copy / "moved")
    with pytest.raises(FileNotFoundError, match=f"{name}.* matches no file"):
        get_cache_name(Identity(), tmp_path)


def test_cache_key_edited_custom_module_changes(tmp_path, monkeypatch):
    path = tmp_path / "custom_network.py"
    path.write_text("import torch\nclass Network(torch.nn.Identity): pass\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, path.stem, module)
    spec.loader.exec_module(module)
    encoder = CustomEncoder(module.Network())
    original_name = get_cache_name(encoder, tmp_path)
    append_comment(path)
    assert get_cache_name(encoder, tmp_path) != original_name
