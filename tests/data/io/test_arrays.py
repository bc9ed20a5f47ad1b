from pathlib import Path

import numpy as np
import pytest

from sparker.data.io.arrays import ArrayFile

IO_COUNTERS = Path("/proc/self/io")
INDICES = np.array([0, 700, 1999])


def count_bytes_read():
    if not IO_COUNTERS.exists():
        pytest.skip("needs Linux I/O accounting")
    return int(IO_COUNTERS.read_text().split()[1])


@pytest.fixture
def pixels(rng):
    return rng.integers(256, size=(2000, 32, 32, 3), dtype=np.uint8)


def test_array_file_uncompressed_member_reads_only_requested_rows(tmp_path, pixels):
    np.savez(tmp_path / "part.npz", Y=np.arange(2000), X=pixels)
    array = ArrayFile(tmp_path / "part.npz", "X")
    initial_count = count_bytes_read()
    rows = list(array.read_rows(INDICES))
    assert count_bytes_read() - initial_count < pixels.nbytes / 10
    np.testing.assert_array_equal(rows, pixels[INDICES])


@pytest.mark.parametrize(("save", "order"), [(np.savez_compressed, "C"), (np.savez, "F")])
def test_array_file_without_random_access_reads_rows_once(tmp_path, pixels, save, order):
    save(tmp_path / "part.npz", X=np.asarray(pixels, order=order))
    array = ArrayFile(tmp_path / "part.npz", "X")
    np.testing.assert_array_equal(list(array.read_rows(INDICES)), pixels[INDICES])
    (tmp_path / "part.npz").unlink()
    np.testing.assert_array_equal(next(array.read_rows(INDICES[-1:])), pixels[-1])
