"""Models against captures and plain references."""

import numpy as np
import pytest

import nn
from nn.testing import assert_matches, find_captures, parametrize_captures, verify
from tests.cases.recorded import FIXTURES, only
from tests.testing.captures import capture, capture_table, layer, statuses
from tests.testing.captures import model as load


@parametrize_captures(FIXTURES)
def test_every_capture_matches_in_full(model, reference):
    if model.parent.name == "project_models":
        pytest.importorskip("lupa")
        model = nn.load(model, lua=[FIXTURES / "project"])
    report = assert_matches(model, reference)
    assert {row.status for row in report.rows} == {"ok"}
    if reference.name.endswith(".capture.t7"):
        assert {row.section for row in report.rows} == {"layer", "output", "gradient"}


@only(lambda case: case.group in ("core", "criterion", "graph", "gpu") or "BatchNorm" in case.name)
def test_recorded_reference_matches(case):
    report = assert_matches(case.path, case.reference_path)
    assert {row.status for row in report.rows} == {"ok"}


def change_weight(module):
    module.weight.numpy().flat[3] += 0.05


def swap_pads(module):
    module.pad_l, module.pad_r = module.pad_r, module.pad_l


def change_eps(module):
    module.eps = 1e-3


@pytest.mark.parametrize(
    ("name", "path", "plant", "cause"),
    [
        ("lenet", "1", change_weight, "its weight holds other values"),
        ("lenet", "4", change_weight, "its weight holds other values"),
        ("lenet", "10", change_weight, "its weight holds other values"),
        ("resnet", "6.1.2", change_weight, "its weight holds other values"),
        ("resnet", "1", swap_pads, "pad_l is 0, and was 2"),
        ("resnet", "5.1.1.2", change_eps, "eps is 0.001, and was 1e-05"),  # an in-place ReLU follows
        ("resnet", "6.1.1.5", change_eps, "eps is 0.001, and was 1e-05"),  # an in-place sum follows
        ("graph", "9", change_weight, "its weight holds other values"),
        ("graph", "2", swap_pads, "pad_r is 1, and was 0"),
        ("graph", "11", change_eps, "eps is 0.001, and was 1e-05"),
    ],
)
def test_planted_fault_is_pinned_to_its_layer(name, path, plant, cause):
    net = load(name)
    plant(layer(net, path))
    report = verify(net, capture(name))
    assert not report
    assert report.first_divergence.path == path
    assert [row.path for row in report.rows if row.status == "differs"] == [path]
    assert cause in report.causes[0]


@pytest.mark.parametrize(("plant", "path"), [(swap_pads, "1"), (change_eps, "3")])
def test_planted_fault_in_a_plain_sequential(plant, path):
    """The first four layers of the residual net are one, and the capture holds what they gave."""
    net, table = nn.Sequential(), capture_table("resnet")
    for module in load("resnet").modules[:4]:
        net.add(module)
    calls = table["calls"][:4]
    reference = {"input": table["input"], "output": calls[-1]["output"], "calls": calls}
    assert verify(net, reference)
    plant(layer(net, path))
    assert [row.path for row in verify(net, reference).rows if row.status == "differs"] == [path]


def test_fault_in_a_reused_module_shows_in_both_places():
    net = load("graph")
    net.get(6).bias.add(0.1)
    assert [path for path, status in statuses(verify(net, capture("graph"))).items() if status == "differs"] == [
        "6",
        "13",
    ]


def test_later_layers_inherit_the_error_and_gradients_are_owned_up_to():
    net = load("lenet")
    net.get(8).bias.add(0.5)
    report = verify(net, capture("lenet"))
    assert list(statuses(report).values()) == ["ok"] * 7 + ["differs"] + ["inherited"] * 3
    assert statuses(report, "gradient") == {"": "unchecked"}


def test_accumulated_rounding_is_told_from_a_wrong_layer():
    x, gain = np.array([1.0, 2.0]), 1 + 6e-9
    net = nn.Sequential().add(nn.MulConstant(gain)).add(nn.MulConstant(gain))
    calls = [{"path": [place], "class": "nn.MulConstant", "output": x} for place in (1, 2)]
    report = verify(net, {"input": x, "output": x, "calls": calls})
    assert statuses(report) == {"1": "ok", "2": "rounding"}
    assert not report
    assert "rounding" in report.causes[0]


def test_layer_that_raises_is_the_divergence():
    net = load("lenet")
    net.modules[7] = nn.Linear(191, 48).float()
    report = verify(net, capture("lenet"))
    assert report.first_divergence.path == "8"
    assert "191" in report.first_divergence.problem
    assert statuses(report)["9"] == "inherited"


