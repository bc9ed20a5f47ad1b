import pytest
import torch

from sparker.encoders.embedder import has_fast_bfloat16


@pytest.mark.parametrize(("name", "expected"), [("cuda:0", True), ("cuda:1", False)])
def test_has_fast_bfloat16_mixed_gpus_checks_given_device(monkeypatch, name, expected):
    capabilities = [(8, 0), (7, 5)]
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[gpu.index])
    assert has_fast_bfloat16(torch.device(name)) is expected


def test_has_fast_bfloat16_disabled_in_onednn_is_false(monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False)
    assert not has_fast_bfloat16(torch.device("cpu"))
