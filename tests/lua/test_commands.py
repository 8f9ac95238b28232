"""`--lua`, `t7 build`, and the exports."""

import json

import numpy as np
import pytest

import nn
from tests.cases.recorded import assert_close, read_with_torchfile
from tests.cli.running import t7
from tests.lua.recorded import MODELS, PROJECT, load, model_file, reference, reference_file


def test_the_error_for_an_unknown_class_mentions_lua():
    with pytest.raises(nn.UnsupportedError, match=r"lua=\[FOLDER\].*--lua FOLDER"):
        nn.load(model_file("gate")).forward(nn.torch.ones(1, 4))


def test_inspect():
    assert "Not supported (--lua" in t7("inspect", model_file("net"), status=(0, 2))
    text = t7("inspect", model_file("net"), "--lua", PROJECT, "--input-shape", "3x4")
    assert "Not supported" not in text
    assert all(part in text for part in ("demo.Gate", "3x5", "Lua files run", "Residual.lua"))


def test_verify_names_the_layer(write):
    assert "Lua files run" in t7("verify", model_file("net"), reference_file("net"), "--lua", PROJECT)
    wrong = write("Damped.lua", (PROJECT / "layers" / "Damped.lua").read_text().replace("0.25", "0.5"))
    t7("verify", model_file("net"), reference_file("net"), "--lua", PROJECT, "--lua", wrong, status=1)


def test_run(tmp_path):
    ref = reference("net")
    np.save(tmp_path / "x.npy", ref["input"])
    t7("run", model_file("net"), tmp_path / "x.npy", "-o", tmp_path / "y.npy", "--lua", PROJECT)
    assert_close(np.load(tmp_path / "y.npy"), ref["output"], 1e-5)


def test_build(tmp_path):
    options = "--option", "width=5", "--option", "depth=2", "--seed", 1, "--lua", PROJECT
    t7("build", PROJECT / "models" / "net.lua", tmp_path / "net.t7", *options)
    weights = nn.load(tmp_path / "net.t7", lua=PROJECT).getParameters()[0]
    assert_close(weights, read_with_torchfile(MODELS / "snippets.t7")["definition"], 1e-14)


def test_build_with_arguments_and_a_global(write, tmp_path):
    file = write("model.lua", "function make(sizes) return nn[opt.layer](unpack(sizes)) end")
    options = "--function", "make", "--arg", json.dumps([2, 3]), "--global", "opt", "--option", "layer=Linear"
    t7("build", file, tmp_path / "m.t7", *options)
    assert nn.load(tmp_path / "m.t7").weight.shape == (3, 2)
    t7("build", file, file, *options, status=2)
    assert file.read_text().startswith("function")


@pytest.mark.parametrize("name", ["gate", "net", "packed", "recurrent"])
def test_onnx(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    ref = reference(name)
    inputs, outputs = (
        [np.float32(x) for x in (v if isinstance(v, list) else [v])] for v in (ref["input"], ref["output"])
    )
    nn.export.to_onnx(load(name).float(), inputs if len(inputs) > 1 else inputs[0], tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(str(tmp_path / "m.onnx"))
    assert_close(session.run(None, {i.name: x for i, x in zip(session.get_inputs(), inputs)}), outputs, 1e-4)


def test_pytorch_trains_as_torch7():
    torch = pytest.importorskip("torch")
    ref = reference("gate")
    net = nn.export.to_pytorch(load("gate"), ref["input"])
    net(torch.from_numpy(ref["input"])).backward(torch.from_numpy(ref["gradOutput"]))
    assert_close(
        [weight.grad.numpy().ravel() for weight in net.parameters()], [np.ravel(g) for g in ref["gradParameters"]], 1e-8
    )


def test_what_depends_on_the_data_is_refused_with_its_line(tmp_path):
    pytest.importorskip("onnx")
    with pytest.raises(nn.ExportError, match=r"project/layers/Limit\.lua:6: "):
        nn.export.to_onnx(load("limit"), reference("limit")["input"], tmp_path / "m.onnx")


def test_an_export_leaves_nothing_in_a_files_own_buffer(write, tmp_path):
    pytest.importorskip("onnx")
    source = """
    local Twice, buffer = torch.class('nn.Twice', 'nn.Module'), nil
    function Twice:updateOutput(x)
       buffer = buffer or x.new()
       return buffer:mul(x, 2):clone()
    end
    return nn.Twice():float()
    """
    model, x = nn.lua.build(write("Twice.lua", source)), np.ones(2, np.float32)
    nn.export.to_onnx(model, x, tmp_path / "m.onnx")
    assert_close(model.forward(x), 2 * x, 0)


CASTS = """
local Casts = torch.class('nn.Casts', 'nn.Module')
function Casts:updateOutput(x)
   local layer = nn.CMul(2)
   layer.weight:fill(3)
   %s
   self.output = layer:type(x:type()):forward(x)
   return self.output
end
return nn.Casts():float()
"""


def test_a_forward_pass_may_cast_a_module_that_it_makes(write, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    x = np.float32([[1, 2]])
    nn.export.to_onnx(nn.lua.build(write("Casts.lua", CASTS % "")), x, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(str(tmp_path / "m.onnx"))
    assert_close(session.run(None, {session.get_inputs()[0].name: 2 * x}), [6 * x], 0)
    shares = nn.lua.build(write("Casts.lua", CASTS % "layer.first = layer.weight:narrow(1, 1, 1)"))
    with pytest.raises(nn.ExportError, match=r"Casts\.lua:7: casts tensors that share memory"):
        nn.export.to_onnx(shares, x, tmp_path / "m.onnx")
