"""NVIDIA's own compiler accepts every CUDA kernel of the package. It needs no GPU."""

import ctypes
import re
from importlib.metadata import files
from pathlib import Path

import pytest

import nn
from nn.ops.cuda import TYPES, Kernels

pytestmark = pytest.mark.nvrtc
PACKAGE = Path(nn.__file__).parent


@pytest.fixture(scope="module")
def nvrtc():
    libraries = {file.name: str(file.locate()) for file in files("nvidia-cuda-nvrtc-cu12")}
    return ctypes.CDLL(libraries["libnvrtc.so.12"])


def result(nvrtc, program, part):
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{part}Size"](program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{part}"](program, buffer)
    return buffer.raw


@pytest.mark.parametrize(("architecture", "standard"), [("sm_75", "c++11"), ("sm_90", "c++17")])
@pytest.mark.parametrize("element", TYPES.values())
@pytest.mark.parametrize("path", sorted(PACKAGE.rglob("*.cu")), ids=lambda path: path.parent.name)
def test_it_compiles_to_machine_code_without_a_warning(nvrtc, path, element, architecture, standard):
    source, program = Kernels(path).source(element), ctypes.c_void_p()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), path.name.encode(), 0, None, None) == 0
    options = [f"-arch={architecture}".encode(), f"--std={standard}".encode(), b"-ftz=true"]  # as CuPy passes them
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    assert (status, result(nvrtc, program, "ProgramLog").strip(b"\0").decode()) == (0, "")
    names, binary = re.findall(r"__global__ void (\w+)", source), result(nvrtc, program, "CUBIN")
    assert names and all(f".text.{name}\0".encode() in binary for name in names)