@pytest.mark.parametrize("edit", [lambda net: net.add(nn.Identity()), lambda net: net.remove()])
def test_other_number_of_layers_fails(edit):
    report = verify(edit(load("lenet")), capture("lenet"))
    assert "Torch7's holds 11" in report.first_divergence.problem


def test_wrong_gradient_is_pinned():
    class Blunt(nn.Tanh):
        def gradient(self, x, grad):
            return grad

    net = load("lenet")
    net.modules[8] = Blunt().float()
    gradients = statuses(verify(net, capture("lenet")), "gradient")
    assert (gradients["10"], gradients["8"]) == ("ok", "differs")


def test_layer_without_a_backward_pass_leaves_gradients_unchecked():
    class Forward(nn.Layer):
        def compute(self, x):
            return nn.ops.tanh(x)

    net = load("lenet")
    net.modules[8] = Forward().float()
    report = verify(net, capture("lenet"))
    assert "Matches Torch7, in what could be checked" in str(report)
    assert statuses(report, "gradient") == {"": "unchecked"}


def test_layer_that_works_otherwise_inside_is_compared_whole():
    x = np.array([0.5, -2.0])
    inner = {"path": [1, "tanh"], "class": "nn.Tanh", "output": np.tanh(x)}
    outer = {"path": [1], "class": "nn.TanhShrink", "output": x - np.tanh(x)}
    reference = {"input": x, "output": x - np.tanh(x), "calls": [inner, outer]}
    assert statuses(verify(nn.Sequential().add(nn.TanhShrink()), reference)) == {"1": "ok"}
    assert statuses(verify(nn.Sequential().add(nn.Tanh()), reference)) == {"1": "differs"}


X = np.array([[1.0, -2.0], [3.0, 4.0]])


@pytest.mark.parametrize(
    ("input", "output", "problem"),
    [
        (X, np.where(X > 3, np.nan, X), "NaN or infinity differs in 1 of 4"),
        (np.where(X > 3, np.nan, X), X, "NaN or infinity differs in 1 of 4"),
        (X * np.inf, -X * np.inf, "NaN or infinity differs in 4 of 4"),
        (X, X.reshape(4), "shape 2x2, Torch7 has 4"),
        (X, X[None], "shape 2x2, Torch7 has 1x2x2"),
        (X, np.zeros(0), "shape 2x2"),
        (X, [X], "got 2x2, Torch7 has {2x2}"),
        ([X, X], [X], "got {2x2, 2x2}, Torch7 has {2x2}"),
        ([X, [X]], [X, [X.ravel()]], "entry 2: entry 1: shape"),
        (np.array([10**12]), np.array([10**12 + 1]), "1 of 1 whole numbers differ"),
        (X.astype("float32"), X, "type float32, Torch7 has float64"),
    ],
)
def test_unlike_values_fail_at_any_tolerance(input, output, problem):
    report = verify(nn.Identity(), {"input": input, "output": output}, tolerance=1e9)
    assert problem in report.first_divergence.problem


@pytest.mark.parametrize("value", [np.zeros(0), np.array([np.nan, np.inf, 1.0])])
def test_same_odd_values_match(value):
    assert verify(nn.Identity(), {"input": value, "output": value})


def test_tolerance_follows_the_type_and_can_be_set():
    def matches(dtype, **options):
        x = X.astype(dtype)
        net = nn.Identity().type(nn.torch.as_tensor(x).type())
        return verify(net, {"input": x, "output": x * (1 + 1e-5)}, **options).ok

    assert matches("float32") and not matches("float32", tolerance=1e-6)
    assert not matches("float64") and matches("float64", tolerance=1e-4)
    assert matches("float64", floor=1e4)


def test_model_of_another_type_is_held_to_the_coarser_one():
    report = assert_matches(load("lenet").double(), capture("lenet"))
    assert report.tolerance.relative == 1e-4


@pytest.mark.parametrize("options", [{"tolerance": -1}, {"tolerance": np.nan}, {"floor": 0}, {"mode": "eval"}])
def test_bad_option(options):
    with pytest.raises(nn.ArgumentError):
        verify(load("lenet"), capture("lenet"), **options)


