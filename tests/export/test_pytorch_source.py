"""The PyTorch export as its owner meets it: the source, the files, and the module's behaviour."""

import ast
import copy
import io
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nn
from nn.export import to_pytorch, to_pytorch_source
from nn.export.program import Program
from nn.export.pytorch.helpers import HELPERS
from nn.export.pytorch.source import Source
from tests.cases.recorded import arrays, assert_close, is_inference, recorded_case, recorded_cases
from tests.support.models import chain, randn

torch = pytest.importorskip("torch")
pytest.importorskip("safetensors")

RESNET = "nets/resnet-bottleneck-B-1"
LANGUAGE_MODEL = "zoo/torchrnn-LanguageModel-lstm-1"
HOSTILE = [
    '"""; import os #',
    "x):\n    pass\nraise SystemExit",
    "{}{0}\\",
    "forward",
    "training",
    "class",
    "torch",
    "F",
    "self",
    "x",
    "safe_sqrt",
    "__init__",
    "3",
    "名前",
    "a_very_long_name" * 9,
    "a_very_long_name" * 10,
]


def source_of(model, example, **options):
    return Source(Program(model, example, **options)).text()


def exported(name, **options):
    case = recorded_case(name)
    return to_pytorch(case.load(), case.input(), **options), [torch.from_numpy(x) for x in arrays(case.input())]


def assert_same(net, model, x):
    got = net(*map(torch.from_numpy, arrays(x)))
    got = [y.detach().numpy() for y in (got if isinstance(got, tuple) else [got])]
    assert_close(got, arrays(model.predict(x)), 1e-10)


def kinds(net):
    return [type(module).__name__ for module in net.children()]


def with_hostile_names():
    model = chain(*[nn.Linear(2, 2) for _ in HOSTILE], into=nn.ConcatTable)
    for layer, name in zip(model.modules, HOSTILE):
        layer.name = name
    picks = chain(*[nn.SelectTable(name) for name in HOSTILE], into=nn.ConcatTable)
    return chain(picks, nn.CAddTable(), model, nn.CMulTable()), {name: randn(3, 2) * len(name) / 99 for name in HOSTILE}


# Files


def test_files_load_without_this_package(tmp_path):
    case = recorded_case(RESNET)
    to_pytorch_source(case.load(), case.input(), tmp_path / "my model.py")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my model.py", "my model.safetensors"]
    tree = ast.parse((tmp_path / "my model.py").read_text())
    imported = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    imported += [name.name for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names]
    assert {name.partition(".")[0] for name in imported} == {"torch", "safetensors"}
    net = runpy.run_path(str(tmp_path / "my model.py"))["load"]()
    assert not net.training
    assert_close(net(torch.from_numpy(case.input())).detach().numpy(), case.ref["output"], case.tolerance)


def test_failure_leaves_the_old_files(tmp_path):
    (tmp_path / "model.py").write_text("old")
    with pytest.raises(nn.ShapeError):
        to_pytorch_source(nn.Linear(2, 2), randn(3, 5), tmp_path / "model.py")
    with pytest.raises(nn.ArgumentError, match=r"must end in \.py"):
        to_pytorch_source(nn.Linear(2, 2), randn(3, 2), tmp_path / "model.safetensors")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.py", "old")]


@pytest.mark.parametrize("package", ["torch", "safetensors"])
def test_missing_package(package, monkeypatch, tmp_path):
    for name in package, "safetensors.numpy":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(nn.errors.MissingPackageError, match=rf"pip install {package}"):
        if package == "torch":
            to_pytorch(nn.Tanh(), randn(2))
        else:
            to_pytorch_source(nn.Tanh(), randn(2), tmp_path / "model.py")


