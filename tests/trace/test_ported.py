"""A class that is written as in Lua, with tensor methods, is recorded and exported.

The reference is the class's own forward pass, whose tensor maths tests/torch holds to Torch7's.
"""

import numpy as np
import pytest

import nn
from nn import torch
from nn.core.recording import record
from tests.support.runtimes import onnx_runtime


class Ported(nn.Module):
    """Runs lines in which `x` is a batch x 4 input. The last gives the output."""

    def __init__(self, *programs):
        super().__init__()
        self.programs = list(programs)
        self.weight, self.gradWeight = torch.linspace(-1, 2, 12).view(3, 4), torch.zeros(3, 4)
        self.table, self.order, self.buffer = torch.Tensor([2, 0.5, -1, 3]), [3, 1], torch.Tensor()

    def updateOutput(self, input):
        self.output = []
        for program in self.programs:
            scope = {"torch": torch, "self": self, "x": input.clone(), "w": self.weight, "r": input.new()}
            statements, _, expression = program.rpartition(";")
            exec(statements.replace(";", "\n"), scope)
            self.output.append(eval(expression, scope).typeAs(input).clone())
        return self.output


def batch(size):
    return np.random.default_rng(size).uniform(-0.9, 0.9, (size, 4)).astype(np.float32)


def forward(model, x):
    return [np.array(y) for y in model.clone().forward(x.copy())]


UNARY = "abs neg sign cinv sigmoid frac round exp floor ceil trunc sin cos tan sinh cosh tanh asin acos atan log1p"
ANY_BATCH = [
    *[f"x.{name}()" for name in UNARY.split()],
    *[
        f"x.{name}(0.2)"
        for name in ["add", "csub", "mul", "div", "fmod", "remainder", "cmax", "cmin", "lt", "ge", "ne"]
    ],
    *[f"x.{name}(x * 2 + 3)" for name in ["add", "cmul", "cdiv", "cmax", "cremainder", "atan2", "le", "eq"]],
    *[f"x.{name}({dim})" for name in ["sum", "mean", "var", "std", "cumsum"] for dim in (1, 2)],
    *[
        f"x.{call}[{part}]"
        for call in ["max(2)", "min(1)", "sort(2, True)", "topk(2, 2)", "median()"]
        for part in (0, 1)
    ],
    *[f"x.add(-x.{call})" for call in ["mean()", "max()", "norm()", "std()", "dot(x)", "size(1)", "dist(x * 2, 1)"]],
    "x.abs().sqrt().log().pow(2).rsqrt()",
    "torch.atan2(x, x.cumsum(2) - 0.1)",
    "torch.pow(2, x).cpow(x).clamp(1.1, 1.3)",
    "x.addcmul(2, x, x).addcdiv(x, x + 9).lerp(x * 3, 0.25)",
    "x.cdiv(x.norm(3, 2).expandAs(x)).renorm(2, 1, 0.5)",
    "x / torch.sqrt(x.clone().pow(2).sum() + 1)",
    "(x.gt(0).sum() / 2) * x",
    "x * w.t()",
    "r.resize(x.size(1), 3).addmm(0, r, 2, x, w.t()).addr(x.new(x.size(1)).fill(1), w.select(2, 1))",
    "torch.mv(x, w[2])",
    "torch.bmm(x.view(-1, 2, 2), x.view(-1, 2, 2).transpose(2, 3))",
    "x.mul(w[1][2]).add(self.table[1])",
    "x.mul(2) if self.table.sum() > 4 else x",
    "x * torch.inverse(torch.diag(self.table))",
    "torch.cat([x, x.sum(2), r], 2).repeatTensor(2, 2)",
    "torch.tril(x) + torch.triu(x, 2)",
    "x.index(2, torch.LongTensor(self.order)).reshape(x.size(1) * 2)",
    "x.gather(2, x.min(2)[1])",
    "x.clone().zero().scatter(2, x.max(2)[1], 1)",
    "x.scatter(2, x.max(2)[1], x.sum(2))",
    "x.indexFill(2, torch.LongTensor([2]), 7).indexCopy(2, torch.LongTensor([4, 1]), x.narrow(2, 2, 2))",
    "x[x.lt(0)] = -1;x",
    "x.unfold(2, 3, 1).sum(3)",
    "torch.conv2(x, w.narrow(2, 1, 2).narrow(1, 1, 1), 'F')",
    "torch.range(1, x.size(1)).float().view(-1, 1).expandAs(x) + torch.ones(x.size()).typeAs(x)",
    "sizes = x.size();sizes[2] = 6;r.resize(sizes).fill(2).narrow(2, 2, 4).cmul(x);r",
    "r.resizeAs(x);v = r.view(-1, 2);v[[], 1].exp(x.view(-1, 2)[[], 2]);v[[], 2] = 3;r",
    "n = x.size(1);r.resize(2 * n, 4);r.narrow(1, 1, n).copy(x);r.narrow(1, n + 1, n).neg(x);r",
    "self.buffer.resizeAs(x).copy(x);view = self.buffer.select(2, 1);self.buffer.mul(2);view",
    "r.resize(2, 2);r[1][1] = x.sum();r[1][2] = 1;r[2][1] = x.max();r[2][2] = 2;r",
    "x.resize(x.nElement())",
    "x.mul(2 if isinstance(x, torch.FloatTensor) and x.isSameSizeAs(x * 2) else 3)",
]


