"""Graphs that are built in Python are the ones that nngraph builds."""

import shutil
import subprocess

import numpy as np
import pytest

import nn
from tests.cases.recorded import only, read_with_torchfile
from tests.support.models import randn


def rebuilt(graph):
    """The same modules, wired anew through the calls that a Lua program makes."""
    start, count = graph.innode.data, graph.input_count()
    nodes, parts, inputs = {}, {}, {}

    def sources(data):
        return [data.mapindex[i + 1] for i in range(len(data.mapindex) // 2)]

    def feeds_on_input(data):
        return data is start or (count > 1 and data.selectindex and sources(sources(data)[0]) == [start])

    for data in (node.data for node in graph.forwardnodes):
        if data.module is not None and feeds_on_input(sources(data)[0]):
            nodes[data] = inputs[sources(data)[0].selectindex or 1] = data.module()
        elif data.module is not None:
            nodes[data] = data.module([nodes[source] for source in sources(data)])
        elif data.nSplitOutputs and sources(data)[0] in nodes:
            parts[data] = nodes[sources(data)[0]].split(data.nSplitOutputs)
        elif data.selectindex and sources(data)[0] in parts:
            nodes[data] = parts[sources(data)[0]][data.selectindex - 1]
    return nn.gModule([inputs[i + 1] for i in range(count)], [nodes[data] for data in sources(graph.outnode.data)])


def order(nodes):
    return [(node.id, node.data.module, node.data.selectindex, node.data.nSplitOutputs) for node in nodes]


@only(lambda case: case.group == "graph" and isinstance(case.load(), nn.gModule))
def test_built_as_in_lua(case):
    lua = case.load()
    ours = rebuilt(lua)
    assert order(ours.forwardnodes) == order(lua.forwardnodes)
    assert order(ours.backwardnodes) == order(lua.backwardnodes)
    case.replay(nn.torch.deserialize(nn.torch.serialize(ours)))


def gated():
    x, y = nn.Identity()(), -nn.Linear(3, 4)
    value, gate = nn.SplitTable(2)(nn.View(-1, 2, 4)(nn.Linear(3, 8)(x).annotate(name="wide"))).split(2)
    hidden = nn.CMulTable()([value, gate - nn.Sigmoid()]).annotate({"name": "hidden"})
    return nn.gModule([x, y], [[hidden, y] - nn.CSubTable(), hidden])


def test_split_and_operators():
    graph, x, y = gated(), randn(5, 3), randn(5, 3)[::-1]
    wide = graph.named_nodes()["wide"].data.module
    (narrow,) = set(graph.findModules("nn.Linear")[0]) - {wide}
    sums = x @ wide.weight.numpy().T + wide.bias.numpy()
    hidden = sums[:, :4] / (1 + np.exp(-sums[:, 4:]))
    for output in graph.forward([x, y]), graph.predict([x, y]):
        np.testing.assert_allclose(output[0], hidden - y @ narrow.weight.numpy().T - narrow.bias.numpy())
        np.testing.assert_allclose(output[1], hidden)


def test_annotations_are_saved():
    graph = gated()
    graph.named_nodes()["hidden"].annotate(description="after the gate")
    notes = nn.torch.deserialize(nn.torch.serialize(graph)).named_nodes()["hidden"].data.annotations
    assert notes["description"] == "after the gate"
    assert notes["_debugLabel"].startswith("[test_building.py]:")


def test_nest_gives_nested_tables():
    a, b = nn.Identity()(), nn.Identity()()
    output = nn.gModule([a, b], [nn.nest([b, [a], [a, b]])]).predict([np.ones(1), np.zeros(1)])
    assert output == [[0], [[1]], [[1], [0]]]


def test_calling_with_data_runs_the_module():
    np.testing.assert_array_equal(nn.ReLU()(np.array([-1.0, 2])), [0, 2])


def test_fields_inside_a_node_can_be_set():
    x = nn.MulConstant(2)()
    graph = nn.gModule([x], [x])
    assert graph.predict(np.ones(1)) == 2
    graph.forwardnodes[1].data.module.constant_scalar = 5
    assert graph.predict(np.ones(1)) == 5


def test_replace_reaches_the_nodes():
    x = nn.Identity()()
    graph = nn.gModule([x], [nn.Sequential().add(nn.Tanh())(nn.Tanh()(x))])
    graph.predict(np.ones(1))
    graph.replace(lambda module: nn.AddConstant(1) if isinstance(module, nn.Tanh) else module)
    assert graph.forward(np.ones(1))[1] == graph.predict(np.ones(1)) == 3
    assert not graph.findModules("nn.Tanh")[0]


@pytest.mark.skipif(not shutil.which("th"), reason="needs Torch7")
def test_torch7_runs_a_saved_graph(tmp_path):
    graph, inputs = gated(), [nn.torch.randn(5, 3), nn.torch.randn(5, 3)]
    nn.save(tmp_path / "in.t7", [graph, inputs])
    (tmp_path / "run.lua").write_text("""
        require 'nngraph'
        local graph, inputs = unpack(torch.load('in.t7'))
        local _, gradient = graph:getParameters()
        local output = graph:forward(inputs)
        torch.save('out.t7', {output[1], graph:backward(inputs, output)[1], gradient})""")
    subprocess.run(["th", "run.lua"], cwd=tmp_path, check=True)
    gradient, output = graph.getParameters()[1], graph.forward(inputs)
    ours = output[0], graph.backward(inputs, output)[0], gradient
    for got, want in zip(ours, read_with_torchfile(tmp_path / "out.t7"), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)
