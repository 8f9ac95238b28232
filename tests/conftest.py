import gc
import sys
from pathlib import Path

import pytest

import nn.catalogue  # all classes at once, for the tests that read or restore the registry
from tests.support import fake_cupy


def pytest_addoption(parser):
    parser.addoption("--group", action="append", help="collect only this group of recorded cases")
    parser.addoption("--cases", type=Path, help="take the cases from this folder of groups, not from the fixtures")


def pytest_generate_tests(metafunc):
    """A test that takes `case` runs on every recorded case that its `applies` attribute accepts."""
    if "case" in metafunc.fixturenames:
        from tests.cases.recorded import recorded_cases

        check = metafunc.function.__name__.removeprefix("test_")
        applies = getattr(metafunc.function, "applies", lambda case: True)
        cases = recorded_cases(metafunc.config.getoption("group"), metafunc.config.getoption("cases"))
        cases = [case for case in cases if applies(case) and not case.waives(check)]
        metafunc.parametrize("case", [_marked(case, check) for case in cases], ids=str)


def _marked(case, check):
    """Random networks and unrolled recurrences are dear, so the usual run only holds them to Torch7's numbers."""
    is_slow = case.group in ("random", "rnn2", "buffers") and check not in ("protocol", "predict", "construct")
    return pytest.param(case, marks=pytest.mark.slow) if is_slow else case


@pytest.fixture(autouse=True)
def _torch_defaults():
    nn.torch.setdefaulttensortype("torch.DoubleTensor")
    nn.torch.manualSeed(0)


@pytest.fixture
def stand_in(monkeypatch):
    """The stand-in, installed as CuPy. It cannot run our CUDA kernels, so they are off."""
    module = fake_cupy.make_module()
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setenv("TORCH7_NN_FAST", "0")
    return nn.ops.backend.cupy()


@pytest.fixture(params=["stand_in", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request):
    """The stand-in, or under `pytest -m gpu` the real CuPy, which raises an error if there is no GPU."""
    fake_cupy.gpu.reset()
    return request.getfixturevalue("stand_in") if request.param == "stand_in" else nn.ops.backend.cupy()


def pytest_collection_finish():
    gc.freeze()  # or else every full collection would go through twenty thousand test items
