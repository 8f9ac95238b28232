"""capture.lua beside cunn and cudnn. Two mocks behave as their source does on a machine with one GPU."""

import shutil
import subprocess

import pytest

import nn
from tests.cases.recorded import assert_close, recorded_case

pytestmark = pytest.mark.skipif(not shutil.which("th"), reason="needs a real Torch7")

CUNN = """
local class = torch.class('nn.DataParallelTable', 'nn.Container')
for _, name in ipairs{'Basic', 'Threads'} do torch.class('nn.DataParallelTable.' .. name, {}) end
function class:read(file, version)
   local gpus = version >= 2 and file:readObject()
   if gpus and (class.deserializeNGPUs or #gpus) > 1 then error('saved on more GPUs than there are') end
   for name, value in pairs(file:readObject()) do self[name] = value end
   if gpus then self.gpuAssignments = {1} end
end
function class:evaluate()
   if #self.gpuAssignments > 1 then error('there is no second GPU') end
   nn.Container.evaluate(self)
end
function class:type() error('takes only Cuda types') end
"""
CUDNN = """
cudnn = {}
for _, name in ipairs{'SpatialAveragePooling', 'VolumetricAveragePooling', 'VolumetricMaxPooling'} do
   torch.class('cudnn.' .. name, 'nn.Module')
end
function cudnn.convert(model)
   return model:replace(function(old)
      local new = {}
      torch.setmetatable(new, (torch.typename(old):gsub('^cudnn', 'nn')))
      for name, value in pairs(old) do new[name] = value end
      new.divide, new.count_include_pad = true, false
      return new
   end)
end
"""


def captured(folder, model, x, *options):
    for name, source in {"cunn": CUNN, "cudnn": CUDNN, "capture": nn.testing.capture_script()}.items():
        (folder / f"{name}.lua").write_text(source)
    nn.save(folder / "input.t7", x)
    command = ["th", "capture.lua", model, "--input", "input.t7", "--out", "made.t7", *options]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return nn.load(folder / "made.t7")["output"] if run.returncode == 0 else run.stderr


@pytest.mark.parametrize("options", [(), ("--type", "float")])
@pytest.mark.parametrize("name", ["DataParallelTable-1", "DataParallelTable-v1-1"])
def test_a_model_from_more_gpus_than_there_are(tmp_path, name, options):
    case = recorded_case(f"gpu/{name}")
    assert_close(captured(tmp_path, case.path, case.input(), *options), case.ref["output"], case.tolerance)


@pytest.mark.parametrize("name", ["SpatialAveragePooling-1", "VolumetricMaxPooling-1"])
def test_a_cast_to_float_keeps_what_cudnns_pooling_computes(tmp_path, name):
    case = recorded_case(f"gpu/cudnn-{name}")
    nn.save(tmp_path / "model.t7", nn.Sequential().add(case.load()))
    assert_close(captured(tmp_path, "model.t7", case.input(), "--type", "float"), case.ref["output"], case.tolerance)


def test_a_cast_to_float_keeps_rounding_up(tmp_path):
    nn.save(tmp_path / "model.t7", nn.Sequential().add(nn.cudnn.VolumetricMaxPooling(2, 2, 2).ceil()))
    assert captured(tmp_path, "model.t7", nn.torch.ones(1, 3, 3, 3), "--type", "float").shape == (1, 2, 2, 2)


def test_padding_that_nn_would_ignore_is_refused(tmp_path):
    case = recorded_case("gpu/cudnn-VolumetricAveragePooling-1")
    assert "needs cudnn" in captured(tmp_path, case.path, case.input(), "--type", "float")
