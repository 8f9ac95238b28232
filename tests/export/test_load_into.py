"""`load_into`: Torch7's weights in a hand-written PyTorch module."""

import copy
import warnings

import numpy as np
import pytest

import nn
from nn.core.nested import leaves
from nn.export import MismatchError, load_into
from nn.export.pytorch.origins import by_parameter
from tests.cases.recorded import FIXTURES, arrays, assert_close, read_with_torchfile, recorded_case
from tests.support.models import branches, chain, randn

torch = pytest.importorskip("torch")
t, F = torch.nn, torch.nn.functional


class LeNet(t.Module):
    """Declared backwards, with functions between the layers."""

    def __init__(self, kernel=5, last=lambda x: F.log_softmax(x, 1), pool=F.max_pool2d):
        super().__init__()
        self.out, self.hidden = t.Linear(48, 10), t.Linear(192, 48)
        self.second, self.first = t.Conv2d(6, 12, kernel), t.Conv2d(1, 6, 5)
        self.last, self.pool = last, pool

    def forward(self, x):
        x = x.to(self.out.weight.dtype)
        x = self.pool(F.relu(self.second(F.max_pool2d(F.relu(self.first(x)), 2))), 2)
        return self.last(self.out(torch.tanh(self.hidden(x.flatten(1)))))


@pytest.fixture(scope="module")
def lenet():
    return nn.load(FIXTURES / "lenet.t7"), read_with_torchfile(FIXTURES / "lenet.capture.t7")


def output_of(module, *arrays):
    with torch.no_grad():
        return module.eval()(*map(torch.tensor, arrays)).numpy()


def test_layers_are_paired_in_the_order_in_which_they_run(lenet):
    model, capture = lenet
    module = LeNet()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert load_into(module, model, np.zeros((2, 1, 28, 28))) is module
    assert module.training
    assert_close(output_of(module, capture["input"]), capture["output"], 1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"kernel": 3},
            r"second \(weight 12x6x3x3.*no counterpart.*Sequential\[4\] > SpatialConvolution \(weight 12x6x5x5",
        ),
        ({"pool": F.avg_pool2d}, "avg_pool2d is the first layer that differs"),
        ({"last": t.Softmax(1)}, "last is the first layer that differs"),
        ({"last": t.Identity()}, "may lack Torch7's last layers"),
        ({"last": t.Linear(10, 10)}, "Torch7 has no more weights"),
        ({"pool": lambda x, _: x}, "fails on the example"),
    ],
)
def test_a_failure_names_the_layer_and_changes_nothing(lenet, options, message):
    module = LeNet(**options)
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(MismatchError, match=message):
        load_into(module, lenet[0], np.zeros((2, 1, 28, 28)))
    assert all(torch.equal(before[name], x) for name, x in module.state_dict().items())


def test_a_layer_that_the_module_lacks():
    with pytest.raises(MismatchError, match=r"no layer for Torch7's Sequential\[2\] > Linear"):
        load_into(t.Linear(3, 3), chain(nn.Linear(3, 3), nn.Linear(3, 3)), randn(2, 3))


class Block(t.Module):
    """As torchvision has it: no biases, and the shortcut last."""

    def __init__(self, eps=1e-5, padding=1):
        super().__init__()
        self.shortcut = t.Sequential(t.Conv2d(2, 2, 3, padding=1, bias=False), t.BatchNorm2d(2))
        self.conv, self.bn = t.Conv2d(2, 2, 3, padding=1, bias=False), t.BatchNorm2d(2, eps)
        self.conv2, self.bn2 = t.Conv2d(2, 2, 3, padding=padding), t.BatchNorm2d(2)
        self.spare = t.Linear(1, 1)

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn(self.conv(x)).relu_()))
        y += self.shortcut(x.tanh())
        return y


def block():
    def normalised():
        norm = nn.SpatialBatchNormalization(2)
        for tensor in norm.bias, norm.running_mean, norm.running_var:
            tensor.uniform(0.5, 1)
        return chain(nn.SpatialConvolution(2, 2, 3, 3, 1, 1, 1, 1), norm)

    both = branches(chain(nn.Tanh(), normalised()), chain(normalised(), nn.ReLU(), normalised()))
    return chain(both, nn.CAddTable()).float().evaluate()


