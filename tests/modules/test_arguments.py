"""A constructor's numbers mean the same in any of Python's and NumPy's types, and anything else is refused."""

import numpy as np
import pytest

import nn
from nn import torch
from tests.cases.recorded import recorded_case


def respelled(value, spell):
    if isinstance(value, list):
        return [respelled(item, spell) for item in value]
    return spell(value) if isinstance(value, (int, float)) else value


@pytest.mark.parametrize(
    "spell",
    [lambda n: n if isinstance(n, bool) else float(n), lambda n: np.array(n)[()]],
    ids=["floats", "numpy"],
)
@pytest.mark.parametrize(
    "name",
    [
        "core/Max-1",
        "simple/Padding-1",
        "simple/Squeeze-2",
        "simple/Transpose-1",
        "table/JoinTable-1",
        "table/NarrowTable-1",
        "table/SplitTable-1",
        "transfer/LeakyReLU-4",
    ],
)
def test_torch7s_results_from_other_spellings(name, spell):
    case = recorded_case(name)
    call = case.ref["construct"]
    case.replay(getattr(nn, call["class"])(*respelled(call["args"], spell)).type(case.ref["type"]))


def test_a_numpy_scalar_in_a_field_does_not_widen_the_output():
    layer = nn.LeakyReLU().float()
    layer.negval = np.float64(0.5)
    assert layer.forward(np.array([-2], "float32")).equal(torch.FloatTensor([-1]))


def test_numpys_false_is_false():
    assert nn.BatchNormalization(3, affine=np.False_).weight is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.MM(0, 0),  # true in Lua, false in Python
        lambda: nn.MSECriterion(0),
        lambda: nn.BatchNormalization(3, affine=0),
        lambda: nn.CAddTable(0),
        lambda: nn.Max(np.nan),
        lambda: nn.Linear(None, 3),
        lambda: nn.Transpose(1, 2),
        lambda: nn.SpatialConvolution(1, 1, 3, 3, 1, 1, "same"),
        lambda: nn.SpatialSubSampling(1, 0, 0),
        lambda: nn.SpatialDivisiveNormalization(0),
        lambda: nn.SpatialFractionalMaxPooling(2, 2, None, None),
        lambda: nn.FeatureLPPooling(2, 1, None),
        lambda: nn.PixelShuffle(None),
        lambda: nn.Convert(1),
        lambda: torch.FloatStorage("weights.bin"),
        lambda: torch.ones(2).unsqueeze(1, -1),
    ],
)
def test_refused(make):
    with pytest.raises(nn.Error):
        make()


def test_a_whole_float_is_a_size_or_a_position():
    assert torch.LongStorage(6 / 2).totable() == [0, 0, 0]
    assert torch.LongStorage([4, 5])[4 / 2] == 5
    assert nn.Sequential().add(layer := nn.Tanh()).get(2 / 2) is layer
