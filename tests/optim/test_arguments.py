"""What the optimisers take, and what they refuse."""

import numpy as np
import pytest

import nn
from nn import optim


def bowl(x):
    return x.dot(x) / 2, x.clone()


def test_arrays_change_in_place():
    x = np.array([1.0, -2.0])
    _, losses = optim.sgd(lambda x: (2.5, np.array([1, -2])), x, {"learningRate": 0.25})
    assert (x.tolist(), losses) == ([0.75, -1.5], [2.5])


def test_an_empty_table_from_a_file_serves_as_the_config():
    state = {}
    assert optim.sgd(bowl, np.ones(1), [], state)[0].totable() == [0.999]
    assert state == {"evalCounter": 1}


@pytest.mark.parametrize("method", [optim.lbfgs, optim.cg])
def test_a_start_at_the_minimum_stays(method):
    assert method(bowl, np.zeros(2))[0].totable() == [0, 0]


def test_a_line_search_from_a_file_is_never_ignored():
    def run(search):
        return optim.lbfgs(bowl, np.array([30.0, 40.0]), {"maxIter": 1, "lineSearch": search})[0].totable()

    assert run(nn.t7.Function(b"\x1bLJ@/torch/optim/lswolfe.lua", [])) == run(optim.lswolfe) != run(None)
    with pytest.raises(nn.UnsupportedError, match="lineSearch is a Lua function"):
        run(nn.t7.Function(b"\x1bLJ@train.lua", []))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: optim.adam(bowl, x, {"m": np.zeros(3)}), "state's m has 3 elements, but there are 2 parameters"),
        (lambda x: optim.sgd(bowl, x, {"learningRates": np.ones(3)}), "learningRates has 3"),
        (lambda x: optim.sgd(bowl, x, {"learningRate": "0.1"}), "learningRate must be a number"),
        (lambda x: optim.sgd(bowl, x, {"momentum": 0.9, "nesterov": True}), "dampening of 0"),
        (lambda x: optim.nag(bowl, x, {"momentum": 0}), "positive momentum"),
        (lambda x: optim.sgd(bowl, x, {}, []), "pass {}"),
        (lambda x: optim.sgd(lambda x: 1.0, x), "the loss and its gradient"),
        (lambda x: optim.sgd(lambda x: (1.0, np.ones(3)), x), "the gradient has 3"),
        (lambda x: optim.sgd(bowl, x.astype(int)), "floats or doubles"),
        (lambda x: optim.ConfusionMatrix(2).add(0, 1), "from 1 to 2, got 0"),
        (lambda x: optim.ConfusionMatrix(2).batchAdd(x, x * 3), "from 1 to 2, got 3"),
        (lambda x: optim.ConfusionMatrix(2).batchAdd(x, x[:1]), "2 predictions for 1 targets"),
    ],
)
def test_refusals(call, message):
    x = np.ones(2)
    with pytest.raises(nn.Error, match=message):
        call(x)
    assert x.tolist() == [1, 1]