def test_branches_in_another_order_and_biases_that_are_folded():
    model, module, x = block(), Block(), randn(2, 2, 4, 4).astype("float32")
    with pytest.warns(UserWarning) as caught:
        load_into(module, model, x[:1, :, 1:])
    assert [str(warning.message) for warning in caught] == [
        "conv has no bias, so Torch7's is folded into the next batch norm",
        "shortcut.0 has no bias, so Torch7's is folded into the next batch norm",
        "these layers did not run, and keep their weights: spare",
    ]
    assert_close(output_of(module, x), np.array(model.forward(x)), 1e-5)


def test_settings_that_differ_are_reported():
    x = randn(2, 2, 4, 4)
    with pytest.warns(UserWarning) as caught:
        load_into(Block(eps=1.1e-5), block(), x)
    assert any("bn has eps 1.1e-05" in str(warning.message) for warning in caught)
    with pytest.raises(MismatchError, match=r"(?s)^bn is the first layer that differs.*bn has eps 0\.1"):
        load_into(Block(eps=0.1), block(), x)
    with pytest.raises(MismatchError, match=r"(?s)^conv2 is the first layer.*conv2 has padding \(0, 0\)"):
        load_into(Block(padding=0), block(), x)


class BasicBlock(t.Module):
    def __init__(self, inplanes, planes, stride=1, downsample=None):
        super().__init__()
        self.conv1, self.bn1 = t.Conv2d(inplanes, planes, 3, stride, 1, bias=False), t.BatchNorm2d(planes)
        self.relu = t.ReLU(inplace=True)
        self.conv2, self.bn2 = t.Conv2d(planes, planes, 3, 1, 1, bias=False), t.BatchNorm2d(planes)
        self.downsample = downsample

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += self.downsample(x) if self.downsample else x
        return self.relu(out)


