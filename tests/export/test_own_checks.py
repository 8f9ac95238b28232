"""`convert` refuses a file that does not give the original's numbers."""

import numpy as np
import pytest

import nn
from nn.export import MismatchError, convert
from tests.support.models import branches, chain, mlp, randn


@pytest.fixture
def onnx_path(tmp_path):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    return tmp_path / "out.onnx"


class Averaged(nn.Layer):
    """Its export divides by the example's batch size, whatever the input's."""

    def compute(self, x):
        return x / nn.ops.example(x.shape[0])


@pytest.mark.parametrize("place", range(3))
def test_a_fault_in_any_one_output(place, onnx_path):
    heads = [Averaged() if number == place else nn.Tanh() for number in range(3)]
    with pytest.raises(MismatchError, match="differs from the original"):
        convert(branches(*heads), onnx_path, randn(2, 3))
    assert not onnx_path.exists()


def test_a_model_that_gives_only_nan_proves_nothing(onnx_path):
    with pytest.raises(nn.ArgumentError, match="only NaN or infinity"):
        convert(nn.Log(), onnx_path, -np.ones((2, 3)))
    assert not onnx_path.exists()


def test_weights_that_read_back_with_other_values(tmp_path, monkeypatch):
    read = np.lib.format.read_array
    monkeypatch.setattr(np.lib.format, "read_array", lambda *arguments, **options: read(*arguments, **options) * 2)
    with pytest.raises(MismatchError, match="does not read back"):
        convert(mlp(), tmp_path / "out.npz")
    assert not list(tmp_path.iterdir())


def test_a_t7_file_is_run_as_it_reads_back(tmp_path):
    class Unregistered(nn.Tanh):
        """Saved under its base's name, so it loads as a plain Tanh."""

        def compute(self, x):
            return 2 * nn.ops.tanh(x)

        def to_record(self):
            return nn.Tanh().to_record()

    with pytest.raises(MismatchError, match="differs from the original"):
        convert(chain(nn.Linear(3, 2), Unregistered()), tmp_path / "out.t7", randn(2, 3))
    assert not list(tmp_path.iterdir())
