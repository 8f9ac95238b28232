"""The scripts in examples/."""

import runpy
import sys

import numpy as np
import pytest

import nn
from tests.cases.recorded import FIXTURES, assert_close, read_with_torchfile, recorded_case

LENET = FIXTURES / "lenet.t7"


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(FIXTURES.parent / "examples" / name), run_name="__main__")

    return script


@pytest.fixture
def photo(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 10, 3), np.uint8)
    pytest.importorskip("PIL.Image").fromarray(pixels).save(tmp_path / "photo.png")
    return pixels


def painted(run, checkpoint):
    nn.save("style.t7", checkpoint)
    run("stylise.py", "style.t7", "photo.png", "painted.png")
    return np.asarray(pytest.importorskip("PIL.Image").open("painted.png"))


def test_stylise(run, photo):
    model, mean = recorded_case("zoo/fns-model-1").load(), np.array([103.939, 116.779, 123.68])[:, None, None]
    want = model.forward((photo.transpose(2, 0, 1)[::-1] - mean)[None]).numpy()[0] + mean
    got = painted(run, {"model": model, "opt": {"preprocessing": "vgg"}})
    np.testing.assert_allclose(got.transpose(2, 0, 1)[::-1], want.clip(0, 255), atol=0.501)


@pytest.mark.parametrize("opt", [{}, {"preprocessing": "resnet"}])
def test_stylise_undoes_its_preprocessing(run, photo, opt):
    np.testing.assert_array_equal(painted(run, {"model": nn.TotalVariation(0), "opt": opt}), photo)


def test_stylise_with_a_bare_network(run, photo):
    np.testing.assert_array_equal(painted(run, nn.MulConstant(0))[0, 0], [124, 117, 104])


def test_activations(run):
    capture = read_with_torchfile(FIXTURES / "lenet.capture.t7")
    np.save("digits.npy", capture["input"])
    run("activations.py", LENET, "digits.npy", "features.npy", "--layer", 1)
    assert_close(np.load("features.npy"), capture["calls"][0]["output"], 1e-4)
    with pytest.raises(SystemExit, match="counts from 1"):
        run("activations.py", LENET, "digits.npy", "features.npy", "--layer", 0)


def test_fine_tune(run):
    labels = np.arange(12) % 3 + 1
    samples = np.random.default_rng(0).normal(size=(3, 1, 28, 28))[labels - 1]
    np.save("samples.npy", samples)
    np.save("labels.npy", labels)
    run("fine_tune.py", LENET, "samples.npy", "labels.npy", "tuned.t7")
    tuned = nn.load("tuned.t7")
    np.testing.assert_array_equal(tuned.predict(samples).argmax(1) + 1, labels)
    assert tuned.get(8).weight.equal(nn.load(LENET).get(8).weight)


def test_classify_gives_luas_scores(run, capsys):
    pytest.importorskip("PIL")
    run("classify.py", FIXTURES / "classifier.t7", FIXTURES / "photo.jpg", "--top", 10)
    classes, probabilities = np.array([line.split()[1:] for line in capsys.readouterr().out.splitlines()]).T
    want = read_with_torchfile(FIXTURES / "examples_expected.t7")["probabilities"]
    assert classes.tolist() == [f"{index + 1}:" for index in np.argsort(-want)]
    np.testing.assert_allclose(probabilities.astype(float), -np.sort(-want), atol=2e-6)


@pytest.mark.parametrize("flags", [[], ["--pytorch"]])
def test_resume_follows_luas_loss(run, capsys, flags):
    if flags:
        pytest.importorskip("torch")
    run("resume.py", FIXTURES / "resume.t7", *flags)
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    np.testing.assert_allclose(
        losses, read_with_torchfile(FIXTURES / "examples_expected.t7")["losses"], rtol=0, atol=1e-8
    )


@pytest.mark.parametrize(
    ("package", "extra", "command"),
    [
        ("torch", "pytorch", ["resume.py", FIXTURES / "resume.t7", "--pytorch"]),
        ("PIL", "image", ["stylise.py", "style.t7", "photo.png", "painted.png"]),
    ],
)
def test_a_missing_extra_is_named(run, monkeypatch, package, extra, command):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SystemExit, match=rf"\[{extra}\]"):
        run(*command)
