"""A user's field may have any name that is not Torch7's."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
from tests.support.models import randn

X = randn(4, 3)
HELPERS = ["array", "children", "compute", "defaults", "fields", "gradient", "keep", "label", "read", "upgrade"]


@pytest.mark.parametrize("name", HELPERS)
def test_a_field_named_like_a_helper_is_read_saved_and_harmless(name, tmp_path):
    layer = nn.Linear(3, 2)
    setattr(layer, name, 0.5)
    model = nn.Sequential().add(layer)
    nn.save(tmp_path / "model.t7", model)
    expected = X @ layer.weight.numpy().T + layer.bias.numpy()
    for copy in model, model.clone(), nn.load(tmp_path / "model.t7"), pickle.loads(pickle.dumps(model)):
        assert getattr(copy.get(1), name) == copy.get(1)[name] == 0.5
        assert_allclose(copy.forward(X), expected)
        assert_allclose(copy.predict(X), expected)
        assert_allclose(copy.backward(X, np.ones((4, 2))), np.ones((4, 2)) @ layer.weight.numpy())


def test_the_helper_still_answers_a_call_and_other_objects():
    layer = nn.Linear(3, 2)
    layer.label = "head"
    called = layer.label()
    assert (layer.label, called, nn.Linear(3, 2).label()) == ("head", "Linear", "Linear")
    with pytest.raises(nn.ShapeError, match=r"^Linear"):
        layer.forward(randn(5))
    del layer.label
    assert "label" not in layer and callable(layer.label)


def test_a_subclass_uses_a_helper_beside_the_field():
    class Doubling(nn.Layer):
        kept_fields = ("last",)

        def compute(self, x):
            self.keep("last", x + 0)
            return x * self.keep

    layer = Doubling()
    layer.keep = 2
    assert_allclose(layer.forward(X), 2 * X)
    assert_allclose(layer.last, X)


def test_a_function_in_the_place_of_a_helper_replaces_it():
    layer = nn.Tanh()
    layer.compute = lambda x: x * 3
    assert_allclose(layer.forward(X), 3 * X)
    assert "compute" not in layer.fields()


def test_another_process_reads_the_field_from_a_pickle():
    layer = nn.Tanh()
    layer.keep = 0.5
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).keep)"
    assert subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(layer)).strip() == b"0.5"