class ResNet(t.Module):
    """In torchvision's manner: one ReLU that runs many times, sums in place, and adaptive pooling."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1, self.relu = t.Conv2d(3, 4, 3, 1, 1, bias=False), t.BatchNorm2d(4), t.ReLU(inplace=True)
        self.layer1 = t.Sequential(BasicBlock(4, 4))
        self.layer2 = t.Sequential(BasicBlock(4, 6, 2, t.Sequential(t.Conv2d(4, 6, 1, 2))))
        self.avgpool, self.fc = t.AdaptiveAvgPool2d(1), t.Linear(6, 5)

    def forward(self, x):
        x = self.relu(self.bn1(self.conv1(F.pad(x, (2, 0, 0, 2)))))
        return self.fc(torch.flatten(self.avgpool(self.layer2(self.layer1(x))), 1))


def test_a_resnet_matches_luas_capture():
    module = load_into(ResNet(), nn.load(FIXTURES / "resnet.t7"), np.zeros((1, 3, 6, 6)))
    capture = read_with_torchfile(FIXTURES / "resnet.capture.t7")
    assert_close(output_of(module, capture["input"]), capture["output"], 1e-4)
    report = nn.testing.verify(module, FIXTURES / "resnet.capture.t7")
    checked = {row.name for row in report.rows if row.section == "gradient" and row.status == "ok"}
    assert report and checked == {None, *dict(module.named_parameters())}
    # The two biases before a block's sum have the same gradient, and one must not answer for both.
    shortcut = module.layer2[0].downsample[0]
    shortcut.register_forward_hook(lambda layer, x, y: y + (layer.bias - layer.bias.detach())[:, None, None])
    report = nn.testing.verify(module, FIXTURES / "resnet.capture.t7")
    assert [row.name for row in report.rows if row.failed] == ["layer2.0.downsample.0.bias"]


class Language(t.Module):
    def __init__(self):
        super().__init__()
        self.decoder, self.lstm, self.embedding = t.Linear(4, 7), t.LSTM(3, 4, 2), t.Embedding(7, 3)

    def forward(self, ids):
        return self.decoder(self.lstm(self.embedding(ids))[0][-1])


def language():
    return chain(nn.LookupTable(7, 3), nn.SeqLSTM(3, 4), nn.SeqLSTM(4, 4), nn.Select(1, -1), nn.Linear(4, 7))


def test_stacked_recurrent_layers_and_ids_from_zero():
    model, module, ids = language(), Language().double(), np.array([[1, 7], [3, 2], [5, 5]])
    with pytest.warns(UserWarning, match="counts token ids from 0"):
        load_into(module, model, ids)
    assert_close(output_of(module, ids[:2] - 1), np.array(model.forward(ids[:2])), 1e-8)


class Bare(t.Module):
    def __init__(self):
        super().__init__()
        self.b, self.W = t.Parameter(torch.zeros(4)), t.Parameter(torch.zeros(3, 4))
        self.head = t.Conv2d(4, 2, 1)

    def forward(self, x):
        return self.head((x @ self.W + self.b)[..., None, None])


def test_bare_parameters_and_a_convolution_for_a_linear_layer():
    model, module, x = chain(nn.Linear(3, 4), nn.Linear(4, 2).noBias()).float(), Bare(), randn(5, 3).astype("float32")
    with pytest.warns(UserWarning, match="head.bias is set to 0"):
        load_into(module, model, x[:2])
    assert_close(output_of(module, x)[..., 0, 0], np.array(model.forward(x)), 1e-5)


def test_a_weight_in_torch7s_shape_that_the_input_sees_in_another():
    class Scaled(t.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.bias = t.Parameter(torch.zeros(3, 4)), t.Parameter(torch.zeros(2, 6))

        def forward(self, x):
            return x * self.gain.view(4, 3) + self.bias.view(4, 3)

    model = chain(nn.CMul(3, 4), nn.CAdd(2, 6))
    module = load_into(Scaled().double(), model, randn(4, 3))
    np.testing.assert_array_equal(module.gain.detach(), model.get(1).weight)
    np.testing.assert_array_equal(module.bias.detach(), model.get(2).bias)


def test_arguments_in_the_wrong_order():
    with pytest.raises(nn.Error, match="first and the model second"):
        load_into(nn.Linear(2, 2), t.Linear(2, 2), randn(2, 2))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "make"),
    [
        (
            lambda: nn.DontCast(chain(nn.Linear(3, 4), nn.Tanh())),
            lambda model: nn.export.to_pytorch(model, randn(2, 3)),
        ),
        (language, lambda model: nn.export.to_pytorch(model, np.ones((3, 2), int))),
        (language, lambda model: load_into(Language().double(), model, np.array([[1, 7], [3, 2]]))),
        (lambda: chain(nn.Linear(3, 4), nn.Linear(4, 2)), lambda model: load_into(Bare(), model, randn(2, 3))),
    ],
)
def test_the_flat_parameters_are_arranged_as_the_weights_were(model, make, monkeypatch):
    monkeypatch.setattr("nn.export.pytorch.origins._BASE", 7)  # so that both digits of a position count
    model = model()
    net = make(model)
    parts = by_parameter(net, model.getParameters()[0])
    assert parts.keys() == {name for name, _ in net.named_parameters() if "bias_hh" not in name}
    for name, part in parts.items():
        np.testing.assert_allclose(part, net.get_parameter(name).detach(), 1e-6)
    with pytest.raises(nn.ArgumentError, match="and the vector 3 elements"):
        by_parameter(net, np.zeros(3))
    with pytest.raises(nn.ArgumentError, match="not a copy"):
        by_parameter(copy.deepcopy(net), np.zeros(3))


@pytest.mark.parametrize(
    "name",
    ["nets/lenet-1", "graph/lstm-1", "zoo/rnn-Sequencer-GRU-1", "zoo/rnn-Sequencer-LSTM-1", "simple/SparseLinear-1"],
)
def test_an_untrained_export_gets_torch7s_output(name):
    case = recorded_case(name)
    module = nn.export.to_pytorch(case.load(), case.input())
    for parameter in module.parameters():
        t.init.normal_(parameter)
    load_into(module, case.load(), case.input())
    got = module(*map(torch.tensor, arrays(case.input())))
    assert_close([y.detach().numpy() for y in leaves(got)], arrays(case.ref["output"]), case.tolerance)
