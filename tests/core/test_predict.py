"""`predict` is never stale, writes to nothing, and may run on several threads."""

import gc
import os
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
from nn import ops, torch
from nn.core import predict
from tests.support.models import Scale, branches, chain, mlp, randn, values

X = randn(5, 3)


def fusable():
    return chain(nn.Linear(3, 4), nn.BatchNormalization(4), nn.LeakyReLU(0.5), nn.Dropout(), nn.View(4))


def assert_current(model, x=X):
    assert_allclose(model.predict(x), model.clone().evaluate().forward(x.copy()), atol=1e-12)
    assert model.explain(x).path != "forward"


@pytest.fixture
def recordings(monkeypatch):
    """The shape of each input that a model is recorded for."""
    shapes, record = [], predict.record

    def counted(model, input, **options):
        shapes.append(input.shape)
        return record(model, input, **options)

    monkeypatch.setattr(predict, "record", counted)
    return shapes


def training_step(model):
    model.forward(X)
    model.backward(X, randn(5, 4))
    model.updateParameters(0.1)


EDITS = {
    "setting": lambda m: setattr(m.get(3), "negval", 0.1),
    "setting by name": lambda m: m.get(2).__setitem__("eps", 1),
    "new field": lambda m: setattr(m.get(4), "v2", None),
    "storage": lambda m: m.get(5).size.fill(2),
    "element": lambda m: m.get(1).bias.__setitem__(2, 5),
    "view": lambda m: m.get(1).weight.select(1, 2).zero(),
    "result argument": lambda m: torch.exp(m.get(2).running_var, torch.ones(4)),
    "weight's storage": lambda m: m.get(1).weight.storage().fill(1),
    "set": lambda m: m.get(1).weight.set(torch.ones(4, 3)),
    "new array": lambda m: setattr(m.get(1), "weight", np.ones((4, 3))),
    "no bias": lambda m: m.get(1).noBias(),
    "passing export": lambda m: np.copyto(m.get(1).weight, 1),
    "flat parameters": lambda m: m.getParameters()[0].fill(0.5),
    "share": lambda m: m.share(fusable(), "weight"),
    "reset": lambda m: m.reset(),
    "running statistics": lambda m: m.forward(X),
    "training step": training_step,
    "insert": lambda m: m.insert(nn.Tanh(), 2),
    "remove": lambda m: m.remove(3),
    "list entry": lambda m: m.modules.__setitem__(2, nn.Tanh()),
    "replace": lambda m: m.replace(lambda old: nn.Tanh() if isinstance(old, nn.LeakyReLU) else old),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_is_seen(edit):
    model = fusable()
    before = model.predict(X)
    edit(model)
    assert model.predict(X).tolist() != before.tolist()
    assert_current(model)


@pytest.mark.parametrize(
    "export",
    [
        np.asarray,
        lambda t: t.numpy()[1:].T,
        lambda t: np.asarray(t.storage()),
        lambda t: np.asarray(memoryview(t.numpy())),
        lambda t: pytest.importorskip("torch").from_dlpack(t),
    ],
)
def test_writes_through_an_export_are_seen(export):
    model = fusable()
    assert_current(model)
    array = export(model.get(1).weight)
    for _ in range(2):
        assert_current(model)
        array += 1
    del array  # the last write is seen although nothing could write any longer
    assert_current(model)


def test_writes_to_an_array_that_became_a_weight_are_seen():
    model, weight = fusable(), np.ones((4, 3))
    model.get(1).weight = weight
    assert_current(model)
    weight[0] = 2
    assert_current(model)


def test_a_tensor_that_was_empty_and_is_filled_is_seen():
    class Offset(nn.Layer):
        def compute(self, x):
            return x + self.offset.array if self.offset.shape else x

    layer = Offset()
    layer.offset = torch.Tensor()
    assert values(layer.predict(X)) == X.tolist()
    layer.offset.resize(3).fill(1)
    assert values(layer.predict(X)) == (X + 1).tolist()


def test_python_values_that_cannot_be_watched_are_read_each_time():
    class Configured(nn.Layer):
        def compute(self, x):
            return x * self.options.gain + ops.exp(self.masks[0])

    layer = Configured()
    layer.options, layer.masks = SimpleNamespace(gain=2), [np.zeros(3)]
    assert_allclose(layer.predict(X), 2 * X + 1)
    layer.options.gain, layer.masks[0][:] = 3, 1
    assert_allclose(layer.predict(X), 3 * X + np.e)


def test_one_recording_for_each_shape_in_a_bounded_cache(recordings):
    model = mlp()
    for rows in 1, 2, 1, 2, *range(3, 11), 10, 1:
        assert_current(model, randn(rows, 3))
    assert [rows for rows, _ in recordings] == [*range(1, 11), 1]


@pytest.mark.parametrize("release", [nn.Sequential.clearState, nn.Sequential.float])
def test_plans_do_not_keep_released_buffers_alive(release):
    model = mlp()
    output = weakref.ref(model.forward(X))
    model.predict(X)
    release(model)
    gc.collect()
    assert output() is None


@pytest.mark.parametrize("last", [nn.Identity, lambda: Scale(1)])
def test_neither_input_nor_model_changes_and_the_result_is_the_callers(last):
    model, x = chain(nn.ReLU(True), fusable(), last()), X.copy()
    saved = model.forward(x.copy()).clone(), model.clone()
    first = model.predict(x)
    want = first.copy()
    first[...] = 0
    assert (model.predict(x) == want).all() and (x == X).all()
    assert model.output.equal(saved[0]) and model.equals(saved[1])
    assert not np.shares_memory(last().predict(x), x)


def test_a_users_module_may_hold_what_cannot_be_copied():
    layer = Scale(2)
    layer.lock = threading.Lock()
    assert_allclose(layer.predict(X), 2 * X)


def test_a_float_input_is_cast_where_a_layer_needs_it():
    model = mlp().float()
    assert model.predict(X).dtype == np.float32
    assert_allclose(model.predict(X), model.forward(X.astype("f4")), atol=1e-6)


def test_tables_in_and_out():
    model = branches(nn.SelectTable("b"), nn.Identity())
    output = model.predict({"a": torch.ones(1), "b": (X, 3)})
    assert values(output) == [[X.tolist(), 3], {"a": [1], "b": [X.tolist(), 3]}]
    assert isinstance(output[1]["a"], np.ndarray)


def test_keep_training():
    model = chain(nn.BatchNormalization(3, 0, affine=False), nn.Dropout()).evaluate()
    assert_allclose(model.predict(X, keep_training=["batch_norm"]), (X - X.mean(0)) / X.std(0))
    masks = [model.predict(np.ones((50, 3)), keep_training=["dropout"]) for _ in range(2)]
    assert set(masks[0].ravel()) == {0, 2} and (masks[0] != masks[1]).any()
    assert_allclose(model.predict(X), X)
    for wrong in "dropout", ["nn.Dropout"], True, None:
        with pytest.raises(nn.ArgumentError, match="keep_training"):
            model.predict(X, keep_training=wrong)


@pytest.mark.parametrize("last", [nn.Identity, lambda: Scale(2)])
def test_threads(last):
    model, inputs = chain(fusable(), last()), [randn(2 + i % 10, 3) + i for i in range(40)]
    wanted = [model.clone().evaluate().forward(x).numpy() for x in inputs]
    weight = model.get(1).get(1).weight
    elements = weight.numpy().ravel()
    weight.set(torch.DoubleStorage.deferred(12, lambda: time.sleep(0.01) or elements), 1, [4, 3])  # as if mapped
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(model.predict, inputs))
    finally:
        sys.setswitchinterval(interval)
    for got, want in zip(results, wanted):
        assert_allclose(got, want, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "x", "reason"),
    [
        (lambda: chain(nn.Tanh(), Scale(2)), X, "it holds a Scale"),
        (lambda: nn.SelectTable(1), [X, object()], "the input holds a value of type object"),
        (nn.MaskedSelect, [X, (X > 0).astype("u1")], "depends on the data"),
    ],
)
def test_a_fallback_gives_its_reason(model, x, reason):
    explanation = model().explain(x)
    assert explanation.path == "forward" and reason in explanation.reason and reason in str(explanation)


