"""Points CuPy at the host. The runner copies this beside the library it builds. Tests need only `counting`."""

import contextlib
import ctypes
import hashlib
import importlib
import math
import os
import re
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import numpy as np

BUILD = Path(__file__).parent
# It bears cuBLAS's name, so the dynamic loader hands it to CuPy's cuBLAS module. Kernels link to it as they load.
library = ctypes.CDLL(str(BUILD / "libcublas.so.12"), ctypes.RTLD_GLOBAL)
if (BUILD / "libcuda.so.1").exists():
    ctypes.CDLL(str(BUILD / "libcuda.so.1"))

COUNTERS = ["launches", "bytes_to_device", "bytes_to_host"]
# For each of CuPy's modules: a function of device.cpp, and the functions it replaces.
REPLACEMENTS = {
    "api.runtime": {
        "host_none": "setDevice deviceSynchronize _ensure_context streamSynchronize streamDestroy streamWaitEvent "
        "eventDestroy eventRecord eventSynchronize",
        "host_zero": "getDevice streamIsCapturing pointerGetMemoryType",
        "host_one": "getDeviceCount eventCreate eventCreateWithFlags streamCreate streamCreateWithFlags",
        "host_version": "driverGetVersion runtimeGetVersion",
        "host_major_version": "_getCUDAMajorVersion",
        "host_device_properties": "getDeviceProperties",
        "host_device_attribute": "deviceGetAttribute",
        "host_pointer_attributes": "pointerGetAttributes",
        "host_allocate": "malloc",
        "host_free": "free",
        "host_allocate_pinned": "hostAlloc",
        "host_free_pinned": "freeHost",
        "host_copy": "memcpy memcpyAsync",
        "host_fill": "memset memsetAsync",
    },
    "api.driver": {
        "host_load": "moduleLoad",
        "host_none": "moduleUnload",
        "host_find_kernel": "moduleGetFunction",
        "host_launch": "launchKernel",
    },
    "libs.nvrtc": {"host_compiler_version": "getVersion"},
}
# Python code reaches those modules by attribute, and needs only fixed answers.
ANSWERS = {
    "api.runtime": {
        "getDevice": 0,
        "getDeviceCount": 1,
        "setDevice": None,
        "deviceSynchronize": None,
        "streamSynchronize": None,
        "streamIsCapturing": False,
        "eventQuery": 0,
        "driverGetVersion": 12040,
        "runtimeGetVersion": 12040,
    },
    "libs.nvrtc": {"getVersion": (12, 4)},
}
KERNEL_NAME = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\s*\([^)]*\)\s*)?(\w+)")
DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+([\w ]+)\s+(\w+)\s*\[\s*\]")


@contextlib.contextmanager
def counting(compute=True):
    """Yields an object that, after the block, holds its `launches`, `bytes_to_device` and `bytes_to_host`.

    A launch is a kernel, a cuBLAS call, a sort, or a fill or copy within the device. Unless `compute` is set,
    kernels and products are only counted, so that work of any size is quick and its results are garbage.
    """
    before = {name: counter(name).value for name in COUNTERS}
    counts = types.SimpleNamespace()
    skips_work = counter("skips_work")
    skipped, skips_work.value = skips_work.value, not compute
    try:
        yield counts
    finally:
        skips_work.value = skipped
        vars(counts).update({name: counter(name).value - before[name] for name in COUNTERS})


def counter(name):
    return ctypes.c_long.in_dll(library, f"host_{name}")


def replace_cuda():
    """Must precede CuPy's import: its Cython modules copy each other's function pointers from `__pyx_capi__` then."""
    set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    for module_name, replacements in REPLACEMENTS.items():
        module = importlib.import_module(f"cupy_backends.cuda.{module_name}")
        for replacement, names in replacements.items():
            # Releases differ in which functions they have.
            for name in module.__pyx_capi__.keys() & names.split():
                set_pointer(module.__pyx_capi__[name], ctypes.cast(library[replacement], ctypes.c_void_p))
        for name, answer in ANSWERS.get(module_name, {}).items():
            setattr(module, name, lambda *_, answer=answer: answer)
    # CuPy 14 then carries on when its search for the toolkit's libraries fails.
    os.environ["CUPY_CI"] = "1"
    # These two hold code that is already compiled for the GPU.
    add_module("cupy.cuda.thrust", available=True, sort=sort, argsort=argsort)
    add_module("cupy.cuda.jitify", available=False)


def configure(cupy):
    cupy.cuda.compiler._compile_module_with_cache = compile_module
    # The pool rounds sizes up and reuses memory, which would hide overruns and reads of unset elements.
    cupy.cuda.set_allocator(None)


def add_module(name, **members):
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(members)


def view(pointer, dtype, shape):
    memory = (ctypes.c_char * (math.prod(shape) * np.dtype(dtype).itemsize)).from_address(pointer)
    return np.frombuffer(memory, dtype).reshape(shape)


def sort(dtype, data, keys, shape, *_):
    counter("launches").value += 1
    view(data, dtype, shape).sort()


def argsort(dtype, indices, data, keys, shape, *_):
    counter("launches").value += 1
    view(indices, np.int64, shape)[...] = np.argsort(view(data, dtype, shape), kind="stable")


def translate(source, kernels):
    """CUDA source as C++, with an entry point for each kernel that takes its arguments as the driver does."""
    lines = [DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)host_dynamic_shared", source), 'extern "C" {']
    lines.append(f"bool host_has_barriers = {int('__sync' in source or '__shfl' in source)};")
    for expression, name in kernels.items():
        lines.append(f"void host_run_{name}(void** arguments) {{ host_call({expression}, arguments); }}")
    return "\n".join([*lines, "}\n"])


def compile_module(source, options=(), *_, name_expressions=None, **__):
    from cupy.cuda.function import Module

    instances = {expression: f"instance_{i}" for i, expression in enumerate(name_expressions or ())}
    text = translate(source, instances or {name: name for name in sorted(KERNEL_NAME.findall(source))})
    options = [option for option in options if option.startswith(("-D", "-I"))]
    path = BUILD / "kernels" / f"{hashlib.sha256(repr((text, options)).encode()).hexdigest()}.so"
    if not path.exists():
        # Renamed into place, since another process may want the same kernel.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            output = Path(folder, path.name)
            command = ["g++", f"@{BUILD / 'flags'}", *options, "-include", BUILD / "prelude.h", "-x", "c++", "-"]
            command += ["-shared", "-nostdlib", "-Wl,-Bsymbolic", "-lgcc", "-o", output]
            result = subprocess.run(command, input=text, text=True, capture_output=True)
            if result.returncode:
                path.with_suffix(".cpp").write_text(text)
                # Not a RuntimeError, which the code under test might take for a GPU's and handle.
                raise SystemError(f"host_cupy cannot compile {path.with_suffix('.cpp')}\n{result.stderr[:3000]}")
            os.replace(output, path)
    module = Module()
    module.load_file(str(path))
    module._set_mapping(instances)
    return module
