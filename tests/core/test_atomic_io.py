"""A set of files is written completely or not at all, despite kills and disk errors."""

import errno
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from sparker import InputError
from sparker.core.atomic_io import (
    STAGING_DIRECTORY,
    lock_path,
    restore_interrupted_write,
    write_files_atomically,
)

FILE_NAMES = "first", "second", "marker"


def write_files(directory, text, overwrite=False):
    writers = dict.fromkeys(FILE_NAMES, lambda path: path.write_text(text))
    write_files_atomically(directory, writers, overwrite)


def get_expected_contents(text):
    return dict.fromkeys(FILE_NAMES, text) if text else {}


def read_contents(directory):
    """Map each entry's name to its text, or to False for a subdirectory."""
    return {path.name: path.is_file() and path.read_text() for path in directory.iterdir()}


def simulate_kills(monkeypatch, directory, function):
    """Run ``function(directory)``, and return a snapshot from before each rename or removal."""
    snapshots = []

    def run_after_snapshot(operation, *args, **kwargs):
        snapshots.append(directory.with_name(f"{directory.name}_{len(snapshots)}"))
        shutil.copytree(directory, snapshots[-1])
        return operation(*args, **kwargs)

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, partial(run_after_snapshot, getattr(os, name)))
        function(directory)
    return snapshots


@pytest.mark.parametrize("old_text", ["", "old"])
def test_restore_interrupted_write_after_any_kill_gives_old_or_new_files(
    monkeypatch, tmp_path, old_text
):
    directory = tmp_path / "out"
    if old_text:
        write_files(directory, old_text)
    valid_contents = [get_expected_contents(old_text), get_expected_contents("new")]
    write_new_files = partial(write_files, text="new", overwrite=bool(old_text))

    restored_contents = []
    for snapshot in simulate_kills(monkeypatch, directory, write_new_files):
        contents = read_contents(snapshot)
        if "marker" in contents:
            assert {name: contents.get(name) for name in FILE_NAMES} in valid_contents
        # The restoration itself may be killed too.
        for killed in [*simulate_kills(monkeypatch, snapshot, restore_interrupted_write), snapshot]:
            restore_interrupted_write(killed)
            (killed / f"{STAGING_DIRECTORY}.lock").unlink(missing_ok=True)
            restored_contents.append(read_contents(killed))
    assert all(contents in valid_contents for contents in restored_contents)
    assert all(contents in restored_contents for contents in valid_contents)


def test_write_files_atomically_after_kill_needs_no_overwrite(monkeypatch, tmp_path):
    snapshots = simulate_kills(monkeypatch, tmp_path / "out", partial(write_files, text="killed"))
    incomplete = [snapshot for snapshot in snapshots if not (snapshot / "marker").exists()]
    assert any((snapshot / "second").exists() for snapshot in incomplete)
    for snapshot in incomplete:
        write_files(snapshot, "new")
        assert read_contents(snapshot) == get_expected_contents("new")


@pytest.mark.parametrize(
    ("operation_name", "failing_call"),
    [("fsync", 0), ("fsync", 2), *(("replace", index) for index in range(7))],
)
def test_write_files_atomically_full_disk_keeps_old_files(
    monkeypatch, tmp_path, operation_name, failing_call
):
    write_files(tmp_path, "old")
    call_indices, operation = itertools.count(), getattr(os, operation_name)

    def run_or_fail(*args):
        if next(call_indices) == failing_call:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return operation(*args)

    monkeypatch.setattr(os, operation_name, run_or_fail)
    with pytest.raises(InputError, match="No space left"):
        write_files(tmp_path, "new", overwrite=True)
    assert read_contents(tmp_path) == get_expected_contents("old")


@pytest.mark.parametrize(("overwrite", "success_count"), [(False, 1), (True, 4)])
def test_write_files_atomically_concurrent_calls_do_not_mix_files(
    tmp_path, overwrite, success_count
):
    with ThreadPoolExecutor(4) as executor:
        futures = {text: executor.submit(write_files, tmp_path, text, overwrite) for text in "abcd"}
    errors = {text: future.exception() for text, future in futures.items()}
    written_texts = [text for text, error in errors.items() if error is None]
    assert len(written_texts) == success_count
    assert all(isinstance(error, InputError | None) for error in errors.values())
    assert read_contents(tmp_path) in map(get_expected_contents, written_texts)


def test_power_task_locked_journal_exits_without_writing(run_cli):
    overrides = "experiment=exponential", "task=power", "data.reference=99", "data.background=50"
    with lock_path(Path("out/trials.jsonl")), pytest.raises(SystemExit, match="Another run"):
        run_cli(*overrides, "output=out")
    assert read_contents(Path("out")) == {}


def test_collect_task_staged_result_is_ignored(run_cli):
    staged = Path("out/0", STAGING_DIRECTORY, "new/result.json")
    staged.parent.mkdir(parents=True)
    staged.write_text('{"p_value": 0.5, "settings": {}}')
    with pytest.raises(SystemExit, match="no finished job"):
        run_cli("task=collect", "output=out")
