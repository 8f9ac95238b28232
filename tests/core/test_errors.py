"""An error says where it arose, what was expected and what arrived."""

import pickle

import numpy as np
import pytest

import nn
from tests.support.models import Scale, branches, chain, mlp, randn


def raised(call, *arguments):
    with pytest.raises(nn.Error) as caught:
        call(*arguments)
    return caught.value


@pytest.mark.parametrize("method", ["forward", "predict"])
def test_path_expectation_and_input(method):
    model = chain(nn.Tanh(), branches(nn.Identity(), mlp()))
    error = raised(getattr(model, method), randn(5, 7))
    want = "Sequential[2] > ConcatTable[2] > Sequential[1] > Linear: expected 3 input features, got 7 (input 5x7)"
    assert isinstance(error, nn.ShapeError)
    assert str(error) == str(pickle.loads(pickle.dumps(error))) == want
    assert len(getattr(model, method)(randn(5, 3))) == 2


def test_backward():
    model, x = mlp(), randn(5, 3)
    model.forward(x)
    want = "Sequential[3] > Linear: expected a gradOutput of 5x2, got 5x3"
    assert str(raised(model.backward, x, x)).startswith(want)
    assert "call forward first" in str(raised(nn.Dropout().backward, x, x))


def test_an_index_out_of_range_is_located_even_by_a_plan():
    model = chain(nn.LookupTable(4, 2))
    model.predict(np.array([1, 4]))
    assert str(raised(model.predict, np.array([0, 4]))).startswith("Sequential[1] > LookupTable: index 0 is outside")


def test_a_wrong_type_comes_with_its_mend():
    error = raised(mlp().forward, randn(3).astype("f4"))
    assert isinstance(error, TypeError)
    assert "cast the input to float64, or the model with model.type('torch.FloatTensor')" in str(error)


@pytest.mark.parametrize("method", ["forward", "predict"])
@pytest.mark.parametrize("input", [None, "text", [1.0, 2.0, 3.0], np.zeros((0, 3)), np.array(["a"]), {1}, object()])
def test_input_that_is_no_tensor(method, input):
    assert raised(getattr(mlp(), method), input).message


def test_a_users_assertion_gains_the_path():
    error = raised(chain(nn.Tanh(), Scale(1)).forward, randn(3))
    assert str(error).startswith("Sequential[2] > Scale: AssertionError: expects a matrix")


@pytest.mark.parametrize("kind", [ValueError, TypeError, IndexError, RuntimeError])
def test_a_users_error_keeps_its_cause_and_can_be_caught_as_before(kind):
    class Failing(nn.Module):
        def updateOutput(self, input):
            raise kind("no")

    error = raised(chain(Failing()).forward, randn(3))
    assert error.path == ["Sequential[1]", "Failing"]
    assert type(error.__cause__) is kind
    assert isinstance(error, kind) or kind is RuntimeError


def test_a_model_that_contains_itself():
    model = nn.Sequential()
    assert "contain themselves" in str(raised(model.add(model).forward, randn(3)))


def test_a_zero_where_lua_counts_from_one():
    for call, argument in (mlp().get, 0), (nn.Max(0).forward, randn(3)), (nn.SelectTable(0).forward, [randn(3)]):
        assert "counts from 1" in str(raised(call, argument))
