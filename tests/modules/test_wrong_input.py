"""Where NumPy would broadcast, wrap or convert, the layer refuses by name."""

import numpy as np
import pytest
from numpy import ones

import nn

SHAPE, RANGE, TYPE = nn.ShapeError, nn.RangeError, nn.TypeMismatchError


def name(value):
    return value.label() if isinstance(value, (nn.Module, nn.Criterion)) else ""


@pytest.mark.parametrize(
    ("module", "x", "error"),
    [
        (nn.Linear(3, 2), ones((2, 2, 3)), SHAPE),
        (nn.Linear(3, 2), ones((2, 1)), SHAPE),
        (nn.Linear(3, 2), ones(3, "float32"), TYPE),
        (nn.Add(3), ones((2, 1)), SHAPE),
        (nn.CMul(3), ones((2, 1)), SHAPE),
        (nn.PReLU(3), ones((2, 1)), SHAPE),
        (nn.Euclidean(3, 2), ones(1), SHAPE),
        (nn.Bilinear(2, 2, 2), [ones((3, 2)), ones((1, 2))], SHAPE),
        (nn.LookupTable(3, 2), np.array([0]), RANGE),
        (nn.LookupTable(3, 2), np.array([-1]), RANGE),
        (nn.OneHot(3), np.array([4]), RANGE),
        (nn.Index(1), [ones(3), np.array([0])], RANGE),
        (nn.SparseLinear(3, 2), np.array([[0.0, 1.0]]), RANGE),
        (nn.Narrow(1, 2, 3), ones(3), RANGE),
        (nn.SoftMax(), ones((1, 1, 1, 1, 2)), SHAPE),
        (nn.CAddTable(), [ones((2, 3)), ones(3)], SHAPE),
        (nn.CMulTable(), [ones((2, 3)), ones((2, 1))], SHAPE),
        (nn.CSubTable(), [ones(2), ones(2, "float32")], TYPE),
        (nn.JoinTable(1), [ones((2, 3)), ones((2, 1))], SHAPE),
        (nn.MM(), [ones((2, 2, 2)), ones((1, 2, 2))], SHAPE),
        (nn.CosineDistance(), [ones((2, 3)), ones((3, 2))], SHAPE),
        (nn.MixtureTable(), [ones((2, 2)), [ones((2, 3)), ones((3, 2))]], SHAPE),
        (nn.PairwiseDistance(), [ones((2, 3)), ones((1, 3))], SHAPE),
        (nn.SpatialConvolution(3, 2, 1, 1), ones((1, 4, 4)), SHAPE),
        (nn.SpatialConvolution(1, 2, 3, 3, 2, 2), ones((1, 2, 2)), SHAPE),
        (nn.SpatialMaxPooling(2, 2), ones((4, 4)), SHAPE),
        (nn.SpatialBatchNormalization(3), ones((2, 1, 2, 2)), SHAPE),
        (nn.SpatialReflectionPadding(2), ones((1, 2, 2)), SHAPE),
    ],
    ids=name,
)
def test_input(module, x, error):
    with pytest.raises(error, match=rf"^Sequential\[2\] > {module.label()}: "):
        nn.Sequential().add(nn.Identity()).add(module).forward(x)


@pytest.mark.parametrize(
    ("module", "x"),
    [
        (nn.Linear(3, 4), ones((2, 3))),
        (nn.Tanh(), ones((2, 3))),
        (nn.LogSoftMax(), ones((2, 3))),
        (nn.BatchNormalization(3), ones((2, 3))),
        (nn.MM(), [ones((2, 3)), ones((3, 4))]),
        (nn.SpatialConvolution(1, 2, 2, 2), ones((1, 4, 5))),
        (nn.TemporalMaxPooling(2), ones((6, 2))),
    ],
    ids=name,
)
def test_a_transposed_gradOutput(module, x):
    with pytest.raises(SHAPE, match=f"^{module.label()}: expected a gradOutput of"):
        module.backward(x, module.forward(x).numpy().T.copy())


def test_in_place_on_repeated_elements():
    with pytest.raises(SHAPE, match=r"MulConstant: cannot work in place"):
        nn.Sequential().add(nn.Replicate(2)).add(nn.MulConstant(2, True)).predict(ones(3))


@pytest.mark.parametrize(
    ("criterion", "x", "target", "error"),
    [
        (nn.ClassNLLCriterion(), ones((2, 3)), np.array([0, 1]), RANGE),
        (nn.ClassNLLCriterion(), ones((2, 3)), np.array([1]), SHAPE),
        (nn.CrossEntropyCriterion(), ones(3), 4, RANGE),
        (nn.MultiMarginCriterion(), ones(3), -1, RANGE),
        (nn.MultiLabelMarginCriterion(), ones(2), np.array([3, 0]), RANGE),
        (nn.SpatialClassNLLCriterion(), ones((1, 2, 2, 2)), np.zeros((1, 2, 2), int), RANGE),
        (nn.MSECriterion(), ones((2, 3)), ones(3), SHAPE),
        (nn.MSECriterion(), ones(3), ones(3, "float32"), TYPE),
        (nn.CosineEmbeddingCriterion(), [ones((2, 3)), ones((1, 2, 3))], ones(2), SHAPE),
        (nn.BCECriterion(), 2 * ones(3), ones(3), RANGE),
    ],
    ids=name,
)
def test_target(criterion, x, target, error):
    with pytest.raises(error, match=f"^{criterion.label()}"):
        criterion.forward(x, target)


@pytest.mark.parametrize(
    ("module", "field", "x"),
    [
        (nn.Linear(3, 2), "bias", ones((2, 3))),
        (nn.LinearWeightNorm(3, 2), "g", ones(3)),
        (nn.Bilinear(2, 2, 2), "bias", [ones((1, 2)), ones((1, 2))]),
        (nn.SparseLinear(3, 2), "bias", ones((1, 2))),
        (nn.WeightedEuclidean(3, 2), "diagCov", ones(3)),
        (nn.Kmeans(2, 3), "weight", ones((2, 3))),
        (nn.PReLU(3), "weight", ones(3)),
        (nn.BatchNormalization(3), "weight", ones((2, 3))),
        (nn.BatchNormalization(3).evaluate(), "running_var", ones((2, 3))),
    ],
    ids=name,
)
def test_a_parameter_of_one_element_is_not_broadcast(module, field, x):
    module[field] = ones(1)
    with pytest.raises(SHAPE, match=f"^{module.label()}: expected {field} to be"):
        module.forward(x)
