import json
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import nn
from nn.inspection import diff
from nn.t7 import Function, Record, Table
from nn.torch import serialize
from tests.cases.recorded import FIXTURES, recorded_case, recorded_cases
from tests.cli.running import t7
from tests.support.models import chain, mlp, randn


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def found(a, b, **options):
    changes = diff(serialize(a), serialize(b), **options).differences
    return [(change.kind, change.path, change.first, change.second) for change in changes]


def places(a, b, **options):
    return [change[:2] for change in found(a, b, **options)]


def test_exit_statuses_and_json():
    model = chain(nn.Tanh(), nn.Linear(2, 2))
    model.get(2).weight.fill(4)
    nn.save("a.t7", {"model": model, "epoch": 1})
    nn.save("same.t7", {"epoch": 1, "model": model}, "ascii")
    model.get(2).weight[1, 2] = 3.5
    nn.save("b.t7", {"model": model, "epoch": 2})
    assert "are equal." in t7("diff", "a.t7", "same.t7")
    assert t7("diff", "a.t7", "b.t7", status=1).splitlines() == [
        "field      epoch: 1 -> 2",
        "weights    model.modules[2].weight: off by up to 5.0e-01, or 1.2e-01 of the largest, in 1 of 2x2 elements",
        "",
        "a.t7 and b.t7 differ in fields, weights.",
        "Tensors compared: 2. Largest relative error: 1.2e-01, at model.modules[2].weight.",
    ]
    report = json.loads(t7("diff", "a.t7", "b.t7", "--json", status=1))
    assert (report["equal"], report["largest_error"], report["differences"][1]["absolute"]) == (False, 0.125, 0.5)
    assert "equal within 0.125" in t7("diff", "a.t7", "b.t7", "--key", "model", "--tolerance", "0.125")
    t7("diff", "a.t7", "b.t7", "--key", "model", "--tolerance", "0.12", status=1)
    Path("bad.t7").write_text("<html>")
    for arguments in ["bad.t7"], ["missing.t7"], ["b.t7", "--key", "net"], ["b.t7", "--tolerance", "nan"]:
        t7("diff", "a.t7", *arguments, status=2)


def test_a_bare_network_stands_for_the_key():
    model = mlp()
    assert found({"model": model}, model, key="model") == []


def test_a_run_and_a_backward_pass_are_no_difference():
    for name in "lenet", "graph":
        model, x = nn.load(FIXTURES / f"{name}.t7").evaluate(), nn.load(FIXTURES / f"{name}.capture.t7")["input"]
        used = model.clone()
        used.backward(x, used.forward(x))
        assert found(model.clearState(), used) == []


@pytest.mark.parametrize("mode", ["training", "evaluate"])
@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: nn.LinearWeightNorm(30, 20), 0),
        (lambda: nn.WeightNorm(nn.Linear(30, 20)), 0),
        (lambda: nn.MapTable(nn.Linear(30, 20)), 3),
        (lambda: nn.MapTable(nn.Linear(30, 20), False), 3),
    ],
)
def test_what_is_derived_from_the_parameters_is_no_difference(make, count, mode):
    fresh = getattr(make(), mode)()
    used = fresh.clone()
    used.forward([randn(2, 30)] * count or randn(2, 30))
    assert found(fresh, used) == found(used, used.clone().clearState()) == []
    assert found(used, used.clone().float(), ignore_type=True) == []
    used.parameters()[0][0].add(1)
    assert {kind for kind, _ in places(fresh, used)} == {"weights"}


def test_a_copy_or_a_stored_weight_that_changes_the_output_is_a_difference():
    mapped = nn.MapTable(nn.BatchNormalization(2)).resize(2)
    mapped.get(2).running_mean.fill(1)
    assert places(mapped, mapped.clone().clearState()) == [("weights", "modules[2].running_mean")]
    assert places(nn.MapTable(nn.Tanh()), nn.MapTable(nn.Tanh(), False)) == [("field", "shared")]
    layer = nn.LinearWeightNorm(3, 2).evaluate()
    other = layer.clone()
    other.weight.add(1)
    assert places(layer, other) == [("weights", "weight")]


def test_every_kind_of_value_equals_itself():
    for case in recorded_cases(["format"]):
        assert diff(case.path, case.path).equal, case


def test_an_added_layer_is_one_difference():
    layers = [nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 1)]
    assert found(chain(*layers), chain(layers[0], nn.Dropout(), *layers[1:])) == [
        ("structure", "modules[2]", "nil", "nn.Dropout")
    ]
    assert {kind for kind, _ in places(chain(*layers), chain(*layers[:2], layers[4]))} == {"structure"}
    assert len(found(chain(*layers), chain(*layers[:2], layers[4]))) == 2
    assert found(chain(*layers), chain(*layers[:3], nn.Tanh(), layers[4])) == [
        ("structure", "modules[4]", "nn.ReLU", "nn.Tanh")
    ]


