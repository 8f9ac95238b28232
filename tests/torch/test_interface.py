"""What a user meets before any maths: help(), an editor's types, and the answers to PyTorch's habits."""

import inspect
import re

import pytest

import nn
from nn import torch


@pytest.fixture
def x():
    return torch.range(1, 6).view(2, 3)


def test_arguments_may_be_named(x):
    assert x.topk(k=2, largest=True)[0].totable() == [[3, 2], [6, 5]]
    assert torch.add(x, value=2, y=x).totable() == [[3, 6, 9], [12, 15, 18]]
    assert x.norm(p=1) == 21
    assert torch.ones(sizes=(1, 2)).totable() == [[1, 1]]


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: x.sum(dim=1), "PyTorch's dim=1, write 2 as the dim of torch.sum("),
        (lambda x: torch.cat([x, x], dim=0), "write 1 as the dim"),
        (lambda x: x.max(axis=-1), "write x.dim() as the dim"),
        (lambda x: x.mean(1, keepdim=True), "squeeze(dim)"),
        (lambda x: x.clamp(min=0), "cmax(low)"),
        (lambda x: torch.zeros(2, dtype="float32"), "float()"),
        (lambda x: x.mul(x), "cmul takes a tensor"),
        (lambda x: x.sub(x), "csub subtracts"),
        (lambda x: x.sort(reverse=True), "got (DoubleTensor, reverse=)"),
        (lambda x: x.sort(descending=1), "[descending]"),
    ],
)
def test_a_call_in_pytorchs_form_says_what_to_write(x, call, text):
    with pytest.raises(nn.ArgumentError, match=re.escape(text)):
        call(x)


def test_a_name_of_pytorchs_says_what_to_write(x):
    with pytest.raises(AttributeError, match=r"x\.totable\(\)"):
        x.tolist()
    with pytest.raises(AttributeError, match="manualSeed"):
        torch.manual_seed(1)
    assert not hasattr(x, "detach")


@pytest.mark.parametrize("value", [torch.Tensor(), torch.Storage()], ids=["tensor", "storage"])
def test_every_method_has_help_that_names_its_arguments(value):
    methods = [getattr(value, name, None) for name in dir(value) if not name.startswith("_")]
    for method in filter(inspect.ismethod, methods):
        names = set(inspect.signature(method).parameters) - {"arguments", "named"}
        assert method.__doc__, method
        assert names <= set(re.findall(r"\w+", method.__doc__)), method


def test_help_shows_each_way_to_call_an_operation(x):
    assert "torch.add([result], x, value)\n    torch.add([result], x, [value], y)" in x.add.__doc__