def cyclic():
    table = []
    table += [table, table]
    return table


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ({}, "nothing to compare"),
        ({"input": X}, "nothing to compare"),
        ({"input": X, "output": []}, "nothing to compare"),
        ({"input": X, "output": [[], []]}, "nothing to compare"),
        ({"input": X, "output": cyclic()}, "contains itself"),
        ({"input": X, "output": X, "calls": [3]}, "damaged"),
        ({"input": X, "output": X, "type": "float"}, "damaged"),
        ({"input": X, "output": X, "format": "torch7-nn capture", "version": 99}, "upgrade"),
        (FIXTURES / "lenet.t7", "The model comes first"),
    ],
)
def test_unusable_reference(reference, message):
    with pytest.raises(nn.FormatError, match=message):
        verify(nn.Identity(), reference)


def test_mode_is_suggested():
    table = capture_table("resnet") | {"mode": "saved"}
    report = verify(load("resnet").training(), table)
    assert report.first_divergence.path == "3"
    assert "--mode evaluate" in report.causes[0]
    assert verify(load("resnet").training(), table, mode="evaluate")


def test_batch_of_one_rule_is_suggested():
    norm, x = nn.SpatialBatchNormalization(1, affine=False), X.reshape(1, 1, 2, 2)
    late = {"input": x, "output": x / np.sqrt(1 + 1e-5)}  # by the running statistics, which start at 0 and 1
    assert "pass --batch-of-one" in verify(norm, late).causes[0]
    assert verify(norm, late, single_sample_uses_running_stats=True)

    checkpoint = load("checkpoint")
    checkpoint["nets"]["generator"].get(3).single_sample_uses_running_stats = True
    assert "pass --no-batch-of-one" in verify(checkpoint, capture("checkpoint")).causes[0]


def test_random_layer_in_a_gpu_capture_is_not_checked():
    table = capture_table("checkpoint") | {"type": "torch.CudaDoubleTensor", "seed": 5}
    report = assert_matches(load("checkpoint"), table)
    assert [row.label for row in report.rows if row.status == "unchecked"] == ["Dropout", "gradients"]
    with pytest.raises(nn.ArgumentError, match=r"nothing in nn\.Dropout can be compared"):
        call = {"path": [], "class": "nn.Dropout", "output": X}
        verify(nn.Dropout(), {"input": X, "output": X, "type": "torch.CudaDoubleTensor", "calls": [call]})


def test_network_is_found_by_the_capture_or_by_key():
    checkpoint = load("checkpoint")
    assert verify(checkpoint["nets"]["generator"], capture("checkpoint"))
    assert not verify(checkpoint, capture("checkpoint"), key="nets.reader")
    with pytest.raises(nn.ArgumentError, match=r"nets\.generator"):
        verify({"model": checkpoint["nets"]["generator"]}, capture("checkpoint"))


def test_model_and_random_stream_are_left_alone():
    net = load("checkpoint")["nets"]["generator"].evaluate()
    before, stream = nn.torch.serialize(net), nn.torch.getRNGState().numpy().copy()
    assert verify(net, capture("checkpoint"))
    assert verify(net)
    assert nn.torch.serialize(net) == before
    assert np.array_equal(nn.torch.getRNGState().numpy(), stream)


def test_on_cupy_stand_in(cupy):
    assert "on the GPU" in str(assert_matches(load("resnet").cuda(), capture("resnet")))
    assert_matches(load("resnet").cuda())


def test_assertion_carries_the_report():
    net = load("lenet")
    change_weight(net.get(4))
    with pytest.raises(AssertionError) as failure:
        assert_matches(net, capture("lenet"))
    assert str(failure.value) == str(verify(net, capture("lenet")))


def test_find_captures(tmp_path):
    with pytest.raises(nn.ArgumentError, match="there is no"):
        find_captures(tmp_path)
    (tmp_path / "sub").mkdir()
    pairs = [("a.net", "a.big.capture.t7"), ("a.net", "a.capture.t7"), ("sub/v1.2.t7", "sub/v1.2.ref.t7")]
    pairs = [(tmp_path / model, tmp_path / reference) for model, reference in pairs]
    for model, reference in pairs:
        model.touch()
        reference.touch()
    assert find_captures(tmp_path) == pairs
    (tmp_path / "b.capture.t7").touch()
    with pytest.raises(nn.ArgumentError, match="no model beside it"):
        find_captures(tmp_path)


@pytest.mark.parametrize(("input", "is_telling"), [([1e-12, 0], False), ([np.nan, np.nan], False), ([1.0, 0], True)])
def test_match_with_an_output_that_tells_nothing_is_noted(input, is_telling):
    report = assert_matches(nn.Identity(), {"input": np.array(input), "output": np.array(input)})
    assert ("says little" not in str(report)) == is_telling
