"""What an editor knows of ordinary expressions."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
TYPES = {
    "nn.SpatialConvolution(3, 4, 3, 3)": "SpatialConvolution",
    "conv.weight": "Tensor",
    "conv.kW": "int",
    "nn.Sequential().add(conv)": "Sequential",
    "nn.Sequential().add(conv).get(1)": "Module",
    "nn.Sequential().add(conv).get(1).weight": "Tensor",
    "nn.torch.FloatTensor(3)": "FloatTensor",
    "nn.torch.rand(3).add(1)": "Tensor",
    "nn.Max(1).float()": "Max",
    "nn.MSECriterion().float()": "MSECriterion",
    "nn.cudnn.SpatialConvolution(3, 4, 3, 3).clone()": "SpatialConvolution",
    "nn.LSTM": "type[LSTM]",
    "conv.getParameters()": "tuple[Tensor, Tensor]",
    "conv.explain(1)": "Explanation",
}
MISSPELT = ["nn.Linaer", "conv.wieght", "nn.torch.rnad", "nn.torch.rand(3).ad"]


@pytest.mark.slow
def test_pyright_knows_the_types_and_refuses_misspellings(tmp_path):
    pytest.importorskip("pyright")
    lines = ["import nn", "conv = nn.SpatialConvolution(3, 4, 3, 3)", *map("reveal_type({})".format, TYPES), *MISSPELT]
    (tmp_path / "use.py").write_text("\n".join(lines))
    settings = {"extraPaths": [str(ROOT)], "reportUnusedExpression": False}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    found = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).stdout)
    notes = [note for note in found["generalDiagnostics"] if note["severity"] == "information"]
    errors = [note for note in found["generalDiagnostics"] if note["severity"] == "error"]
    assert [note["message"] for note in notes] == [f'Type of "{code}" is "{name}"' for code, name in TYPES.items()]
    assert [lines[error["range"]["start"]["line"]] for error in errors] == MISSPELT
