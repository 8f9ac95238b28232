"""Sizes that are equal in the example by chance: an export keeps them apart, or refuses what it would get wrong."""

import numpy as np
import pytest

import nn
from nn.export.checks import MismatchError, checked, second_example
from nn.export.onnx.writer import load_onnx
from nn.export.program import Program
from nn.export.pytorch.source import load_pytorch
from tests.cases.recorded import assert_close
from tests.support.models import branches, chain, randn


def single(*shape):
    return randn(*shape).astype("float32")


@pytest.fixture(params=["onnx", "pytorch"])
def export(request, tmp_path):
    """Converts a model for an example, and gives the result as a function of arrays."""
    suffix, load, package = {"onnx": ("onnx", load_onnx, "onnxruntime"), "pytorch": ("py", load_pytorch, "torch")}[
        request.param
    ]
    pytest.importorskip(package)

    def converted(model, example):
        nn.export.convert(model.float(), tmp_path / f"model.{suffix}", example)
        run = load(tmp_path / f"model.{suffix}")
        return lambda *arrays: run(list(arrays))[0]

    return converted


def plus_transposed():
    return chain(branches(nn.Identity(), nn.Transpose([1, 2])), nn.CAddTable())


@pytest.mark.parametrize("shape", [(2, 3), (1, 4), (4, 1)])
def test_a_square_example_leaves_height_and_width_apart(export, shape):
    x = single(*shape)
    assert_close(export(plus_transposed(), single(3, 3))(x), x + x.T.reshape(shape), 1e-6)


def test_a_batch_as_large_as_the_features_stays_free(export):
    model = chain(nn.Linear(3, 3), plus_transposed())
    x = single(5, 3)
    run = export(model, single(3, 3))
    y = x @ model.get(1).weight.array.T + model.get(1).bias.array
    assert_close(run(x), y + y.T.reshape(5, 3), 1e-5)


@pytest.mark.parametrize("shapes", [[(1, 3), (3, 1)], [(2, 3), (1, 3)]])
def test_two_inputs_of_one_size_are_not_broadcast(export, shapes):
    run, x = export(nn.CAddTable(), [single(2, 3), single(2, 3)]), single(4, 5)
    assert_close(run(x, x), 2 * x, 1e-6)
    with pytest.raises(Exception, match=r"sizes are tied: requires \w+\.shape\[\d\] == "):
        run(*[single(*shape) for shape in shapes])


def test_a_size_that_a_parameter_fixes_is_not_broadcast(export):
    with pytest.raises(Exception, match=r"requires x.shape\[1\] == 3|invalid dimensions"):
        export(nn.CMul(1, 3), single(2, 3))(single(3, 1))  # Torch7 pairs the three elements with the weights


def test_a_computed_size_is_not_broadcast(export):
    cropped = nn.ParallelTable().add(nn.Narrow(1, 2, -1)).add(nn.Narrow(1, 3, -1))
    run, a, b = export(chain(cropped, nn.CAddTable()), [single(3), single(4)]), single(5), single(6)
    assert_close(run(a, b), a[1:] + b[2:], 1e-6)
    with pytest.raises(Exception, match="sizes are tied"):
        run(single(2), b)


def test_a_batch_of_one_is_taken_where_dropping_it_changes_no_number(export):
    model, x = chain(nn.View(6), nn.Linear(6, 2), nn.SoftMax()), single(1, 2, 3)
    assert_close(export(model, single(4, 2, 3))(x)[0], np.array(model.forward(x)), 1e-5)


@pytest.mark.parametrize("after", [nn.SoftMax, lambda: nn.Sum(1)])
def test_a_size_of_one_is_refused_where_dropping_it_changes_the_numbers(export, after):
    run = export(chain(nn.Squeeze(), after()), single(2, 3, 4))
    with pytest.raises(Exception, match=r"requires \w+\.shape\[0\] != 1"):
        run(single(1, 3, 4))


def test_the_second_example_has_no_two_sizes_alike():
    shape = second_example(Program(nn.SpatialConvolution(3, 2, 1, 1), randn(2, 3, 2, 2))).shape
    assert len(set(shape)) == 4


def test_the_check_finds_a_tie_that_is_neither_kept_apart_nor_refused(monkeypatch):
    monkeypatch.setattr("nn.ops.shape.is_rearranged", lambda a, b: False)
    model = plus_transposed()

    def right_for_squares(input):
        x = np.asarray(input)
        return [x + (x.T if x.shape[0] == x.shape[1] else x)]

    with pytest.raises(MismatchError, match="3x4"):
        checked(Program(model, randn(3, 3)), model, right_for_squares, None)
