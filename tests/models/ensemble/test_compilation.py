import pytest
import torch
from torch._inductor import config as inductor_config

from sparker.models.ensemble.compilation import wrap_compiled


def test_wrap_compiled_without_compiler_warns_once_and_runs_eagerly(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    missing_compiler = inductor_config.patch({"cpp.cxx": (str(tmp_path / "missing-compiler"),)})
    function = wrap_compiled(lambda values: values * 2 + 1)
    with missing_compiler, pytest.warns(UserWarning, match="torch.compile failed") as caught:
        outputs = [function(torch.arange(3.0)).tolist() for _ in range(2)]
    assert outputs == [[1, 3, 5]] * 2
    assert sum("torch.compile failed" in str(warning.message) for warning in caught) == 1