def test_fields_shapes_and_missing_tensors():
    assert found(nn.SpatialMaxPooling(2, 2), nn.SpatialMaxPooling(2, 2).ceil()) == [
        ("field", "ceil_mode", "false", "true")
    ]
    assert found(nn.View(2, 3), nn.View(3, 2)) == [("field", "size", "[2, 3]", "[3, 2]")]
    assert places(nn.Linear(2, 3), nn.Linear(3, 3, False)) == [("structure", "bias"), ("structure", "weight")]
    assert places({"a": True, "b": "1", "c": 2**40}, {"a": 1, "b": 1, "c": 2**40 + 1}, tolerance=0.1) == [
        ("field", key) for key in "abc"
    ]


def test_running_statistics_count():
    a = nn.BatchNormalization(2)
    b = a.clone()
    b.forward(randn(4, 2))
    assert places(a, b) == [("weights", "running_mean"), ("weights", "running_var")]


def test_wiring():
    def graph(order):
        x, y = nn.Identity()(), nn.Identity()()
        model = nn.gModule([x, y], [nn.CSubTable()([x, y])])
        inputs = next(node.data.mapindex for node in model.forwardnodes if isinstance(node.data.module, nn.CSubTable))
        inputs[1], inputs[2] = [inputs[place] for place in order]
        return model

    assert found(graph([1, 2]), graph([1, 2])) == []
    assert found(graph([1, 2]), graph([2, 1])) == [
        ("structure", "modules[3]", "takes {modules[1], modules[2]}", "takes {modules[2], modules[1]}")
    ]


def test_sharing():
    layer = nn.Linear(2, 2)
    assert found(chain(layer, layer.clone("weight")), chain(layer, layer.clone())) == [
        ("structure", "modules[2].weight", "the same as modules[1].weight", "its own")
    ]
    assert ("structure", "modules[2]") in places(chain(layer, layer), chain(layer, layer.clone()))


@pytest.mark.parametrize("name", ["cudnn-resnet-1", "cudnn-half-1", "cunn-gModule-1", "DataParallelTable-1"])
def test_a_gpu_file_and_its_cpu_copy_differ_only_in_type(name):
    path = recorded_case(f"gpu/{name}").path
    for copy in nn.load(path), nn.contrib.to_stock(nn.load(path)).value:
        nn.save("cpu.t7", copy)
        assert "differ only in type." in t7("diff", path, "cpu.t7", status=1)
        t7("diff", "cpu.t7", path, "--ignore-type")
    copy.parameters()[0][0].add(1)
    assert [change.kind for change in diff(path, serialize(copy), ignore_type=True).differences] == ["weights"]


def test_a_cast_is_only_a_type():
    model = mlp()
    assert {kind for kind, _ in places(model, model.clone().float())} == {"type"}


def test_no_tolerance_excuses_nan_infinity_or_whole_numbers():
    odd = np.array([np.nan, np.inf, 1])
    assert found(odd, odd.copy()) == []
    for a, b in (odd, odd[::-1]), (odd, -odd), (np.array([2**62]), np.array([2**62 + 1])):
        result = diff(serialize(a), serialize(b), tolerance=10)
        assert [change.kind for change in result.differences] == ["weights"]
        json.dumps(result.to_dict(), allow_nan=False)


def test_long_lists_of_numbers_are_compared_as_a_whole():
    losses = [step / 7 for step in range(100)]
    assert places({"losses": losses}, {"losses": [2 * loss for loss in losses]}) == [("weights", "losses")]


def test_unknown_classes_functions_and_cycles():
    def value(gain, code):
        table = Table(layer=Record("my.Layer", 1, [Table(weight=randn(2), gain=gain)]), call=Function(code, [gain]))
        table["self"], table["agent"] = table, Record("my.Agent", 1, [Table(gain=gain)])
        return table

    assert found(value(1, b"a"), value(1, b"a")) == []
    paths = [path for _, path in places(value(1, b"a"), value(2, b"b"))]
    assert paths == ["agent.gain", "call", "call.upvalues[1]", "layer.gain"]


def test_depth_meets_no_recursion_limit():
    a, b = (reduce(lambda inner, _: [inner], range(3000), leaf) for leaf in (1, 2))
    assert len(found(a, b)) == 1


def test_text_stays_text():
    nn.save("a.t7", {"\x1b[2J\n": "\x9b"}), nn.save("b.t7", {"\x1b[2J\n": "\u202e"})
    assert [line.isprintable() for line in t7("diff", "a.t7", "b.t7", status=1).splitlines()] == [True] * 4


def test_the_length_of_a_sequencers_last_input_is_no_difference():
    fresh = chain(nn.Sequencer(chain(nn.Linear(3, 3), nn.GRU(3, 3))), nn.BiSequencer(nn.GRU(3, 3)))
    used = fresh.clone()
    used.forward(list(randn(4, 2, 3)))
    assert found(fresh, used) == []
    for layer in nn.GRU(3, 3), nn.Repeater(nn.Tanh(), 2):  # here rho is a setting
        assert ("field", "rho") in places(layer, layer.clone().maxBPTTstep(7))
        assert not [path for _, path in places(layer, layer.clone().maxBPTTstep(7)) if "seqlen" in path]
