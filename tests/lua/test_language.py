"""The same Lua gives the same values here and on real Torch7."""

import pytest

import nn
from tests.cases.recorded import FIXTURES, assert_close, read_with_torchfile
from tests.lua.recorded import MODELS, PROJECT

RECORDED = read_with_torchfile(MODELS / "snippets.t7")


@pytest.mark.parametrize("name", sorted(RECORDED.keys() - {"definition"}))
def test_snippet(name):
    snippets = nn.lua.Project().run(FIXTURES.parent / "utils" / "recorder" / "lua_snippets.lua")
    nn.torch.manualSeed(1)
    assert_close(snippets[name](), RECORDED[name], 1e-12)


def test_a_definition_draws_torch7s_weights():
    nn.torch.manualSeed(1)
    model = nn.lua.build(PROJECT / "models" / "net.lua", {"width": 5, "depth": 2}, lua=PROJECT)
    assert_close(model.getParameters()[0], RECORDED["definition"], 1e-14)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("return nn.Linear(2, 3)", {}),
        ("model = nn.Linear(opt.size, 3):cuda()", {"globals": {"opt": {"size": 2}}}),
        ("return {model = nn.Linear(..., 3), rate = 0.1}", {}),
        ("return function(n) return nn.Linear(n, 3), nn.MSECriterion() end", {}),
        ("return {make = function(n) return nn.Linear(n, 3) end}", {"function": "make"}),
        ("function make(n) return nn.Linear(n, 3) end", {"function": "make"}),
    ],
)
def test_forms_of_definition(write, source, options):
    assert nn.lua.build(write("model.lua", source), 2, **options).weight.shape == (3, 2)


def test_a_definition_that_gives_no_module(write):
    file = write("model.lua", "return {make = function() end}")
    with pytest.raises(nn.lua.LuaError, match=r"gives no module.*among: make"):
        nn.lua.build(file)
    with pytest.raises(nn.lua.LuaError, match="defines no function other"):
        nn.lua.build(file, function="other")


def test_kernels_from_before_thnn(write):
    file = write(
        "old.lua", "local m, x = nn.Module(), ...; m.negval = 0.5; x.nn.LeakyReLU_updateOutput(m, x); return m"
    )
    assert nn.lua.Project().run(file, nn.torch.Tensor([-4, 1])).output.totable() == [-2, 1]


def test_objects_keep_their_identity_across_collections(write):
    source = """
    local kept = {}
    for i = 1, 3000 do
       local x = torch.Tensor(1):fill(i)
       if i % 10 == 0 then kept[i] = x end
    end
    local wrong = 0
    for i, x in pairs(kept) do wrong = wrong + (x[1] == i and x:contiguous() == x and 0 or 1) end
    return wrong
    """
    assert nn.lua.Project().run(write("many.lua", source)) == 0