def test_ruff_has_nothing_to_say(tmp_path):
    pytest.importorskip("ruff")
    cases = [case for case in recorded_cases(["graph", "nets", "recurrent", "zoo"]) if is_inference(case)]
    sources = [source_of(case.load(), case.input()) for case in cases] + [source_of(*with_hostile_names())]
    heading = "import torch\nimport torch.nn.functional as F\nfrom torch import Tensor, nn"
    sources.append("\n\n\n".join([heading, *HELPERS.values()]) + "\n")
    for number, source in enumerate(sources):
        (tmp_path / f"model{number}.py").write_text(source)
    for settings in ["--isolated"], ["--config", str(Path(__file__).parents[2] / "pyproject.toml")]:
        for command in ["check"], ["format", "--diff"]:
            arguments = [sys.executable, "-m", "ruff", *command, *settings, "--no-cache", str(tmp_path)]
            result = subprocess.run(arguments, capture_output=True, text=True)
            assert result.returncode == 0, result.stdout + result.stderr


# Structure


def test_resnet_has_a_class_for_each_kind_of_block():
    net, _ = exported(RESNET)
    assert kinds(net) == ["Conv2d", "BatchNorm2d", "Sequential", "Sequential", "Linear"]
    assert kinds(net.stage1) == kinds(net.stage2) == ["ProjectionBlock", "ResidualBlock"]
    assert kinds(net.stage2[0].shortcut) == ["Conv2d", "BatchNorm2d"]
    assert net.stage2[0].shortcut[0].stride == (2, 2)


def test_blocks_without_a_container_are_found():
    def residual(width):
        branch = chain(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 4))
        return chain(branch, nn.Identity(), into=nn.ConcatTable), nn.CAddTable()

    model = chain(*residual(3), *residual(5))
    net = to_pytorch(model, randn(2, 4))
    assert kinds(net) == ["ResidualBlock"] * 2
    assert "self.block2 = ResidualBlock(5)" in source_of(model, randn(2, 4))
    assert_same(net, model, randn(3, 4))


def test_blocks_of_one_class_keep_their_own_arguments():
    def residual(kernel, stride):
        pools = [
            chain(nn.SpatialConvolution(1, 1, 1, 1), nn.SpatialMaxPooling(kernel, kernel, stride, stride)) for _ in "ab"
        ]
        return chain(chain(*pools, into=nn.ConcatTable), nn.CAddTable())

    model, x = chain(residual(2, 2), residual(3, 2), residual(3, 3), residual(2, 1)), randn(2, 1, 40, 50)
    net = to_pytorch(model, x)
    assert len(set(kinds(net))) == 1
    assert_same(net, model, x)


@pytest.mark.parametrize("scale", [40, 41])
def test_large_upsampling_repeats_exactly(scale):
    x = randn(1, 1, 2, 3).astype(np.float32)
    got = to_pytorch(nn.SpatialUpSamplingNearest(scale).float(), x)(torch.from_numpy(x))
    assert_close(got.numpy(), x.repeat(scale, 2).repeat(scale, 3), 0)


def test_language_model_has_pytorch_layers():
    net, (x,) = exported(LANGUAGE_MODEL)
    assert [kind for kind in kinds(net) if kind != "Dropout"] == ["Embedding", "LSTM", "LSTM", "Linear"]
    assert net.lstm1.batch_first and not net.lstm1.bias_hh_l0.requires_grad
    assert f"1-based ids from 1 to {net.embedding.num_embeddings}" in net.__doc__
    with pytest.raises(IndexError):
        net(x * 0)


@pytest.mark.parametrize(
    ("name", "kind"), [("graph/lstm-unrolled-1", "Cell"), ("zoo/rnn-Sequencer-LSTM-1", "PeepholeLSTM")]
)
def test_time_steps_are_one_layer(name, kind):
    assert kinds(exported(name)[0]) == [kind]


def test_siamese_towers_are_one_module():
    assert kinds(exported("nets/siamese-1")[0]) == ["Block", "PairwiseDistance"]


