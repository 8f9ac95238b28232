"""Views and the arena, against NumPy and against their definitions."""

from itertools import combinations

import numpy as np
import pytest

from nn.engine.arena import place_by_lifetime
from nn.engine.views import Buffer, View


@pytest.mark.parametrize("seed", range(5))
def test_buffers_that_live_at_once_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    lives = {Buffer(int(rng.integers(1, 5000))): sorted(rng.integers(0, 30, 2)) for _ in range(40)}
    size = place_by_lifetime([[buffer for buffer, ends in lives.items() if step in ends] for step in range(30)])
    assert all(buffer.start % 64 == 0 and buffer.end <= size for buffer in lives)
    for (a, (a_first, a_last)), (b, (b_first, b_last)) in combinations(lives.items(), 2):
        assert a_last < b_first or b_last < a_first or a.end <= b.start or b.end <= a.start


def test_a_chain_needs_two_buffers():
    chain = [Buffer(640) for _ in range(10)]
    assert place_by_lifetime([chain[step : step + 2] for step in range(9)]) == 2 * 640


@pytest.mark.parametrize("seed", range(40))
def test_a_view_reshapes_exactly_when_numpy_need_not_copy(seed):
    rng = np.random.default_rng(seed)
    array = np.arange(2 * 3 * 4 * 6).reshape(2, 3, 4, 6)
    order = rng.permutation(4).tolist() if seed % 2 else [0, 1, 2, 3]
    view, array = View.of(array).sliced(3, 4, 3, -2).transposed(order), array[..., 4::-2].transpose(order)
    factors = rng.permutation([2, 3, 2, 2, 3, 1]).tolist()
    shape = tuple(int(np.prod(part)) for part in np.split(factors, sorted(rng.integers(0, 7, 2))))
    reshaped = view.reshaped(shape)
    assert (reshaped is not None) == np.shares_memory(array.reshape(shape), array)
    np.testing.assert_array_equal((reshaped or view).array(None), array.reshape(shape) if reshaped else array)
