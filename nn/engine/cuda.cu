// The kernels that cuda.py launches. nn/ops/cuda.py puts T, Index and KERNEL_LOOP in front of this file.

// Windows on a map, with an entry for each of depth, height and width.
struct Geometry {
  Index size[3], count[3], kernel[3], stride[3], dilation[3], padding[3];

  __device__ Index area() const { return size[0] * size[1] * size[2]; }
};

// One window: where it starts, which may be in the padding, and which map it is on.
struct Window {
  Index start[3], map;

  // The windows of all maps are numbered in row-major order.
  __device__ Window(const Geometry& g, Index number) {
    for (int axis = 2; axis >= 0; axis--) {
      start[axis] = number % g.count[axis] * g.stride[axis] - g.padding[axis];
      number /= g.count[axis];
    }
    map = number;
  }

  // Calls `visit` with each element that it covers, and with `fill` for each place outside the map.
  template <class Visit>
  __device__ void walk(const Geometry& g, const T* elements, T fill, Visit visit) const {
    for (Index i = 0, z = start[0]; i < g.kernel[0]; i++, z += g.dilation[0]) {
      for (Index j = 0, y = start[1]; j < g.kernel[1]; j++, y += g.dilation[1]) {
        const bool has_row = z >= 0 && z < g.size[0] && y >= 0 && y < g.size[1];
        const Index row = (z * g.size[1] + y) * g.size[2];
        for (Index k = 0, x = start[2]; k < g.kernel[2]; k++, x += g.dilation[2]) {
          visit(has_row && x >= 0 && x < g.size[2] ? elements[row + x] : fill);
        }
      }
    }
  }
};

// im2col for `count` windows from `first` on, into a matrix of (channels x taps) x count.
extern "C" __global__ void gather_patches(const T* x, T* columns, Index channels, Index first, Index count,
                                          Geometry g) {
  KERNEL_LOOP(i, channels * count) {
    const Index channel = i / count, column = i % count;
    const Window window(g, first + column);
    Index place = channel * g.kernel[0] * g.kernel[1] * g.kernel[2] * count + column;
    window.walk(g, x + (window.map * channels + channel) * g.area(), 0, [&](T element) {
      columns[place] = element;
      place += count;
    });
  }
}

enum Activation { NONE, RELU, RELU_KEEPING_NAN, LEAKY };

// y and the residual are samples x channels x area. So are the sums if `count` is 0; if not, they are channels x
// `count` windows from `first` on. A leaky activation takes `slope`, or the `slopes`: one, or one for each channel.
extern "C" __global__ void finish(const T* sums, const T* bias, const T* residual, const T* slopes, T* y, Index total,
                                  Index channels, Index area, Index first, Index count, Index activation, double slope,
                                  Index slope_count) {
  KERNEL_LOOP(i, total) {
    const Index channel = count ? i / count : i / area % channels;
    Index place = i;
    if (count) {
      const Index window = first + i % count;
      place = (window / area * channels + channel) * area + window % area;
    }
    T value = sums[i];
    if (bias) value += bias[channel];
    if (residual) value += residual[place];
    if (activation == RELU && !(value > 0)) value = 0;
    if (activation == RELU_KEEPING_NAN && value < 0) value = 0;
    if (activation == LEAKY && value <= 0) value *= slopes ? slopes[slope_count == 1 ? 0 : channel] : (T)slope;
    y[place] = value;
  }
}

// NaN is skipped.
extern "C" __global__ void max_pool(const T* x, T* y, Index total, Geometry g) {
  const T lowest = -__int_as_float(0x7f800000);
  KERNEL_LOOP(i, total) {
    const Window window(g, i);
    T best = lowest;
    window.walk(g, x + window.map * g.area(), lowest, [&](T element) { best = element > best ? element : best; });
    y[i] = best;
  }
}

enum Divisor { ONE, INSIDE, PADDED };

extern "C" __global__ void avg_pool(const T* x, T* y, Index total, Geometry g, Index divisor) {
  KERNEL_LOOP(i, total) {
    const Window window(g, i);
    double sum = 0;
    window.walk(g, x + window.map * g.area(), 0, [&](T element) { sum += element; });
    Index elements = 1;
    for (int axis = 0; axis < 3 && divisor != ONE; axis++) {
      const Index margin = divisor == PADDED ? g.padding[axis] : 0, start = window.start[axis];
      elements *= min(start + g.kernel[axis], g.size[axis] + margin) - max(start, -margin);
    }
    y[i] = sum / elements;
  }
}
