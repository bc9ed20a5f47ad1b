import shutil

import pytest

from sparker.cli.tasks import fingerprint
from sparker.data.gate import admit

UNHASHED_PACKAGES = {"api", "cli", "encoders", "reporting"}
"""Given the rows, these do not affect a trial. The subpackage cli/tasks is hashed."""


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    """A copy of the package, which `compute_fingerprint` hashes in place of the original."""
    path = tmp_path / "sparker"
    shutil.copytree(fingerprint.PACKAGE_DIRECTORY, path, ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(fingerprint, "PACKAGE_DIRECTORY", path)
    return path


def test_hashed_directories_every_package_is_hashed_or_exempt():
    init_paths = fingerprint.PACKAGE_DIRECTORY.glob("*/__init__.py")
    packages = {path.parent.name for path in init_paths}
    assert packages - set(fingerprint.HASHED_DIRECTORIES) == UNHASHED_PACKAGES


@pytest.mark.parametrize(
    ("module_path", "is_hashed"),
    [
        ("calibration/pvalues.py", True),
        ("cli/tasks/row_detection.py", True),
        ("core/seeds.py", True),
        ("data/injection.py", True),
        ("inference/engine.py", True),
        ("models/baselines/kernels.py", True),
        ("models/scan/mixture.py", True),
        ("cli/sweeps/table.py", False),
        ("reporting/html.py", False),
    ],
)
def test_fingerprint_edited_module_changes_only_if_hashed(
    package_copy, rng, module_path, is_hashed
):
    samples = admit(rng.normal(size=20), rng.normal(size=10))
    original = fingerprint.compute_fingerprint(samples, [], [])
    path = package_copy / module_path
    path.write_bytes(path.read_bytes() + b"\n")
    fingerprint.compute_source_digest.cache_clear()
    assert (fingerprint.compute_fingerprint(samples, [], []) != original) == is_hashed


def test_source_digest_moved_directory_raises(package_copy):
    (package_copy / "models").rename(package_copy / "statistics")
    with pytest.raises(RuntimeError, match="models, which has no Python file"):
        fingerprint.compute_source_digest(package_copy)
