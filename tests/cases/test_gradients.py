"""Each gradient is the slope of the forward pass along a random direction, in double precision."""

import numpy as np
import pytest

import nn
from tests.cases.recorded import arrays, is_module, map_arrays, only

STEP = 1e-6
# Many cases sit on a kink or a tie on purpose. There is no slope there, so they are checked a little way off.
DISTANCES = (0, 1e-3, 1e-2)


def has_backward(case):
    """Whether Torch7 ran a module backward, at a point where input and output are finite."""
    values = arrays([case.ref["input"], case.ref["output"]])
    return is_module(case) and "gradOutput" in case.ref and all(np.isfinite(x).all() for x in values)


def has_grad_input(case):
    takes_floats = any(x.dtype.kind == "f" for x in arrays(case.ref["input"]))
    return has_backward(case) and takes_floats and any(grad.size for grad in arrays(case.ref.get("gradInput")))


@only(has_grad_input)
def test_numeric_gradient(case):
    rng = np.random.default_rng(0)
    saved, x, grad = widened(case)

    def direction():
        return map_arrays(lambda a: rng.normal(size=a.shape) * (a.dtype.kind == "f"), x)

    along, aside = direction(), direction()

    def forward(distance, step):
        model, moved = saved.clone(), map_arrays(np.copy, x)
        move(arrays(moved), arrays(aside), distance)
        move(arrays(moved), arrays(along), step)
        return model, moved, loss(model, moved, grad)

    assert_slope(forward, lambda model, given: dot(model.backward(given, map_arrays(np.copy, grad)), along))


@only(lambda case: has_backward(case) and case.ref.get("gradParameters"))
def test_numeric_parameter_gradient(case):
    rng = np.random.default_rng(0)
    saved, x, grad = widened(case)
    along, aside = ([rng.normal(size=weight.shape) for weight in saved.parameters()[0]] for _ in range(2))

    def forward(distance, step):
        model, given = saved.clone(), map_arrays(np.copy, x)
        move(model.parameters()[0], aside, distance)
        move(model.parameters()[0], along, step)
        return model, given, loss(model, given, grad)

    def slope(model, given):
        model.zeroGradParameters()
        model.backward(given, map_arrays(np.copy, grad))
        # A shared weight moves once for each holder, and a shared gradient counts once.
        before, after = (forward(0, step)[0].parameters()[0] for step in (0, 1))
        shifts = [np.asarray(new) - np.asarray(old) for new, old in zip(after, before)]
        gradients = model.parameters()[1]
        return sum({(g.storage(), g.storageOffset()): dot(g, shift) for g, shift in zip(gradients, shifts)}.values())

    assert_slope(forward, slope)


def assert_slope(forward, slope):
    """Compares `slope(model, input)` with the differences of `forward`, at the first point where those are smooth."""
    for distance in DISTANCES:
        model, given, middle = forward(distance, 0)
        left, right = ((forward(distance, step)[2] - middle) / step for step in (-STEP, STEP))
        if abs(left - right) < 1e-3 * (1 + abs(left)):
            assert slope(model, given) == pytest.approx((left + right) / 2, rel=1e-5, abs=1e-5)
            return
    pytest.fail("the forward pass has no slope at the recorded point or near it")


def widened(case):
    """The model, input and gradOutput in double."""
    values = [case.ref["input"], case.ref["gradOutput"]]
    return case.load().double(), *map_arrays(lambda x: x.astype(float if x.dtype.kind == "f" else x.dtype), values)


def move(tensors, direction, step):
    for tensor, along in zip(tensors, direction):
        array = np.asarray(tensor)
        array += (step * along).astype(array.dtype)


def loss(model, input, grad):
    nn.torch.manualSeed(0)
    return dot(model.forward(input), grad)


def dot(a, b):
    """The inner product of two tensors or tables, over the entries that both have."""
    if isinstance(b, (list, dict)):
        a, b = (t if isinstance(t, dict) else dict(enumerate(t or (), 1)) for t in (a, b))
        return sum(dot(a[key], b[key]) for key in b if a.get(key) is not None)
    return float(np.vdot(np.asarray(a, float), b)) if isinstance(b, np.ndarray) and np.size(a) else 0
