"""A Lua class is a full module."""

import copy
import gc
import pickle
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nn
from tests.cases.recorded import FIXTURES, assert_close
from tests.lua.recorded import NAMES, PROJECT, load, model_file, reference, reference_file

WAYS = {
    "loaded": lambda model: model,
    "saved": lambda model: nn.load(nn.torch.serialize(model), lua=PROJECT),
    "saved as text": lambda model: nn.load(nn.torch.serialize(model, "ascii"), lua=PROJECT),
    "cloned": lambda model: model.clone(),
    "deep-copied": copy.deepcopy,
    "pickled": lambda model: pickle.loads(pickle.dumps(model)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", NAMES)
def test_torch7s_numbers(name, way):
    nn.testing.assert_matches(WAYS[way](load(name)), reference_file(name))


@pytest.mark.parametrize("name", ["gate", "limit", "net", "packed", "recurrent"])
def test_predict_leaves_the_model_as_it_was(name):
    model, ref = load(name), reference(name)
    before = nn.torch.serialize(model)
    assert_close(model.predict(ref["input"]), ref["output"], 1e-5)
    assert nn.torch.serialize(model) == before


def test_predict_on_several_threads():
    model, ref = load("net"), reference("net")
    with ThreadPoolExecutor(4) as pool:
        for output in pool.map(model.predict, [ref["input"]] * 16):
            assert_close(output, ref["output"], 1e-5)


def test_own_write_gives_torch7s_bytes():
    written = nn.torch.serialize(load("packed").get(1))
    assert written[written.index(b"V 2") :] in model_file("packed").read_bytes()


def test_cast_reaches_the_override_and_gives_the_module():
    model, ref = load("recurrent"), reference("recurrent")
    model.forward(ref["input"])
    assert model.type(type="torch.FloatTensor") is model
    assert (model.type(), model.clones) == ("torch.FloatTensor", [])
    output = model.forward([x.astype(np.float32) for x in ref["input"]])
    assert_close(output, [y.astype(np.float32) for y in ref["output"]], 1e-5)


def test_on_the_gpu(cupy):
    ref = reference("net")
    output = nn.load(model_file("net"), lua=PROJECT, device="cuda").forward(nn.torch.as_tensor(ref["input"]).cuda())
    assert output.type() == "torch.CudaTensor"
    assert_close(output.float(), ref["output"], 1e-5)


def test_methods_that_lua_defines_or_replaces():
    model, x = load("gate"), nn.torch.ones(2, 4)
    model.forward(x)
    assert model.clearState() is model
    assert (model.gate.dim(), model.output.dim()) == (0, 0)
    assert (str(model), model.gain(x).shape) == ("demo.Gate(4)", (2, 4))
    assert nn.torch.isTypeOf(load("net").get(3), "demo.Residual")
    with pytest.raises(AttributeError, match=r"demo\.Gate has no field or method 'missing'"):
        model.missing()


def test_forward_may_give_several_results(write):
    source = "local C = torch.class('Pair', 'nn.Module'); function C:forward(x) return x, 2 end; return Pair()"
    assert nn.lua.build(write("Pair.lua", source)).forward(1) == (1, 2)


def test_flat_parameters_train_the_model():
    model, ref = load("gate"), reference("gate")
    model.getParameters()[0].zero()
    assert_close(model.forward(ref["input"]), ref["input"] / 2, 1e-12)


def test_lua_class_is_a_graph_node():
    x, ref = nn.Identity()(), reference("gate")
    assert_close(nn.gModule([x], [load("gate")(x)]).forward(ref["input"]), ref["output"], 1e-12)


def test_a_namesake_leaves_the_built_in_class_alone():
    ours = load("recurrent")
    assert type(nn.load(FIXTURES / "torch_rnn.t7")["model"]) is nn.LanguageModel is not type(ours)
    assert isinstance(nn.load(model_file("gate")), nn.UnknownModule)


def test_patches_and_default_type_belong_to_one_project(write):
    patch = write(
        "patch.lua",
        "torch.setdefaulttensortype('torch.FloatTensor')\nfunction nn.Tanh:updateOutput(x) return torch.Tensor{7} end",
    )
    data, x = nn.torch.serialize(nn.Sequential().add(nn.Tanh())), nn.torch.zeros(1)
    patched = nn.load(data, lua=patch)
    for model in patched, pickle.loads(pickle.dumps(patched)):
        assert_close(model.forward(x), np.float32([7]), 0)
    assert_close(nn.load(data).forward(x), np.float64([0]), 0)
    assert nn.torch.getdefaulttensortype() == "torch.DoubleTensor"


def test_a_model_of_built_in_classes_keeps_them():
    project = nn.lua.Project(PROJECT)
    model = nn.load(FIXTURES / "lenet.t7", lua=project)
    assert all(type(module) is getattr(nn, module.label()) for module in model.listModules())
    assert project.files == []


def test_errors_give_the_modules_path_and_the_line():
    model = nn.Sequential().add(load("gate"))
    with pytest.raises(nn.ShapeError, match=r"Sequential\[1\] > demo\.Gate: project/layers/Gate\.lua:\d+: cannot exp"):
        model.forward(nn.torch.ones(2, 5))
    model.get(1).gate = None
    with pytest.raises(
        nn.lua.LuaError, match=r"demo\.Gate: project/layers/Gate\.lua:20: attempt to index field 'gate'"
    ):
        model.forward(nn.torch.ones(2, 4))


def test_a_function_made_by_lua_is_not_dropped_in_saving(write):
    model = nn.lua.build(write("m.lua", "model = nn.Linear(1, 1); model.accGradParameters = function() end"))
    with pytest.raises(nn.FormatError, match=r"accGradParameters: a Lua function .* cannot be saved"):
        nn.torch.serialize(model)


def test_dropping_the_model_frees_it():
    model = load("gate")
    model.forward(nn.torch.ones(2, 4))
    weight = weakref.ref(model.weight)
    del model
    gc.collect()
    assert weight() is None


def test_small_tensors_do_not_pile_up():
    """Each step leaves tensors that only Lua's collector can free."""
    model, x = load("criterion"), nn.torch.randn(2)
    roots = []
    for _ in range(2500):
        model.forward(x, x)
        roots.append(weakref.ref(model.root))
    assert 0 < sum(root() is not None for root in roots) < 1000


@pytest.mark.slow
def test_memory_stays_flat():
    model, x = load("criterion"), nn.torch.randn(50_000)
    tracemalloc.start()
    try:
        for _ in range(1000):
            model.forward(x, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40e6  # of the 400 MB that the steps make


@pytest.mark.slow
def test_pickle_opens_in_another_process():
    program = "import nn, pickle, sys; nn.testing.assert_matches(pickle.load(sys.stdin.buffer), sys.argv[1])"
    subprocess.run([sys.executable, "-c", program, reference_file("net")], input=pickle.dumps(load("net")), check=True)
