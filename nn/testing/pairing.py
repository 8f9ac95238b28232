"""Pairs what Torch7 computed with what a port did by their values, so that no map of layers is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from math import inf
from typing import Any, NamedTuple

import numpy as np

from nn.core.nested import tensors
from nn.testing.compare import Difference, Tolerance, compare, host_array, magnitude, shape_of
from nn.testing.reference import Call
from nn.testing.replay import layer_row
from nn.testing.report import Row

_SAMPLE = 64
_ROUNDING = 1e-5


class Value(NamedTuple):
    """An array that a port computed, and the name of its layer or parameter."""

    name: str
    array: Any


def difference(got: Any, want: Any, tolerance: Tolerance) -> Difference:
    """Of two arrays with as many elements, whatever their shapes."""
    return compare(got.ravel(), want.ravel(), tolerance.floor, same_type=False)


def find_equal(values: Iterable[Value], want: Any, tolerance: Tolerance) -> Value | None:
    """The first of the values with the elements of `want`, in any shape."""
    sample = slice(None, None, want.size // _SAMPLE + 1)  # rules out most values at little cost
    wanted, limit = want.flat[sample].astype(float), tolerance.relative * max(magnitude(want), tolerance.floor)
    for value in values:
        is_near = value.array.size == want.size and not (abs(value.array.flat[sample] - wanted) > limit).any()
        if is_near and tolerance.allows(difference(value.array, want, tolerance)):
            return value
    return None


# Layers


def layer_rows(calls: Sequence[Call], values: list[Value], tolerance: Tolerance, *, output_matches: bool) -> list[Row]:
    """A row for each layer whose output is among the `values`, and one for where the port goes wrong, if it does."""
    rows: dict[Call, Row] = {}
    for call in calls:
        wanted = [host_array(tensor) for tensor in tensors(call.output)]
        found = list(filter(None, (find_equal(values, want, tolerance) for want in wanted)))
        if call.keys and wanted and len(found) == len(wanted):
            errors = [difference(value.array, want, tolerance) for value, want in zip(found, wanted)]
            rows[call] = layer_row(call)
            rows[call].name, rows[call].error = found[0].name or None, max(errors, key=_size)
    if not output_matches and (fault := _first_fault(calls, rows)):
        rows[fault] = _fault_row(fault, values, tolerance)
    return [rows[call] for call in calls if call in rows]


def _size(error: Difference) -> float:
    return inf if error.problem else error.relative or 0.0


def _first_fault(calls: Sequence[Call], matched: dict[Call, Row]) -> Call | None:
    """A layer without a counterpart is no fault if one that it feeds has one: the port may have fused the two."""
    chains = {call.keys for call in calls if call.typename == "nn.Sequential"}

    def feeds(call: Call, later: Call) -> bool:
        depth = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(call.keys, later.keys))))
        if depth == len(later.keys):
            return True
        return call.keys[:depth] in chains and later.keys[depth:] > call.keys[depth:]

    for place, call in enumerate(calls):
        is_missing = call.keys and call not in matched and tensors(call.output)
        if is_missing and not any(feeds(call, later) for later in calls[place:] if later in matched):
            return call
    return None


def _fault_row(call: Call, values: list[Value], tolerance: Tolerance) -> Row:
    """The layer against the port's closest value."""
    row, wanted = layer_row(call), map(host_array, tensors(call.output))
    want = next(want for want in wanted if not find_equal(values, want, tolerance))
    errors = [(difference(array, want, tolerance), name) for name, array in values if array.size == want.size]
    absent = Difference(problem="the port computes no value of this size"), None
    row.error, row.name = min(errors, key=lambda pair: _size(pair[0]), default=absent)
    return row


# Gradients


def parameter_rows(wanted: Sequence[Any], values: list[Value], tolerance: Tolerance) -> list[Row]:
    """A row for each of Torch7's gradients of parameters, which a port may have transposed, reordered or joined."""
    rows = [Row("gradient", "", f"parameter {number}", shape_of(x)) for number, x in enumerate(wanted, 1)]
    gradients = [host_array(tensor) for tensor in wanted]
    ordered = [Value(name, np.sort(array, axis=None)) for name, array in values]
    missing, repeated = [], []
    names: set[str | None] = set()
    for row, want in zip(rows, gradients):
        # Gradients may be equal, as those of the two biases before a residual sum are.
        if found := find_equal(sorted(values, key=lambda value: value.name in names), want, tolerance):
            row.name, row.error = found.name, difference(found.array, want, tolerance)
            if found.name in names:
                repeated.append((row, want))
        elif found := find_equal(ordered, want := np.sort(want, axis=None), tolerance):
            row.name, row.error, row.note = found.name, difference(found.array, want, tolerance), "in another order"
        else:
            missing.append((row, want))
        names.add(row.name)
    # PyTorch's two biases of an LSTM have the same gradient, which counts once.
    distinct, left = [value for value in ordered if value.name in names], []
    for value in ordered:
        if value.name not in names and not find_equal(
            distinct, value.array, Tolerance(_ROUNDING, np.finfo(float).tiny)
        ):
            distinct.append(value)
            left.append(value)
    _compare_the_rest(missing, left, tolerance)
    # A repeat is a shared parameter, unless the port has one of that size which nothing else accounts for.
    spare = [value for value in left if value.name not in {row.name for row in rows}]
    for row, want in repeated if all(row.name for row, _ in missing) else ():
        if own := next((value for value in spare if value.array.size == want.size), None):
            row.name, row.error = own.name, difference(own.array, np.sort(want, axis=None), tolerance)
            spare = [value for value in spare if value is not own]
    return rows


def _compare_the_rest(missing: list[tuple[Row, Any]], left: list[Value], tolerance: Tolerance) -> None:
    """All together, which finds gradients that were joined or cut. Failing that, one by one where sizes tell."""
    wanted = list({want.tobytes(): want for _, want in missing}.values())  # a shared one is listed for each layer
    together = None
    if wanted and sum(want.size for want in wanted) == sum(value.array.size for value in left):
        got, want = (np.sort(np.concatenate(arrays)) for arrays in ([value.array for value in left], wanted))
        together = difference(got, want, tolerance)
    counts = Counter(want.size for want in wanted)
    for row, want in missing:
        errors = [(difference(array, want, tolerance), name) for name, array in left if array.size == want.size]
        if len(errors) >= counts[want.size] and not (together and tolerance.allows(together)):
            row.error, row.name = min(errors, key=lambda pair: _size(pair[0]))
        elif together:
            row.error, row.note = together, "compared together with the others that the port arranges differently"
        else:
            row.status, row.note = "unchecked", "no parameter of the port can be paired with it"
