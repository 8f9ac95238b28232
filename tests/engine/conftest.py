import pytest

import nn
from nn.ops import fast


@pytest.fixture
def kernels(monkeypatch):
    """Forces the kernels on, with their bounds checks."""
    pytest.importorskip("llvmlite")
    monkeypatch.setenv(fast.SWITCH, "1")
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    count = nn.torch.getnumthreads()
    yield
    nn.torch.setnumthreads(count)