def test_a_plan_lists_its_ops():
    explanation = fusable().explain(X)
    assert (explanation.path, explanation.ops) == ("plan", [("linear", False)])


@pytest.mark.parametrize("error", [TypeError, nn.Error])
def test_a_fault_in_a_plan_is_not_hidden(monkeypatch, error):
    def fail(*_):
        raise error("a fault in the plan")

    monkeypatch.setattr(predict.Plan, "run", fail)
    with pytest.raises(nn.Error, match="a fault in the plan"):
        mlp().predict(X)


def test_a_setting_on_a_class_is_seen(monkeypatch):
    model = chain(nn.SpatialBatchNormalization(2, 0, affine=False))
    x = randn(1, 2, 3, 3)
    standardised = (x - x.mean((2, 3), keepdims=True)) / x.std((2, 3), keepdims=True)
    assert_allclose(model.predict(x, keep_training=["batch_norm"]), standardised)
    monkeypatch.setattr(nn.BatchNormalization, "single_sample_uses_running_stats", True)
    assert_allclose(model.predict(x, keep_training=["batch_norm"]), x)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_while_a_thread_plans_can_predict():
    entered, release, parent = threading.Event(), threading.Event(), os.getpid()

    class Slow(nn.Layer):
        def compute(self, x):
            if os.getpid() == parent:
                entered.set()
                release.wait()
            return x * 2

    model = Slow()
    thread = threading.Thread(target=model.predict, args=[X])
    thread.start()
    entered.wait()
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(int(not (model.predict(X) == 2 * X).all()))
    release.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
