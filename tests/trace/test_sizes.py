"""Symbolic sizes: arithmetic is recorded, and a decision pins."""

import operator

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import nn
from nn import ops
from nn.core.recording import record
from nn.trace import Assumptions, Dimension, Size
from nn.trace.size import size_of
from tests.support.models import chain, randn

OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
EXPRESSIONS = st.recursive(
    st.sampled_from("ab") | st.integers(-4, 6),
    lambda parts: st.tuples(st.sampled_from(OPERATORS), parts, parts),
    max_leaves=6,
)
SIZES = st.tuples(st.integers(1, 20), st.integers(1, 20))


def computed(expression, sizes):
    if isinstance(expression, tuple):
        return expression[0](*[computed(part, sizes) for part in expression[1:]])
    return sizes["ab".index(expression)] if isinstance(expression, str) else expression


def evaluated(terms, sizes):
    def atom_value(atom):
        if isinstance(atom, Dimension):
            return sizes[atom.axis]
        return evaluated(atom.dividend, sizes) // evaluated(atom.divisor, sizes)

    return sum(factor * np.prod([1, *map(atom_value, atoms)], dtype=object) for atoms, factor in terms)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(EXPRESSIONS, SIZES, SIZES)
def test_arithmetic_holds_at_other_sizes(expression, example, other):
    try:
        wanted = computed(expression, example), computed(expression, other)
    except ZeroDivisionError:
        assume(False)
    assumptions = Assumptions()
    symbols = [size_of({(Dimension(0, axis, size, assumptions),): 1}) for axis, size in enumerate(example)]
    result = computed(expression, symbols)
    assert (ops.example(result), evaluated(result.terms, other) if isinstance(result, Size) else result) == wanted
    assert not assumptions.pinned


def shapes(placeholders):
    return [[size if isinstance(size, int) else str(size) for size in x.shape] for x in placeholders]


@pytest.mark.parametrize("number", [int, np.int64])
def test_batch_height_and_width_stay_free_and_planes_are_fixed(number):
    model = chain(nn.SpatialConvolution(3, 4, *map(number, (3, 3, 1, 2))), nn.View(-1).setNumInputDims(2))
    recording = record(model, randn(2, 3, 9, 8), dynamic=True)
    assert shapes(recording.graph.inputs) == [["input0.shape[0]", 3, "input0.shape[2]", "input0.shape[3]"]]
    assert [evaluated(size.terms, (5, 3, 20, 12)) for size in recording.output.shape] == [5 * 4, 9 * 10]
    assert not recording.pinned


def test_sizes_that_must_agree_become_one_symbol():
    recording = record(nn.CAddTable(), [randn(2, 3), randn(2, 3)], dynamic=True)
    assert shapes(recording.graph.inputs) == [["input0.shape[0]", "input0.shape[1]"]] * 2


@pytest.mark.parametrize("decide", [lambda n: n > 2, lambda n: n == 3, lambda n: len(range(n)), lambda n: n / 2])
def test_a_decision_pins_its_dimension_alone(decide):
    class Deciding(nn.Layer):
        def compute(self, x):
            return x * float(decide(x.shape[1]))

    recording = record(Deciding(), randn(2, 3), dynamic=True)
    assert (shapes(recording.graph.inputs), recording.pinned) == ([["input0.shape[0]", 3]], {(0, 1)})


def test_an_inequality_is_noted_and_pins_nothing():
    recording = record(nn.View(3), randn(2, 3), dynamic=True)  # a batch of one would be dropped
    assert not recording.pinned
    assert [evaluated(terms, (1, 3)) for terms in recording.assumptions.nonzero] == [0]
