"""Which files run, and what they can reach."""

import signal
import sys

import pytest

import nn
from nn.lua import LuaError, Project
from tests.lua.recorded import PROJECT, model_file, saved_as

X = nn.torch.Tensor([0])


def constant(value, name="nn.Mine"):
    return f"local C = torch.class('{name}', 'nn.Module')\nfunction C:updateOutput() return {value} end\n"


def run(write, source):
    file = write("main.lua", source)
    return Project(file.parent).run(file)


def test_only_the_files_that_are_needed_run():
    project = Project(PROJECT)
    nn.load(model_file("net"), lua=project)
    assert {file.stem for file in project.files} == {"Gate", "SignLinear", "Damped", "Residual"}


def test_two_files_that_define_a_class(write):
    first, second = write("a/Mine.lua", constant(1)), write("b/Mine.lua", constant(2))
    folder = first.parents[1]
    with pytest.raises(LuaError, match=r"(?s)several files define nn\.Mine.*a.Mine\.lua.*b.Mine\.lua"):
        nn.load(saved_as("nn.Mine"), lua=[folder])
    models = [nn.load(saved_as("nn.Mine"), lua=[folder, file]) for file in (first, second)]
    assert [model.forward(X) for model in models] == [1, 2]
    write("b/Mine.lua", constant(1))
    assert nn.load(saved_as("nn.Mine"), lua=[folder]).forward(X) == 1


@pytest.mark.parametrize(
    "rival",
    [
        "-- " + constant(2).replace("\n", " "),
        f"--[==[ ]]\n{constant(2)}]==]",
        f"usage = [[{constant(2)}]]",
        constant(2) + "local cmd = torch.CmdLine()",
        constant(2) + "for i = 1, 9 do model:backward(x, y) end",
        constant(2) + "torch.class('nn.Module')",
    ],
)
def test_comments_scripts_and_copies_of_nn_are_no_rivals(write, rival):
    write("other/rival.lua", rival)
    assert nn.load(saved_as("nn.Mine"), lua=write("Mine.lua", constant(1)).parent).forward(X) == 1


def test_a_package_that_is_built_in_gives_only_its_other_classes(write):
    folder = write("Layers.lua", constant(1, "nn.Tanh")).parent
    write("Mine.lua", constant(2))
    tanh = nn.torch.serialize(nn.Tanh())
    assert nn.load(tanh, lua=folder).forward(X) == 1
    write("rocks/dpnn-scm-1.rockspec", "")
    assert type(nn.load(tanh, lua=folder)) is nn.Tanh
    assert nn.load(saved_as("nn.Mine"), lua=folder).forward(X) == 2


def test_a_class_in_the_training_script(write):
    script = write("train.lua", constant(1) + "local cmd = torch.CmdLine()")
    with pytest.raises(LuaError, match=r"train\.lua, which is not run because it is a script"):
        nn.load(saved_as("nn.Mine"), lua=script.parent)


def test_a_self_test_makes_no_script(write):
    file = write("Mine.lua", constant(1) + "if false then nn.Mine():backward(x, y) end")
    assert nn.load(saved_as("nn.Mine"), lua=file.parent).forward(X) == 1


def test_a_global_function_is_taken_only_from_a_file_of_definitions(write):
    folder = write("Mine.lua", constant("helper()")).parent
    write("util.lua", "function helper() return 3 end\ntrain()")
    with pytest.raises(LuaError, match="global 'helper'"):
        nn.load(saved_as("nn.Mine"), lua=folder).forward(X)
    write("util.lua", "require 'nn'\nlocal three = 3\nfunction helper() return three end")
    assert nn.load(saved_as("nn.Mine"), lua=folder).forward(X) == 3


def test_a_member_of_the_projects_package_is_found_by_its_path(write):
    write("pack/utils/Numbers.lua", "return {four = 4}")
    folder = write("pack/Mine.lua", constant("pack.utils.Numbers.four", "pack.Mine")).parents[1]
    assert nn.load(saved_as("pack.Mine"), lua=folder).forward(X) == 4


def test_a_script_that_is_named_stops_at_its_command_line():
    with pytest.raises(LuaError, match=r"train\.lua:\d+: a script that reads the command line is not run"):
        Project([PROJECT, PROJECT / "train.lua"])


def test_a_class_that_is_no_module_need_not_load(write):
    folder = write("Loader.lua", "torch.class('Loader'); io.open('data')").parent
    assert isinstance(nn.load(nn.torch.serialize(nn.t7.Record("Loader", 1, [{"n": 1}])), lua=folder), nn.t7.Record)


@pytest.mark.parametrize(
    "text",
    [b"\xef\xbb\xbf%s", b"#!/usr/bin/env th\r\n%s", b"-- caf\xe9\r\n%s", b"-- note\r%s"],
    ids=["BOM", "shebang", "Latin-1", "CR"],
)
def test_source_as_editors_save_it(write, text):
    folder = write("my layers/Mine.lua", text % constant(1).replace("\n", "\r\n").encode()).parents[1]
    assert nn.load(saved_as("nn.Mine"), lua=folder).forward(X) == 1