def assert_same(programs, got, expected):
    for program, actual, wanted in zip(programs, got, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 2e-5, 2e-6, err_msg=program, strict=True)


@pytest.fixture(params=[False, True], ids=["new", "used"])
def model(request):
    model = Ported(*ANY_BATCH).float()
    if request.param:
        model.forward(batch(3))
    return model


@pytest.mark.filterwarnings("error:.*carries state")
def test_tensor_maths_reaches_onnx_with_the_batch_free(model, tmp_path):
    pytest.importorskip("onnx")
    nn.export.to_onnx(model, batch(3), tmp_path / "model.onnx")
    assert_same(ANY_BATCH, onnx_runtime(tmp_path / "model.onnx")(batch(5)), forward(model, batch(5)))


def test_tensor_maths_reaches_pytorch_with_the_batch_free(model):
    pytorch = pytest.importorskip("torch")
    got = nn.export.to_pytorch(model, batch(3))(pytorch.from_numpy(batch(5)))
    assert_same(ANY_BATCH, [y.detach().numpy() for y in got], forward(model, batch(5)))


@pytest.mark.parametrize("program", ["x * (w * w.sum()).t()", "x.mul(w[2][3])", "x * self.rows.t().clone().exp()"])
def test_maths_on_a_weight_is_trained_through(program):
    pytorch = pytest.importorskip("torch")
    model, x = Ported(program), batch(3).astype(float)
    model.rows = model.weight.narrow(1, 1, 3)
    exported = nn.export.to_pytorch(model, x)
    outputs = exported(pytorch.from_numpy(x))
    (outputs[0] if isinstance(outputs, (list, tuple)) else outputs).sum().backward()
    [parameter] = exported.parameters()

    def loss(step):
        moved = model.clone()
        moved.weight.add(step)
        return forward(moved, x)[0].sum()

    assert parameter.grad.sum().item() == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, 1e-6)


def test_the_parameters_are_those_that_the_class_lists():
    class Listing(Ported):
        def parameters(self):
            return [self.table], [self.table.clone()]

    graph = record(Listing("x.cmul(self.table.view(1, 4).expandAs(x)) * w.t()").float(), batch(3)).graph
    constants = {x.name: x.trainable for node in graph.nodes for x in node.inputs if hasattr(x, "trainable")}
    assert constants == {"table": True, "weight": False}


def test_a_backward_pass_of_its_own_is_mentioned():
    class Reversed(Ported):
        def updateGradInput(self, input, gradOutput):
            return -gradOutput[0]

    pytest.importorskip("torch")
    with pytest.warns(UserWarning, match="Reversed trains differently"):
        nn.export.to_pytorch(Reversed("x").float(), batch(3))


def test_a_size_that_counts_a_loop_becomes_static():
    model = Ported("for i in range(x.size(1)): x[i + 1].add(i);x").float()
    assert record(model, batch(3), dynamic=True).pinned == {(0, 0)}


def test_a_view_that_is_resized_to_as_many_elements_by_chance_holds_for_that_size_alone():
    pytorch = pytest.importorskip("torch")
    exported = nn.export.to_pytorch(Ported("w.narrow(1, 1, 3).resize(4, x.size(1)).sum(2)").float(), batch(3))
    with pytest.raises(ValueError, match="== 3"):
        exported(pytorch.from_numpy(batch(2)))


def test_a_module_is_cloned_through_a_file_while_recording():
    class Cloning(nn.Module):
        def updateOutput(self, input):
            file = torch.MemoryFile("w").binary()
            file.writeObject(self.unit)
            twin = torch.MemoryFile(file.storage(), "r").binary().readObject()
            twin.weight.mul(2)
            self.output = twin.forward(input) + self.unit.clone("weight").forward(input)
            return self.output

    pytorch, model = pytest.importorskip("torch"), Cloning()
    model.unit, x = nn.Linear(4, 2, False), batch(3).astype(float)
    got = nn.export.to_pytorch(model, x)(pytorch.from_numpy(x))
    np.testing.assert_allclose(got.detach(), 3 * x @ model.unit.weight.numpy().T)


