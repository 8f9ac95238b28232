"""A fault in a graph is named, with the way to it."""

import numpy as np
import pytest

import nn


def source():
    return nn.Identity()()


@pytest.mark.parametrize("run", ["forward", "predict"])
def test_path_names_the_node(run):
    x = source()
    inner = nn.gModule([x], [nn.Linear(4, 2)(nn.Tanh()(x)).annotate(name="head")])
    with pytest.raises(nn.ShapeError, match=r"Sequential\[1\] > gModule\[3\] 'head' > Linear: expected 4 .* got 3"):
        getattr(nn.Sequential().add(inner), run)(np.ones((2, 3)))


def test_wrong_number_of_inputs_or_gradients():
    a, b = source(), source()
    graph, x = nn.gModule([a, b], [b, a]), np.ones(2)
    for input in x, [x], [x, x, x]:
        with pytest.raises(nn.ShapeError, match="a table of 2 inputs"):
            graph.forward(input)
    graph.forward([x, x])
    with pytest.raises(nn.ShapeError, match="a table of 2 gradOutputs"):
        graph.backward([x, x], x)


def test_split_of_another_length():
    x = nn.SplitTable(1)()
    with pytest.raises(nn.ShapeError, match=r"split\(2\) cannot split \{4, 4, 4\}"):
        nn.gModule([x], list(x.split(2))).forward(np.ones((3, 4)))


def test_backward_before_forward():
    x = nn.Tanh()()
    with pytest.raises(nn.Error, match="call forward first"):
        nn.gModule([x], [x]).backward(np.ones(2), np.ones(2))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda a, b: nn.gModule([a, b], [a]),
            r"the input nn.Identity node declared on \[test_errors.py\]:\d+ does not connect",
        ),
        (lambda a, b: nn.gModule([a], [nn.CAddTable()([a, b])]), "nothing feeds nn.Identity"),
        (lambda a, b: nn.gModule([a], [a.split(2)[0]]), "part 2 of the split .* does not connect"),
        (lambda a, b: nn.gModule([node := nn.Tanh()(a)], [node]), "cannot be an input"),
        (lambda a, b: nn.gModule([a], [nn.Tanh()]), "must be a node.*call it"),
        (lambda a, b: nn.gModule(a, [a]), "as a list of nodes"),
        (lambda a, b: nn.CAddTable()(a, b), "go in one list"),
        (lambda a, b: nn.CAddTable()([a, a]), "twice among the inputs"),
        (lambda a, b: a.split(0), "positive number"),
    ],
)
def test_faulty_wiring(build, message):
    with pytest.raises(nn.Error, match=message):
        build(source(), source())


def test_faulty_wiring_can_be_mended():
    a, b = source(), source()
    total = nn.CAddTable()([a, b])
    with pytest.raises(nn.ArgumentError):
        nn.gModule([a], [total])
    assert nn.gModule([a, b], [total]).predict([np.ones(1), np.ones(1)]) == 2
