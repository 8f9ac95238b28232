"""nn.utils, against what Lua's utils.lua does."""

import numpy as np
import pytest

import nn
from nn import torch, utils
from tests.support.models import values


def table():
    return [torch.Tensor([1, 2]), {"a": torch.Tensor([[3]]), "b": [torch.Tensor([4])]}]


def test_recursive_type():
    given = [*table(), nn.Linear(1, 1), "text"]
    given.append(given[0].narrow(1, 2, 1))
    assert utils.recursiveType(given, "torch.FloatTensor") is given
    assert {given[0].type(), given[1]["b"][0].type(), given[2].weight.type()} == {"torch.FloatTensor"}
    given[4].fill(9)
    assert (values(given[0]), given[3]) == ([1, 9], "text")
    assert utils.recursiveType(np.ones(2), "torch.LongTensor").type() == "torch.LongTensor"


def test_recursive_copy_reuses_what_it_can_and_keeps_other_entries():
    source, first = table(), torch.FloatTensor(5)
    target = [first, None, torch.Tensor([7])]
    copied, same = utils.recursiveCopy(target, source, True)
    assert copied is target and same is source and copied[0] is first
    utils.recursiveFill(source, 0)
    assert values(copied) == [*values(table()), [7]]
    assert values(source) == [[0, 0], {"a": [[0]], "b": [[0]]}]
    assert values(utils.recursiveCopy(None, table())[0]) == values(table())


def test_a_tensor_where_a_table_belongs_becomes_its_first_entry():
    tensor = torch.Tensor()
    assert utils.recursiveCopy(tensor, table())[0][0] is tensor
    assert utils.recursiveCopy(tensor, {"a": torch.ones(1)})[0][1] is tensor


def test_recursive_resize_drops_other_entries():
    resized, _ = utils.recursiveResizeAs([torch.Tensor(9), {"c": torch.Tensor(1)}, torch.Tensor(1)], table())
    assert values(resized) == [[0, 0], {"a": [[0]], "b": [[0]]}]


def test_recursive_add():
    assert values(utils.recursiveAdd(table(), table())[0]) == [[2, 4], {"a": [[6]], "b": [[8]]}]
    assert values(utils.recursiveAdd(table(), -2, table())[0]) == [[-1, -2], {"a": [[-3]], "b": [[-4]]}]
    assert values(utils.recursiveAdd(table(), 0, table())[0]) == values(table())


@pytest.mark.parametrize(
    "call",
    [
        lambda: utils.recursiveCopy(None, [1]),
        lambda: utils.recursiveResizeAs(None, "text"),
        lambda: utils.recursiveFill([1], 0),
        lambda: utils.recursiveAdd([], table()),
    ],
)
def test_other_leaves_are_refused(call):
    with pytest.raises(nn.TypeMismatchError, match="nested tensors or tables"):
        call()


def test_add_singleton_dimension():
    x, view = torch.Tensor(3, 2).t(), torch.Tensor()
    assert [utils.addSingletonDimension(x, dim).shape for dim in (None, 2, 3)] == [(1, 2, 3), (2, 1, 3), (2, 3, 1)]
    assert utils.addSingletonDimension(view, x, 2) is view
    view[2][1][3] = 5
    assert x[2][3] == 5
    for dim in 0, 4:
        with pytest.raises(nn.RangeError):
            utils.addSingletonDimension(x, dim)


def test_contiguous_view_copies_only_if_it_must():
    x, output = torch.Tensor([[1, 2], [3, 4]]), torch.Tensor()
    view = utils.contiguousView(None, x, 4)
    assert utils.contiguousView(output, x.t(), -1) is output
    x.mul(2)
    assert values([view, output]) == [[2, 4, 6, 8], [1, 3, 2, 4]]


@pytest.mark.parametrize("names", [("a", "b", "c", "absent"), (["a", "b", "c", "absent"],)])
def test_clear(names):
    module, tensor = nn.Module(), torch.ones(2)
    module.a, module.b, module.c, module.d = tensor, table(), 1, 1
    assert utils.clear(module, *names) is module
    assert module.a is tensor
    assert (tensor.dim(), module.b, module.c, module.d) == (0, [], None, 1)
