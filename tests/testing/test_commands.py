"""`t7 verify`, its reports, and `t7 capture`."""

import json
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner

import nn
from nn.cli import main
from tests.cases.recorded import FIXTURES, recorded_case
from tests.testing.captures import capture, capture_table, model

LENET = FIXTURES / "lenet.t7", capture("lenet")


def t7(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def faulty(tmp_path):
    net = model("lenet")
    net.get(4).weight.mul(1.01)
    nn.save(tmp_path / "faulty.t7", net)
    return tmp_path / "faulty.t7"


def test_match(monkeypatch):
    monkeypatch.chdir(FIXTURES.parent)
    result = t7("verify", "fixtures/lenet.t7", "fixtures/lenet.capture.t7")
    assert result.exit_code == 0
    assert "Matches Torch7.\nCompared 11 layers, the output and 5 gradients" in result.output
    assert max(map(len, result.output.splitlines())) <= 80


def test_difference_is_marked(faulty):
    result = t7("verify", faulty, LENET[1])
    assert result.exit_code == 1
    (marked,) = [line.split() for line in result.output.splitlines() if line.startswith(">")]
    assert marked[:4] == [">", "4", "SpatialConvolution", "1x12x8x8"]
    assert t7("verify", faulty).exit_code == 1
    assert t7("verify", faulty, LENET[1], "--tolerance", "0.5").exit_code == 0


def test_json(faulty):
    result = t7("verify", faulty, LENET[1], "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"], report["model"]) == (1, False, str(faulty))
    assert report["first_divergence"] == report["rows"][3]
    assert 0.005 < report["rows"][3]["alone"]["relative"] < 0.02


def test_json_is_not_mixed_with_what_a_layer_prints(tmp_path, capsys):
    nn.save(tmp_path / "model.t7", nn.PrintSize())
    nn.save(tmp_path / "ref.t7", {"input": np.ones(2), "output": np.ones(2)})
    # Not through CliRunner, which merges the two streams before click 8.2.
    main(["verify", str(tmp_path / "model.t7"), str(tmp_path / "ref.t7"), "--json"], standalone_mode=False)
    assert json.loads(capsys.readouterr().out)["ok"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (LENET[::-1], "The model comes first"),
        ((LENET[0], "missing.t7"), "missing.t7"),
        ((LENET[1], LENET[1]), "holds no network"),
        ((FIXTURES / "checkpoint.t7",), "--key"),
        ((FIXTURES / "checkpoint.t7", "--key", "nets.reader"), "its output was cleared"),
        ((*LENET, "--html", LENET[0]), "ends in .html"),
        ((*LENET, "--map", "1=conv"), "only for a port"),
        ((*LENET, "--map", "1"), "PATH=NAME"),
        ((*LENET, "--tolerance", "nan"), "finite"),
    ],
)
def test_unusable_input(arguments, message):
    result = t7("verify", *arguments)
    assert result.exit_code == 2
    assert message in result.output


def test_unknown_class_is_unusable_until_a_plugin_gives_it(tmp_path):
    path, plugin = tmp_path / "model.t7", tmp_path / "plugin.py"
    path.write_bytes(LENET[0].read_bytes().replace(b"nn.Tanh", b"vf.Tanh"))
    plugin.write_text("import nn\n@nn.register('vf.Tanh')\nclass Mine(nn.Tanh): pass\n")
    assert t7("verify", path, LENET[1]).exit_code == 2
    try:
        assert t7("verify", path, LENET[1], "--plugin", plugin).exit_code == 0
    finally:
        nn.core.objects.CLASSES.pop("vf.Tanh")


def test_device(cupy):
    result = t7("verify", *LENET, "--device", "cuda")
    assert (result.exit_code, "on the GPU" in result.output) == (0, True)


def test_onnx_port(tmp_path):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    nn.export.to_onnx(model("graph"), capture_table("graph")["input"], tmp_path / "graph.onnx")
    assert t7("verify", tmp_path / "graph.onnx", capture("graph")).exit_code == 0


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.seen = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.seen.append((tag, dict(attributes)))


def test_page_charts_each_layer(faulty, tmp_path):
    assert t7("verify", faulty, LENET[1], "--html", tmp_path / "page.html").exit_code == 1
    tags = Tags((tmp_path / "page.html").read_text(encoding="utf-8")).seen
    assert not any(tag == "script" or "src" in given or "href" in given for tag, given in tags)
    (limit,) = [float(given["y1"]) for _, given in tags if given.get("class") == "limit"]
    rings = [float(given["cy"]) for tag, given in tags if tag == "circle" and "alone" in given["class"]]
    assert [height < limit for height in rings] == [depth == 3 for depth in range(12)]


def test_text_from_a_file_stays_text():
    text, table = "<img src=x>\x1b[2J\n[red]", capture_table("lenet")
    table["notes"] = [text]
    table["calls"][0] |= {"name": text, "class": text, "output": {text: text}}
    table["calls"].append({"path": [text], "class": text, "output": np.ones(1)})
    report = nn.testing.verify(model("lenet"), table)
    report.model = text
    assert "img" not in dict(Tags(report.to_html()).seen)
    assert "\x1b" not in str(report) and "\n[red]" not in str(report)


def test_capture_writes_the_script_and_loses_nothing(tmp_path):
    script, path = nn.testing.capture_script(), tmp_path / "capture.lua"
    assert t7("capture", "-o", "-").stdout == script
    for _ in range(2):
        assert t7("capture", "-o", tmp_path).exit_code == 0
    path.write_text("-- mine")
    assert (t7("capture", "-o", path).exit_code, path.read_text()) == (2, "-- mine")
    assert (t7("capture", "-o", path, "--force").exit_code, path.read_text()) == (0, script)


@pytest.mark.skipif(not shutil.which("th"), reason="needs a real Torch7")
@pytest.mark.parametrize(
    "name", ["graph/in-place-1", "gpu/DataParallelTable-1", "spatial/SpatialContrastiveNormalization-1"]
)
def test_script_on_torch7(name, tmp_path):
    case = recorded_case(name)
    t7("capture", "-o", tmp_path)
    nn.save(tmp_path / "input.t7", case.input())
    subprocess.run(
        ["th", "capture.lua", case.path, "--input", "input.t7", "--out", "made.t7"], cwd=tmp_path, check=True
    )
    assert "Matches Torch7.\n" in t7("verify", case.path, tmp_path / "made.t7").output


@pytest.mark.skipif(not shutil.which("th"), reason="needs a real Torch7")
def test_script_that_fails_to_write_leaves_the_earlier_capture(tmp_path):
    t7("capture", "-o", tmp_path)
    shutil.copy(capture("lenet"), tmp_path / "made.t7")
    (tmp_path / "full.lua").write_text("function torch.save(path) io.open(path, 'w'):close() error('disk full') end")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    options = ["--size", "1x1x28x28", "--require", "full.lua", "--out", "made.t7"]
    run = subprocess.run(["th", "capture.lua", FIXTURES / "lenet.t7", *options], cwd=tmp_path, capture_output=True)
    assert run.returncode == 2 and b"disk full" in run.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
