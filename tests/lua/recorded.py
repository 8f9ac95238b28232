"""fixtures/project, and the models that real Torch7 recorded with it."""

import nn
from tests.cases.recorded import FIXTURES, read_with_torchfile

PROJECT, MODELS = FIXTURES / "project", FIXTURES / "project_models"
NAMES = ["criterion", "gate", "limit", "net", "packed", "recurrent"]


def model_file(name):
    return MODELS / f"{name}-1.t7"


def reference_file(name):
    return MODELS / f"{name}-1.ref.t7"


def load(name):
    return nn.load(model_file(name), lua=[PROJECT])


def reference(name):
    return read_with_torchfile(reference_file(name))


def saved_as(name, **fields):
    """The bytes of a file that holds one module of a class."""
    return nn.torch.serialize(nn.t7.Record(name, 1, [{"output": nn.torch.Tensor(), **fields}]))