def test_random_draws_are_recorded():
    graph = record(Ported("r.resizeAs(x).normal(0, 2).add(x.bernoulli(0.3))").float(), batch(3)).graph
    draws = [(node.op.name, node.shape) for node in graph.nodes if node.op.random]
    assert draws == [("normal", (3, 4)), ("bernoulli", (3, 4))]


OUTSIDE = torch.FloatTensor()


@pytest.mark.parametrize(
    ("program", "text"),
    [
        ("x if x.sum() > 0 else -x", "branches on"),
        ("x if x[1][1] == 0 else -x", "branches on"),
        ("x if w[1][1] > 0 else -x", "on a parameter"),
        ("x.mul(float(w.sum()))", "on a parameter"),
        ("x.narrow(2, x.max(2)[1][1][1], 1)", "depends on the input"),
        ("x.apply(abs)", "looks at values"),
        ("x[x.gt(0)]", "torch.maskedSelect"),
        ("x.nonzero()", "torch.nonzero"),
        ("torch.svd(x)[1]", "torch.svd"),
        ("x if x.gt(0).all() else -x", "torch.all"),
        ("x.long().div(2)", "torch.div"),
        ("torch.as_tensor(x.numpy())", "memory"),
        ("self.outside().add(x, 1)", "neither a field"),
        ("r.resizeAs(x).add(x)", "zero()"),
        ("r.resizeAs(x).narrow(2, 1, 3).fill(1);r", "zero()"),
        ("self.table.copy(x[1]);self.part", "overwritten"),
    ],
)
def test_what_no_graph_can_hold_is_refused_with_the_layer(program, text):
    ported = Ported(program).float()
    ported.part, ported.outside = ported.table.narrow(1, 2, 2), lambda: OUTSIDE
    with pytest.raises(nn.ExportError) as refusal:
        record(nn.Sequential().add(ported), batch(3), dynamic=True)
    assert text in str(refusal.value)
    assert str(refusal.value).startswith("Sequential[1] > Ported")


@pytest.mark.parametrize(
    "program", ["self.table.add(x[1]).view(1, 4)", "self.total = x + self.total if 'total' in self else x;self.total"]
)
def test_state_that_an_export_cannot_carry_is_mentioned(program, tmp_path):
    pytest.importorskip("onnx")
    model = Ported(program).float()
    with pytest.warns(UserWarning, match="carries state"):
        nn.export.to_onnx(model, batch(3), tmp_path / "model.onnx")
    assert_same([program], onnx_runtime(tmp_path / "model.onnx")(batch(3)), forward(model, batch(3)))


def test_lua_that_takes_a_weight_as_a_number_exports_with_a_warning(tmp_path):
    pytorch, _ = pytest.importorskip("torch"), pytest.importorskip("lupa")
    (tmp_path / "model.lua").write_text("""
        local Scale = torch.class('nn.ScaleByWeight', 'nn.Module')
        function Scale:updateOutput(x) return self.output:mul(x, self.weight[1] + 1) end
        local model = nn.ScaleByWeight()
        model.weight, model.gradWeight = torch.Tensor{2}, torch.Tensor{0}
        return model
    """)
    with pytest.warns(UserWarning, match="takes a parameter as a number"):
        exported = nn.export.to_pytorch(nn.lua.build(tmp_path / "model.lua"), np.ones((2, 2)))
    assert exported(pytorch.ones(3, 1).double()).tolist() == [[3]] * 3


def test_predict_still_runs_the_forward_pass():
    model = Ported("x.mul(2)").float()
    assert "Ported" in str(model.explain(batch(3)))


@pytest.mark.parametrize(
    "method",
    ["backward", "updateGradInput", "accGradParameters", "accUpdateGradParameters", "updateParameters", "gradient",
     "parameter_gradients"],
)  # fmt: skip
def test_a_backward_pass_of_its_own_is_mentioned_where_the_forward_pass_is_inherited(method):
    pytest.importorskip("torch")
    frozen = type("Frozen", (nn.Linear,), {"__module__": "mine", method: lambda self, *arguments: None})
    with pytest.warns(UserWarning, match="Frozen trains differently"):
        nn.export.to_pytorch(nn.Sequential().add(frozen(4, 2)).float(), batch(3))