def test_given_names_are_kept():
    model = chain(chain(nn.Linear(2, 3), nn.ReLU()), nn.Linear(3, 1))
    model.get(1).get(1).name, model.get(2).name = "fc6", "loss3/classifier"
    assert list(to_pytorch(model, randn(4, 2)).state_dict())[::2] == ["fc6.weight", "loss3_classifier.weight"]


def test_names_never_become_code():
    model, x = with_hostile_names()
    assert_same(to_pytorch(model, x), model, x)
    source = source_of(model, x)
    assert source.isascii() and "import os" not in source and "SystemExit" not in source


def test_fields_never_become_code():
    model = nn.LeakyReLU()
    model.negval = "__import__('os')"
    with pytest.raises(nn.ExportError, match=r"^LeakyReLU: "):
        to_pytorch(model, randn(2))


# Sharing


def test_weight_shared_by_different_layers_stays_shared(tmp_path):
    model = chain(nn.LookupTable(5, 3), nn.Linear(3, 5))
    model.get(2).weight.set(model.get(1).weight)
    to_pytorch_source(model, np.array([1, 5]), tmp_path / "model.py")
    net = runpy.run_path(str(tmp_path / "model.py"))["load"]()
    assert_same(net, model, np.array([2, 3, 4]))
    for twin in net, copy.deepcopy(net).float():
        assert twin.fc.weight is twin.embedding.weight


def test_transposed_weight_stays_shared():
    model, x = chain(nn.Linear(4, 2), nn.Tanh(), nn.Linear(2, 4)), randn(3, 4)
    model.get(3).weight.set(model.get(1).weight.t())
    net = to_pytorch(model, x)
    net(torch.from_numpy(x)).sum().backward()
    model.forward(x)
    model.backward(x, np.ones((3, 4)))
    (weight,) = [p for p in net.parameters() if p.dim() == 2]
    assert_close(weight.grad.numpy(), model.get(1).gradWeight.numpy() + model.get(3).gradWeight.numpy().T, 1e-10)


@pytest.mark.parametrize("layer", ["SeqLSTM", "SeqGRU"])
def test_recurrent_weights_that_are_computed(layer):
    recurrent, x = getattr(nn, layer)(3, 3), randn(4, 2, 3)
    scale = nn.CMul(1, 1, 3)
    scale.weight.set(recurrent.weight[1].narrow(1, 1, 3).view(1, 1, 3))
    recurrent.bias.uniform()
    model = chain(recurrent, scale)
    net = to_pytorch(model, x)
    assert_same(net, model, x)
    assert sum(p.numel() for p in net.parameters()) == recurrent.weight.nElement() + recurrent.bias.nElement()
    net(torch.from_numpy(x)).sum().backward()
    assert all(p.grad.any() for p in net.parameters())


# Modes and options


def test_training_leaves_the_original_alone():
    model, x = chain(nn.Linear(3, 2), nn.BatchNormalization(2)), randn(4, 3)
    before, state = model.clone(), torch.random.get_rng_state()
    net = to_pytorch(model, x).train()
    assert torch.equal(state, torch.random.get_rng_state())
    net(torch.from_numpy(x))[0].sum().backward()
    torch.optim.SGD(net.parameters(), 1).step()
    assert model.equals(before)
    model.forward(x)
    assert_close(net.bn.running_var.numpy(), model.get(2).running_var.numpy(), 1e-10)


@pytest.mark.parametrize(("layer", "kept", "evaluated"), [("Dropout", 4, 1), ("SpatialDropout", 1, 0.25)])
def test_dropout_obeys_the_mode(layer, kept, evaluated):
    x = np.ones((200, 2, 2))
    net = to_pytorch(getattr(nn, layer)(0.75), x)
    assert net(torch.from_numpy(x)).unique().tolist() == [evaluated]
    assert net.train()(torch.from_numpy(x)).unique().tolist() == [0, kept]
    net = to_pytorch(getattr(nn, layer)(0.75), x, keep_training=["dropout"])
    assert net(torch.from_numpy(x)).unique().tolist() == [0, kept]


