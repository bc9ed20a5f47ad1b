"""The installed package works without the checkout. Its dependencies come from this environment."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP_OPTIONS = "--no-deps", "--no-build-isolation"


def run_process(*arguments, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = list(map(str, arguments))
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def build_requirement(source_directory, source_type):
    """Return what pip is to install: the path of a wheel, or the URL of a Git repository."""
    for name in ("src", "conf", "experiments"):
        shutil.copytree(ROOT / name, source_directory / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source_directory)
    if source_type == "wheel":
        run_process(sys.executable, "-m", "pip", "wheel", *PIP_OPTIONS, ".", cwd=source_directory)
        return next(source_directory.glob("*.whl"))
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run_process("git", *arguments, cwd=source_directory)
    return f"git+{source_directory.as_uri()}"


@pytest.mark.parametrize("source_type", ["wheel", "git"])
def test_install_without_checkout_has_configs_and_runs(tmp_path, source_type):
    source_directory, venv_directory = tmp_path / "source", tmp_path / "venv"
    requirement = build_requirement(source_directory, source_type)
    venv.create(venv_directory)
    site_packages = Path(sysconfig.get_path("purelib", vars={"base": venv_directory}))
    (site_packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python, sparker = venv_directory / "bin/python", venv_directory / "bin/sparker"
    run_process(python, "-m", "pip", "install", *PIP_OPTIONS, "--ignore-installed", requirement)
    shutil.rmtree(source_directory)

    package_path = run_process(
        python, "-c", "import sparker; print(sparker.__file__)", cwd=tmp_path
    )
    assert package_path.startswith(str(site_packages))
    assert "bulk" in run_process(sparker, "table=power_1d", "--cfg", "job", cwd=tmp_path)
    assert (site_packages / "sparker/reporting/page.html").is_file()
    if source_type == "wheel":  # pip builds the same wheel from Git
        assert "Found:" in run_process(sparker, cwd=tmp_path)
        assert len(list(tmp_path.glob("outputs/*/report.html"))) == 1
