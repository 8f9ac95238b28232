"""Each kernel against its plain op in double precision: on seeded random shapes, with bounds checks, and known to run.

The usual run takes one seed of each on this processor. The slow one takes more, and the tiles of other processors.
"""

import numpy as np
import pytest

import nn
from nn import ops
from nn.engine import Explanation, Plan
from nn.ops import Window
from nn.ops.recurrent import scan, scan_peephole
from nn.trace import Placeholder, Recorder, recording
from nn.trace.graph import flattened
from tests.cases.recorded import assert_close

pytestmark = pytest.mark.usefixtures("kernels")

CASES = {}


def case(*kernels):
    """Declares a function of a `Draw` that returns a function of arrays, and those arrays."""
    return lambda make: CASES.setdefault(make.__name__, (make, set(kernels)))


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def size(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, count, low, high):
        return tuple(self.size(low, high) for _ in range(count))

    def one_of(self, *options):
        return options[self.size(0, len(options) - 1)]

    def noise(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def maps(self, rank=None, low=7, high=13):
        return self.noise(self.size(1, 3), self.size(1, 40), *self.sizes(rank or self.size(1, 3), low, high))

    def window(self, rank, dilation=1, rounding="floor"):
        kernel = self.sizes(rank, 1, 4)
        padding = tuple(self.size(0, size // 2) for size in kernel)
        return Window(kernel, self.sizes(rank, 1, 3), padding, self.sizes(rank, 1, dilation), rounding)


def like(x, *weights):
    """Weights in the type of `x`."""
    return [weight.astype(x.dtype) for weight in weights]


def run(function, arrays):
    """The results on the kernels, and the steps of the program."""
    recorder = Recorder()
    recorder.graph.inputs = [Placeholder(x.shape, x.dtype, "cpu") for x in arrays]
    with recording(recorder):
        recorder.graph.outputs = list(flattened(function(*recorder.graph.inputs)))
    plan, explanation = Plan(recorder.graph, {}), Explanation()
    with np.errstate(all="ignore"):
        results = plan.run(arrays, explanation)
    assert explanation.path == "kernels", explanation
    assert all(on_kernels for _, on_kernels in explanation.ops), explanation.ops
    return results, next(iter(plan._compiled.values())).program.steps


def check(function, arrays, kernels):
    results, steps = run(function, arrays)
    names = {step.call.function.__name__.lstrip("_") for step in steps}
    assert kernels <= {"from_points" if name == "all_stages" else name for name in names}
    expected = function(*[x.astype(float) if x.dtype.kind == "f" else x for x in arrays])
    for got, want in zip(results, flattened(expected), strict=True):
        assert_close(got, want.astype("f") if want.dtype.kind == "f" else want, 1e-5)
    return steps


# Products


@case()
def convolution(draw):
    groups, rank = draw.one_of(1, 1, 2, 3), draw.size(1, 3)
    x, window = draw.noise(draw.size(1, 3), groups * draw.size(1, 20), *draw.sizes(rank, 7, 14)), draw.window(rank, 2)
    weight = draw.noise(groups * draw.size(2, 40), x.shape[1] // groups, *window.kernel)
    bias = draw.noise(len(weight))
    return lambda x: ops.relu(ops.conv(x, *like(x, weight, bias), window, groups)), [x]


@case()
def full_convolution(draw):
    groups, rank = draw.one_of(1, 1, 2), draw.size(1, 3)
    x, window = draw.noise(draw.size(1, 3), groups * draw.size(1, 20), *draw.sizes(rank, 2, 7)), draw.window(rank, 2)
    weight = draw.noise(x.shape[1], draw.one_of(3, draw.size(1, 40)), *window.kernel)
    extra = tuple(draw.size(0, stride - 1) for stride in window.stride)
    return lambda x: ops.conv_transpose(x, *like(x, weight), None, window, extra, groups), [x]


@case("from_points")
def wide_convolution_with_residual(draw):
    side, planes, gap = draw.one_of(3, 3, 5), draw.size(33, 70), draw.one_of(1, 1, 2)
    x, weight = draw.noise(draw.size(1, 2), planes, *draw.sizes(2, 30, 45)), draw.noise(planes, planes, side, side)
    window = Window((side, side), (1, 1), (side // 2 * gap,) * 2, (gap, gap))
    return lambda x: ops.leaky_relu(ops.conv(x, *like(x, weight), None, window) + x, 0.1), [x]


@case("from_points")
def wide_strided_convolutions(draw):
    x, window = draw.noise(2, draw.size(60, 80), *draw.sizes(2, 20, 30)), Window((4, 4), (2, 2), (1, 1))
    weight = draw.noise(x.shape[1], draw.size(60, 80), 4, 4)

    def there_and_back(x):
        return ops.conv(ops.conv_transpose(x, *like(x, weight), None, window, (0, 0)), *like(x, weight), None, window)

    return there_and_back, [x]


@case("from_points")
def wide_convolution_of_frames_or_volumes(draw):
    sizes, kernel = draw.one_of(((draw.size(200, 300),), (draw.size(3, 8),)), ((3, *draw.sizes(2, 16, 24)), (3, 3, 3)))
    x, window = draw.noise(2, draw.size(50, 70), *sizes), Window(kernel, (1,) * len(kernel), (1,) * len(kernel))
    weight = draw.noise(draw.size(50, 70), x.shape[1], *kernel)
    return lambda x: ops.conv(x, *like(x, weight), None, window), [x]


@case("direct")
def convolution_to_few_planes(draw):
    x, side = draw.noise(1, draw.size(1, 6), *draw.sizes(2, 30, 50)), draw.one_of(5, 7, 9)
    weight, window = draw.noise(draw.size(1, 3), x.shape[1], side, side), Window((side, side), (1, 1), (2, 2))
    return lambda x: ops.conv(x, *like(x, weight), None, window), [x]


@case("direct")
def norm_ahead_of_a_pointwise_convolution(draw):
    x = draw.maps(2)
    mean, bias, weight = draw.noise(x.shape[1]), draw.noise(x.shape[1]), draw.noise(draw.size(1, 90), x.shape[1], 1, 1)

    def unit(x):
        normalised = ops.batch_norm(x, *like(x, mean, abs(bias), mean, bias), 0.1)
        return ops.conv(ops.relu(normalised), *like(x, weight), None, Window((1, 1), (stride,) * 2, (0, 0)))

    stride = draw.size(1, 2)
    return unit, [x]


@case("direct")
def linear(draw):
    x = draw.noise(*draw.sizes(draw.size(0, 2), 1, 20), draw.size(1, 900))
    weight, bias = draw.noise(outputs := draw.size(1, 300), x.shape[-1]), draw.noise(outputs)
    return lambda x: ops.linear(x, *like(x, weight, bias)), [x]


@case("direct", "pack")
def product_of_two_inputs(draw):
    rows, depth, columns = draw.sizes(3, 1, 150)
    return ops.matmul, [draw.noise(rows, depth), draw.noise(depth, columns)]


@case("direct")
def batch_of_products(draw):
    count, (rows, depth, columns) = draw.size(1, 7), draw.sizes(3, 1, 70)
    a, b = draw.noise(count, rows, depth), draw.noise(count, depth, columns)

    def function(x, y):
        return x @ y, ops.matmul(*like(x, a), y), ops.matmul(x, *like(x, b)), x @ x.transpose(0, 2, 1)

    return function, [a, b]


def _recurrence(draw, cell, gates):
    steps, samples, inputs, hidden = draw.size(1, 6), draw.one_of(1, draw.size(2, 60)), *draw.sizes(2, 1, 90)
    shapes = (gates * hidden, inputs), (gates * hidden, hidden), (gates * hidden,), (gates * hidden,)
    weights = [draw.noise(*shape) / 8 for shape in shapes]
    state = [draw.noise(samples, hidden) for _ in range(1 + (gates == 4))]

    def function(x, *state):
        if cell == "peephole":
            return scan_peephole(x, state, *like(x, *weights[:3], weights[3][: 3 * hidden]))
        return scan(cell, x, state, *like(x, *weights))

    return function, [draw.noise(steps, samples, inputs), *state]


for _cell, _gates in {"tanh": 1, "relu": 1, "lstm": 4, "peephole": 4, "gru": 3, "gru_reset_first": 3}.items():
    CASES[f"{_cell}_cell"] = lambda draw, cell=_cell, gates=_gates: _recurrence(draw, cell, gates), {"step"}


# Windows


@case("windows")
def max_pooling_with_ties(draw):
    x = draw.maps().round()
    window = draw.window(x.ndim - 2, rounding=draw.one_of("floor", "ceil_inside"))
    return lambda x: ops.max_pool(x, window), [x]


@case("windows")
def average_pooling(draw):
    x, divisor = draw.maps(), draw.one_of("inside", "padded", "none")
    window = draw.window(x.ndim - 2, rounding=draw.one_of("floor", "ceil_inside"))
    return lambda x: (ops.avg_pool(x, window, divisor), ops.adaptive_avg_pool(x, (3,) * window.rank)), [x]


@case("unpool")
def unpooling(draw):
    x = draw.maps()
    window = draw.window(x.ndim - 2)
    return lambda x: ops.max_unpool(*ops.max_pool(x, window), x.shape[2:]), [x]


@case("windows")
def depthwise_convolution(draw):
    x = draw.noise(2, draw.size(2, 50), *draw.sizes(2, 8, 14))
    weight = draw.noise(x.shape[1], 1, *(window := draw.window(2)).kernel)
    return lambda x: ops.conv(x, *like(x, weight), None, window, x.shape[1]), [x]


@case("windows")
def linear_resizing(draw):
    x = draw.maps()
    size = draw.sizes(x.ndim - 2, 1, 20)
    return lambda x: ops.resize_linear(x, size), [x]


# Reductions and normalisation


@case()
def reductions(draw):
    x = draw.noise(*draw.sizes(draw.size(2, 4), 2, 20))
    axes, keepdims = draw.rng.permutation(x.ndim)[: draw.size(1, x.ndim - 1)].tolist(), draw.one_of(False, True)
    return lambda x: [reduce(x, axes, keepdims) for reduce in (ops.reduce_mean, ops.reduce_max, ops.reduce_min)], [x]


@case("reduce")
def vector_norm(draw):
    return lambda x: x / ops.vector_norm(x, 1, 2, 1e-10), [draw.noise(*draw.sizes(2, 2, 300))]


@case("softmax")
def softmax(draw):
    x = 20 * draw.maps()
    axis = draw.size(0, x.ndim - 1)
    return lambda x: (ops.softmax(x, axis), ops.log_softmax(x, axis)), [x]


@case("neighbours")
def local_response_norm(draw):
    size = draw.size(1, 7)
    return lambda x: ops.local_response_norm(x, size, 0.5, 0.75, 2.0), [draw.maps(2)]


@case("moments")
def instance_norm_and_batch_statistics(draw):
    x = 3 + draw.maps(2, 5, 70)
    weight, bias = draw.noise(x.shape[1]), draw.noise(x.shape[1])
    return lambda x: (ops.instance_norm(x, *like(x, weight, bias), 1e-5), ops.channel_moments(x)), [x]


# Copies and elementwise ops


@case("look_up")
def embedding(draw):
    table = draw.noise(*draw.sizes(2, 1, 70))
    return ops.embedding, [table, draw.rng.integers(len(table), size=draw.sizes(draw.size(1, 2), 1, 30))]


@case("look_up")
def embedding_moved_and_multiplied(draw):
    table, indices = draw.noise(*draw.sizes(2, 2, 20)), draw.rng.integers(2, size=draw.sizes(2, 5, 9))
    weight, bias = draw.noise(outputs := draw.size(1, 40), table.shape[1]), draw.noise(outputs)

    def function(indices, x):
        def rows():
            return ops.embedding(*like(x, table), indices)

        by_time = rows().transpose(1, 0, 2).reshape(-1, table.shape[1])
        return ops.linear(by_time, *like(x, weight, bias)), rows().transpose(2, 0, 1), rows().reshape(-1), x + x

    return function, [indices, draw.noise(3)]


@case("elementwise")
def padding_and_joining(draw):
    x, mode = draw.maps(), draw.one_of("constant", "reflect", "edge", "wrap")
    widths, axis = [draw.sizes(2, 0, min(size - 1, 3)) for size in x.shape], draw.size(0, x.ndim - 1)

    def function(x):
        y = ops.relu(x)
        return ops.pad(ops.concat([y, ops.flip(x, axis), y], axis), widths, mode, 1.5), y

    return function, [x]


@case("elementwise")
def upsampling_and_shuffling(draw):
    x, scale = draw.noise(2, 4 * draw.size(1, 9), *draw.sizes(2, 2, 9)), draw.size(2, 3)
    return lambda x: ops.narrow(ops.pixel_shuffle(ops.upsample_nearest(x, scale), 2), 2, 1, 3), [x]


@case("transpose")
def transposing(draw):
    x = draw.noise(*draw.sizes(draw.size(0, 2), 1, 4), draw.one_of(draw.size(5, 40), 600), draw.size(2, 100))
    return lambda x: ops.swap_axes(x, -1, -2), [x]


@case("elementwise")
def elementwise_chain(draw):
    a = draw.noise(*draw.sizes(draw.size(1, 5), 1, 9))
    b = draw.noise(*[draw.one_of(1, size) for size in a.shape[draw.size(0, a.ndim - 1) :]])

    def function(a, b):
        mixed = ops.where((a > b) & ~(a > 1), ops.elu(a, 0.5), ops.softplus(a * b, 2.0, 20.0))
        return ops.maximum(mixed, ops.hard_tanh(b, -0.5, 0.5, False)) - ops.cast(a >= 0.5, a.dtype), a > b

    return function, [a, b]


SEEDS = [0, *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4)]]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", CASES)
def test_kernel(name, seed):
    nn.torch.setnumthreads(3 - seed % 3)
    make, kernels = CASES[name]
    check(*make(Draw(seed)), kernels)


@pytest.mark.slow
@pytest.mark.parametrize("processor", ["avx2", "generic"])
@pytest.mark.parametrize("name", CASES)
def test_kernel_with_fewer_features(name, processor, monkeypatch):
    from nn.engine.codegen.target import current_target

    if processor == "avx2":
        if current_target().lanes <= 8:
            pytest.skip("this processor has nothing beyond AVX2")
        monkeypatch.setenv("NUMBA_CPU_FEATURES", "+avx2,+fma")
    monkeypatch.setenv("NUMBA_CPU_NAME", "haswell" if processor == "avx2" else "generic")
    make, kernels = CASES[name]
    check(*make(Draw(7)), kernels)


SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 1e-39, 1, -1, 0.625, 88.7, 88.8, -87.4, -103.9, -104.1, 3e38]


def test_functions_round_within_a_few_units_and_treat_special_values_as_numpy_does():
    functions = [ops.exp, ops.log, ops.tanh, ops.sigmoid, ops.sqrt, ops.sign, ops.absolute, ops.relu]
    functions += [lambda x: ops.relu(x, False), lambda x: ops.clip(x, -1, 2), lambda x: ops.minimum(x, 0.5)]
    functions += [lambda x: ops.maximum(0.5, x)]
    magnitudes = np.geomspace(1e-30, 1e30, 4001)
    x = np.concatenate([SPECIAL, magnitudes, -magnitudes, np.linspace(-80, 80, 8001)]).astype("f")
    results, _ = run(lambda x: [function(x) for function in functions], [x])
    for got, function in zip(results, functions):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(got, function(x.astype(float)).astype("f"), 4e-7, 1e-38)


def test_joining_and_padding_copy_nothing_that_a_kernel_could_write_in_place():
    weight, window = Draw(0).noise(16, 16, 1, 1), Window((1, 1), (1, 1), (0, 0))

    def function(x):
        parts = [ops.conv(x, *like(x, factor * weight), None, window) for factor in (1, 2)]
        return ops.max_pool(ops.pad(ops.concat(parts, 1), [(0, 0), (0, 0), (1, 0), (0, 0)]), window)[0]

    steps = check(function, [Draw(1).noise(1, 16, 8, 8)], set())
    names = [step.call.function.__name__ for step in steps]
    assert names == ["_transpose", "_direct", "_direct", "_elementwise", "_windows", "_transpose"]


@pytest.mark.parametrize(("words", "products"), [(9, 0), (90, 1)])
def test_a_short_table_is_multiplied_ahead_of_its_look_ups(words, products):
    table, *weights = (Draw(0).noise(*shape) for shape in [(words, 8), (5, 8), (5, 5), (5,), (5,)])

    def function(indices, h):
        return scan("tanh", ops.embedding(*like(h, table), indices).transpose(1, 0, 2), [h], *like(h, *weights))

    steps = check(function, [np.arange(30).reshape(6, 5) % words, Draw(2).noise(6, 5)], {"look_up"})
    assert [step.call.function.__name__ for step in steps].count("_direct") == products


def test_the_bounds_checks_catch_a_kernel_that_strays():
    from nn.engine.codegen.target import current_target
    from nn.engine.kernels.elementwise import copy
    from nn.engine.program import Program
    from nn.engine.views import View

    too_long = View.dense((40,)).restrided((41,), (1,))
    with pytest.raises(IndexError, match="out of bounds"):
        Program([copy(0.0, too_long)], [], current_target()).run([])


@pytest.mark.parametrize("outputs", [3, 5, 9, 12])
def test_a_small_full_convolution_packs_neighbouring_outputs_within_its_panel(outputs):
    draw, window = Draw(0), Window((4,), (4,), (0,))
    weight = draw.noise(2, outputs, 4)
    check(lambda x: ops.conv_transpose(x, *like(x, weight), None, window, (0,)), [draw.noise(1, 2, 6)], {"direct"})
