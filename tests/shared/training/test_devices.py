import pytest
import torch

from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.training.devices import device


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without a GPU")
def test_a_gpu_that_was_given_or_is_seen_and_does_not_work_is_an_error(monkeypatch):
    assert device.__wrapped__().type == "cpu"
    with monkeypatch.context() as patch, pytest.raises(EmbryoflowError, match=r"was given a GPU, and torch .* cannot"):
        patch.setenv("EMBRYOFLOW_GPUS_GIVEN", "1")
        device.__wrapped__()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(EmbryoflowError, match="set CUDA_VISIBLE_DEVICES"):
        device.__wrapped__()