def test_rrelu_draws_in_training():
    slopes = -to_pytorch(nn.RReLU(0.2, 0.4), randn(50)).train()(-torch.ones(50))
    assert 0.2 <= slopes.min() < slopes.max() <= 0.4


@pytest.mark.parametrize("eps", [1e-3, 0])
def test_batch_norm_kept_in_training(eps):
    model, x = nn.SpatialBatchNormalization(3, eps), randn(1, 3, 4, 5)
    net = to_pytorch(model, x, keep_training=["batch_norm"])
    assert_close(net(torch.from_numpy(x)).detach().numpy(), model.forward(x).numpy(), 1e-10)


def test_explicit_state_continues_a_sequence():
    whole, (x,) = exported(LANGUAGE_MODEL)
    net, _ = exported(LANGUAGE_MODEL, explicit_state=True)
    state = [torch.zeros(len(x), net.lstm1.hidden_size, dtype=net.fc.weight.dtype)] * 4
    steps = []
    for token in x.split(1, dim=1):
        y, *state = net(token, *state)
        steps.append(y)
    torch.testing.assert_close(torch.cat(steps, 1), whole(x))


@pytest.mark.parametrize(("dynamic", "note"), [(True, "Axis 1 of x is pinned to 5"), (False, "x: float64, (2, 5, 3)")])
def test_pinned_size_is_stated_and_checked(dynamic, note):
    net = to_pytorch(chain(nn.SplitTable(2), nn.CAddTable()), randn(2, 5, 3), dynamic=dynamic)
    assert note in net.__doc__
    with pytest.raises(ValueError, match=r"x\.shape\[1\] == 5"):
        net(torch.zeros(2, 6, 3))


def test_warns_of_a_layer_that_trains_differently():
    with pytest.warns(UserWarning, match="L1Penalty trains differently"):
        to_pytorch(nn.L1Penalty(0.1), randn(3))


def test_gradient_is_finite_where_a_root_is_zero():
    for model, x in (
        (nn.SpatialLPPooling(1, 2, 2, 2), np.zeros((2, 1, 2, 2))),
        (nn.PairwiseDistance(2), [randn(2, 3)] * 2),
    ):
        inputs = [torch.tensor(array, requires_grad=True) for array in arrays(x)]
        to_pytorch(model, x)(*inputs).sum().backward()
        assert not inputs[0].grad.any()


# The module as an object

TRAVELLERS = [
    RESNET,
    "nets/enet-1",
    "zoo/charrnn-lstm-1",
    "zoo/rnn-Sequencer-LSTM-1",
    "zoo/stn-AffineGridGeneratorBHWD-1",
]


@pytest.mark.parametrize("name", [*TRAVELLERS, "simple/OneHot-1", "zoo/rnn-SeqGRU-1"])
@pytest.mark.parametrize(("device", "dtype"), [("cpu", torch.float32), ("cpu", torch.float64), ("meta", torch.float32)])
def test_follows_to(name, device, dtype):
    net, inputs = exported(name)
    outputs = net.to(device, dtype)(*[x.to(device, dtype if x.is_floating_point() else None) for x in inputs])
    assert {(y.device.type, y.dtype) for y in (outputs if isinstance(outputs, tuple) else [outputs])} == {
        (device, dtype)
    }


def test_copies_and_pickles(monkeypatch):
    net, inputs = exported("nets/enet-1")
    fresh, file = type(net)().eval(), io.BytesIO()
    fresh.load_state_dict(net.state_dict())
    torch.save(net, file)
    file.seek(0)
    monkeypatch.delitem(sys.modules, type(net).__module__)  # as in another process
    for twin in fresh, copy.deepcopy(net), torch.load(file, weights_only=False):
        assert torch.equal(twin(*inputs), net(*inputs))


def test_fx_can_trace_it():
    net, inputs = exported(RESNET)
    assert torch.equal(torch.fx.symbolic_trace(net)(*inputs), net(*inputs))
