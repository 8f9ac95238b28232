// The CUDA runtime and driver, on host memory. Each function is called as the Cython function it replaces, with the
// GIL held, and ignores any trailing arguments. So launches never overlap, and one set of globals serves them all.
#include <dlfcn.h>
#include <setjmp.h>
#include <ucontext.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "../include/host_device.h"

// Declared here, so that Python's headers need not be installed.
extern "C" {
struct PyObject;
extern PyObject* PyExc_SystemError;
PyObject* Py_BuildValue(const char*, ...);
PyObject* PyErr_Format(PyObject*, const char*, ...);
PyObject* PyImport_ImportModule(const char*);
PyObject* PyObject_CallMethod(PyObject*, const char*, const char*, ...);
PyObject* PyObject_GetAttrString(PyObject*, const char*);
const char* PyUnicode_AsUTF8(PyObject*);
}

namespace {

// Never destroyed, since arrays may be freed during exit.
auto& allocations = *new std::map<char*, size_t>;

// The bytes from `pointer` to the end of its allocation, or -1 for host memory.
long room(char* pointer) {
  auto next = allocations.upper_bound(pointer);
  if (next == allocations.begin()) {
    return -1;
  }
  auto [start, size] = *--next;
  return pointer <= start + size ? start + size - pointer : -1;
}

bool overruns(char* pointer, size_t size) {
  long left = room(pointer);
  return left >= 0 && size > size_t(left);
}

struct Kernel {
  void (*run)(void**);
  bool has_barriers;
};

// A thread that may stop at a barrier needs a stack of its own.
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
struct Thread {
  State state;
  bool started;
  jmp_buf place;
  alignas(64) char stack[64 * 1024];
};

Thread threads[HOST_MAX_THREADS];
Thread* current;
jmp_buf scheduler;
Kernel* kernel;
void** arguments;

// swapcontext would be simpler, but it makes a system call on each switch.
void suspend(State state) {
  current->state = state;
  if (!_setjmp(current->place)) {
    _longjmp(scheduler, 1);
  }
}

void thread_main() {
  for (;;) {
    kernel->run(arguments);
    suspend(FINISHED);
  }
}

void resume(Thread& thread) {
  current = &thread;
  if (_setjmp(scheduler)) {
    return;
  }
  if (thread.started) {
    _longjmp(thread.place, 1);
  }
  thread.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = thread.stack;
  context.uc_stack.ss_size = sizeof thread.stack;
  context.uc_link = nullptr;
  makecontext(&context, thread_main, 0);
  setcontext(&context);
}

dim3 position(size_t index, dim3 size) {
  return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

bool release(State barrier, unsigned count) {
  bool any = false;
  for (unsigned i = 0; i < count; i++) {
    if (threads[i].state == barrier) {
      threads[i].state = READY;
      any = true;
    }
  }
  return any;
}

void run_block(unsigned count) {
  if (!kernel->has_barriers) {
    for (unsigned i = count; i--;) {
      threadIdx = position(i, blockDim);
      kernel->run(arguments);
    }
    return;
  }
  for (unsigned i = 0; i < count; i++) {
    threads[i].state = READY;
  }
  do {
    for (unsigned i = 0; i < count; i++) {
      if (threads[i].state == READY) {
        threadIdx = position(i, blockDim);
        resume(threads[i]);
      }
    }
  } while (release(AT_WARP_BARRIER, count) || release(AT_BLOCK_BARRIER, count));
}

}  // namespace

extern "C" {

dim3 threadIdx, blockIdx, blockDim, gridDim;
alignas(64) char host_dynamic_shared[HOST_SHARED_BYTES];
std::atomic<long> host_launches, host_bytes_to_device, host_bytes_to_host, host_skips_work;

void __syncthreads() {
  suspend(AT_BLOCK_BARRIER);
}

void __syncwarp(unsigned) {
  suspend(AT_WARP_BARRIER);
}

PyObject* host_none() {
  return Py_BuildValue("");
}

long host_zero() {
  return 0;
}

long host_one() {
  return 1;
}

long host_version() {
  return 12040;
}

long host_major_version() {
  return 12;
}

PyObject* host_compiler_version() {
  return Py_BuildValue("(ii)", 12, 4);
}

// Compute capability 6.0 has atomicAdd on doubles, and nothing that CuPy would write assembly for.
PyObject* host_device_properties() {
  return Py_BuildValue("{sysisisi}", "name", "host", "major", 6, "minor", 0, "warpSize", 32);
}

int host_device_attribute(int attribute) {
  enum { WARP_SIZE = 10, MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76 };
  switch (attribute) {
    case WARP_SIZE:
      return 32;
    case MULTIPROCESSORS:
      return 8;
    case MAJOR:
      return 6;
    case MINOR:
      return 0;
    default:
      return HOST_MAX_THREADS;
  }
}

// All fields are zero, which names device 0.
PyObject* host_pointer_attributes() {
  static PyObject* runtime = PyImport_ImportModule("cupy_backends.cuda.api.runtime");
  static PyObject* type = PyObject_GetAttrString(runtime, "PointerAttributes");
  return PyObject_CallMethod(type, "__new__", "O", type);
}

char* host_allocate(size_t size) {
  // The spare bytes keep a pointer just past the end apart from other memory.
  char* pointer = static_cast<char*>(aligned_alloc(512, (size / 512 + 2) * 512));
  if (!pointer) {
    PyErr_Format(PyExc_SystemError, "host_cupy cannot allocate %zu bytes", size);
    return nullptr;
  }
  // A huge number in most types, so that reading an unset element shows in the result.
  memset(pointer, 0x7f, size);
  allocations[pointer] = size;
  return pointer;
}

PyObject* host_free(char* pointer) {
  allocations.erase(pointer);
  free(pointer);
  return host_none();
}

void* host_allocate_pinned(size_t size) {
  return malloc(size + 1);
}

PyObject* host_free_pinned(void* pointer) {
  free(pointer);
  return host_none();
}

PyObject* host_copy(char* to, char* from, size_t size) {
  if (overruns(to, size) || overruns(from, size)) {
    return PyErr_Format(PyExc_SystemError, "a copy of %zu bytes passes the end of an allocation", size);
  }
  if (to != from && to < from + size && from < to + size) {
    return PyErr_Format(PyExc_SystemError, "a copy of %zu bytes overlaps itself, which CUDA leaves undefined", size);
  }
  bool to_device = room(to) >= 0;
  bool from_device = room(from) >= 0;
  if (to_device && from_device) {
    host_launches++;
  } else if (to_device) {
    host_bytes_to_device += size;
  } else if (from_device) {
    host_bytes_to_host += size;
  }
  memmove(to, from, size);
  return host_none();
}

PyObject* host_fill(char* pointer, int value, size_t size) {
  if (overruns(pointer, size)) {
    return PyErr_Format(PyExc_SystemError, "a fill of %zu bytes passes the end of an allocation", size);
  }
  host_launches++;
  memset(pointer, value, size);
  return host_none();
}

void* host_load(PyObject* path) {
  void* module = dlopen(PyUnicode_AsUTF8(path), RTLD_NOW);
  return module ? module : PyErr_Format(PyExc_SystemError, "%s", dlerror());
}

void* host_find_kernel(void* module, PyObject* name) {
  void* run = dlsym(module, (std::string("host_run_") + PyUnicode_AsUTF8(name)).c_str());
  if (!run) {
    return PyErr_Format(PyExc_SystemError, "%s", dlerror());
  }
  return new Kernel{reinterpret_cast<void (*)(void**)>(run), *static_cast<bool*>(dlsym(module, "host_has_barriers"))};
}

PyObject* host_launch(Kernel* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, void* /* stream */, void** values) {
  size_t blocks = size_t(grid_x) * grid_y * grid_z;
  size_t count = size_t(block_x) * block_y * block_z;
  bool fits = count <= HOST_MAX_THREADS && grid_y <= 65535 && grid_z <= 65535 && shared_bytes <= HOST_SHARED_BYTES;
  if (!blocks || !count || !fits) {
    return PyErr_Format(PyExc_SystemError, "CUDA would refuse %ux%ux%u blocks of %zu threads with %u shared bytes",
                        grid_x, grid_y, grid_z, count, shared_bytes);
  }
  host_launches++;
  gridDim = {grid_x, grid_y, grid_z};
  blockDim = {block_x, block_y, block_z};
  kernel = function;
  arguments = values;
  // Last first: CUDA promises no order, so code that relies on NumPy's should fail.
  for (size_t i = host_skips_work ? 0 : blocks; i--;) {
    blockIdx = position(i, gridDim);
    run_block(count);
  }
  return host_none();
}

}  // extern "C"