@pytest.mark.parametrize(
    "call",
    ["require 'lib.value'", "require 'lib/value'", "require 'project.lib.value'", "require 'lib'",
     "dofile 'lib/value.lua'", "paths.dofile './lib/value.lua'"],
)  # fmt: skip
def test_ways_to_load_a_file(write, call):
    write("lib/value.lua", "return 5")
    write("lib/init.lua", "return include('value.lua')")
    assert run(write, f"return {call}") == 5


def test_an_absent_package_fails_when_it_is_used(write):
    with pytest.raises(LuaError, match=r"main\.lua:3: cutorch\.synchronize needs the package cutorch"):
        run(write, "require 'cutorch'\nlocal wait = cutorch.synchronize\nwait()")


@pytest.mark.parametrize("use", ["checked()", "library.run()"])
def test_a_declaration_for_an_absent_package_fails_when_it_is_used(write, use):
    source = f"""
    local ffi, argcheck = require 'ffi', require 'argcheck'
    ffi.cdef 'void run();'
    local library, checked = ffi.load 'own', argcheck{{call = function() end}}
    return function() {use} end, (pcall(ffi.load, 'own'))
    """
    function, is_there = nn.lua.Project().run(write("declares.lua", source))
    assert is_there is False
    with pytest.raises(nn.lua.LuaError, match=r"declares\.lua:5: .* needs the package (ffi|argcheck)"):
        function()


def test_bad_paths_and_source(write, tmp_path):
    with pytest.raises(nn.ArgumentError, match="nowhere does not exist"):
        Project(tmp_path / "nowhere")
    with pytest.raises(LuaError, match=r"project/main\.lua:2: unexpected symbol"):
        run(write, "x = 1\nx = = 2")
    with pytest.raises(LuaError, match=r"main\.lua:1: nn\.Mine derives from nn\.Absent"):
        run(write, "torch.class('nn.Mine', 'nn.Absent')")


def test_without_lupa(monkeypatch):
    monkeypatch.setitem(sys.modules, "lupa", None)
    with pytest.raises(nn.MissingPackageError, match=r"\[lua\]"):
        Project(PROJECT)


# Confinement


@pytest.mark.parametrize(
    "name",
    ["os", "io", "debug", "python", "ffi", "jit", "load", "loadstring", "loadfile", "string.dump", "('').dump",
     "package.loadlib", "torch.save", "image.save", "image.load", "torch.DiskFile",
     "torch.as_tensor", "nn.export", "nn.register"],
)  # fmt: skip
def test_what_is_withheld(write, name):
    assert run(write, f"require 'os'; require 'io'; return {name}") is None


def test_python_objects_are_inert(write):
    project = Project()
    project["thing"] = sys.stdout
    with pytest.raises(LuaError, match="attempt to use a Python"):
        project.run(write("main.lua", "return thing.write"))


def test_nothing_outside_the_folders_is_read(write, tmp_path):
    (tmp_path / "outside.lua").write_text("return 1")
    nn.save(tmp_path / "outside.t7", 1)
    nn.save(write("inside.t7", ""), 2)
    assert run(write, "return torch.load('inside.t7')") == 2
    (tmp_path / "project" / "link.lua").symlink_to(tmp_path / "outside.lua")
    for source in "dofile '../outside.lua'", "dofile 'link.lua'", "torch.load '../outside.t7'":
        with pytest.raises(LuaError, match="inside the named folders"):
            run(write, source)
    assert run(write, "return (pcall(require, '../outside'))") is False


def test_bytecode_is_refused(write):
    from lupa import lua52

    with pytest.raises(LuaError, match=r"main\.lua: attempt to load a binary chunk"):
        run(write, lua52.LuaRuntime(encoding=None).eval("string.dump(function() return 1 end)"))


def test_a_stored_function_stays_inert(write):
    """Torch7 would run these bytes, since it loads them as it would source."""
    data = saved_as("nn.Mine", hook=nn.t7.Function(b"return 1", {}))
    model = nn.load(data, lua=write("Mine.lua", constant("self.hook()")))
    with pytest.raises(nn.UnsupportedError, match="never run"):
        model.forward(X)


def test_print_goes_to_the_standard_error_as_text(write, capsys):
    run(write, r"print('a\27[2J')")
    assert capsys.readouterr() == ("", "a\\x1b[2J\n")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
@pytest.mark.parametrize(
    "loop",
    [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "while true do xpcall(function() torch.ones(2):sum() end, function() end) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
    ],
)
def test_ctrl_c_stops_an_endless_loop(write, loop):
    project, file = Project(), write("loop.lua", loop)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            project.run(file)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert project.run(write("next.lua", "return pcall(error, 'caught')")) == (False, "caught")
