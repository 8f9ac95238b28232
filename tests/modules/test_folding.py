"""A reshape that cuts an image into several samples warns, and one that is meant to fold does not."""

import warnings

import numpy as np
import pytest

import nn
from tests.cli.running import t7


def classifier(flatten, planes=8):
    """A model for images of 3 x 8 x 8."""
    maps = nn.Sequential().add(nn.SpatialConvolution(3, planes, 3, 3, 2, 2, 1, 1)).add(nn.ReLU())
    return maps.add(flatten).add(nn.Linear(planes * 16, 10))


@pytest.mark.parametrize("method", ["forward", "predict", "explain"])
@pytest.mark.parametrize(
    ("flatten", "planes", "shape"),
    [
        (lambda: nn.View(128), 8, (3, 16, 16)),
        (lambda: nn.View(128), 8, (1, 3, 16, 16)),
        (lambda: nn.View(128).setNumInputDims(3), 8, (1, 3, 16, 16)),
        (lambda: nn.View(-1, 128), 8, (1, 3, 16, 16)),
        (lambda: nn.View(64), 4, (3, 16, 16)),  # by chance a sample is one plane
        (lambda: nn.Reshape(64), 4, (3, 16, 16)),
    ],
)
def test_too_large_an_image_warns(flatten, planes, shape, method):
    with pytest.warns(UserWarning, match=rf"Sequential\[3\] > \w+: folds one image of {planes}x8x8 into 4 samples"):
        getattr(classifier(flatten(), planes), method)(np.ones(shape))


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (lambda: classifier(nn.View(128)), (3, 8, 8)),
        (lambda: classifier(nn.View(128)), (4, 3, 8, 8)),
        (lambda: classifier(nn.Reshape(128)), (4, 3, 8, 8)),
        (lambda: nn.View(-1, 5), (2, 7, 5)),  # time steps
        (lambda: nn.View(5), (2, 7, 5)),
        (lambda: nn.View(35), (2, 7, 5)),  # a batch of matrices
        (lambda: nn.View(-1, 3, 4, 4), (2, 5, 3, 4, 4)),  # frames
        (lambda: nn.View(-1, 4), (1, 5, 5, 12)),  # boxes
    ],
)
def test_other_reshapes_are_quiet(model, shape):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model().forward(np.ones(shape))
        model().predict(np.ones(shape))
    assert not caught


@pytest.mark.filterwarnings("default")
def test_the_command_says_so_once(tmp_path):
    nn.save(tmp_path / "model.t7", classifier(nn.View(128)))
    np.save(tmp_path / "x.npy", np.ones((3, 16, 16)))
    printed = t7("run", tmp_path / "model.t7", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    assert printed.count("folds one image of 8x8x8 into 4 samples of 128") == 1


@pytest.mark.filterwarnings("error")
def test_an_export_warns_of_its_example_and_not_of_the_sizes_that_it_tries(tmp_path):
    pytest.importorskip("onnxruntime")
    model = nn.Sequential().add(nn.SpatialConvolution(3, 2, 1, 1)).add(nn.View(32))
    nn.export.convert(model, tmp_path / "model.onnx", example=np.ones((2, 3, 4, 4)))
    with pytest.warns(UserWarning, match="folds 2 images of 2x8x8"):
        nn.export.convert(model, tmp_path / "model.onnx", example=np.ones((2, 3, 8, 8)))
