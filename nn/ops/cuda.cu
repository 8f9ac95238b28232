// The kernels that cuda.py launches. It puts T, Index, THREADS and KERNEL_LOOP in front of this file.

// Max and Min

// Whether element a, at place i, beats element b, at place j. NaN beats any number, and the first of equals wins.
__device__ bool beats(T a, Index i, T b, Index j, bool largest) {
  if (a != a || b != b) return a != a && (b == b || i < j);
  return a == b ? i < j : (a > b) == largest;
}

// x is outer x length x inner, and has `count` slices. `lanes` threads, a power of two up to `length`, share each.
extern "C" __global__ void extreme(const T* x, T* values, Index* indices, Index count, Index length, Index inner,
                                   Index lanes, Index largest, Index origin) {
  __shared__ T best_of[THREADS];
  __shared__ Index place_of[THREADS];
  // Neighbouring threads read neighbouring elements.
  const int thread = threadIdx.x, slices = THREADS / lanes, gap = inner == 1 ? 1 : slices;
  const int lane = thread / gap % lanes, slot = inner == 1 ? thread / lanes : thread % slices;
  for (Index first = (Index)blockIdx.x * slices; first < count; first += (Index)gridDim.x * slices) {
    const Index slice = first + slot;
    T best = 0;
    Index place = lane;
    if (slice < count) {
      const T* elements = x + slice / inner * length * inner + slice % inner;
      best = elements[place * inner];
      for (Index k = lane + lanes; k < length; k += lanes) {
        const T element = elements[k * inner];
        if (beats(element, k, best, place, largest)) best = element, place = k;
      }
    }
    for (int half = lanes / 2; half; half /= 2) {
      best_of[thread] = best, place_of[thread] = place;
      __syncthreads();
      const int other = thread + half * gap;
      if (lane < half && beats(best_of[other], place_of[other], best, place, largest)) {
        best = best_of[other], place = place_of[other];
      }
      __syncthreads();
    }
    if (slice < count && lane == 0) values[slice] = best, indices[slice] = place + origin;
  }
}

extern "C" __global__ void spread(const T* values, const Index* indices, T* out, Index count, Index length, Index inner,
                                  Index origin) {
  KERNEL_LOOP(i, count) {
    const Index row = i / inner, slice = row / length * inner + i % inner;
    out[i] = indices[slice] - origin == row % length ? values[slice] : 0;
  }
}

// Batch norm

struct Layout {
  Index samples, channels, area;

  // Where a channel's element number i lies.
  __device__ Index place(Index channel, Index i) const { return (i / area * channels + channel) * area + i % area; }
};

// The sum over a block's threads, which each of them gets.
__device__ double block_sum(double term) {
  __shared__ double sums[THREADS];
  __syncthreads();  // the last sum may still be being read
  sums[threadIdx.x] = term;
  __syncthreads();
  for (int half = THREADS / 2; half; half /= 2) {
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    __syncthreads();
  }
  return sums[0];
}

extern "C" __global__ void batch_norm(const T* x, const T* mean, const T* variance, const T* weight, const T* bias,
                                      T* y, Layout layout, double eps) {
  KERNEL_LOOP(i, layout.samples * layout.channels * layout.area) {
    const Index c = i / layout.area % layout.channels;
    const T gain = (weight ? weight[c] : 1) / sqrt(variance[c] + (T)eps);
    y[i] = (x[i] - mean[c]) * gain + (bias ? bias[c] : 0);
  }
}

// A block for each channel. The variance takes a pass of its own, since a large mean would cancel a sum of squares.
extern "C" __global__ void batch_norm_training(const T* x, const T* weight, const T* bias, T* y, T* running_mean,
                                               T* running_variance, T* saved_mean, T* saved_scale, Layout layout,
                                               double eps, double momentum) {
  const Index count = layout.samples * layout.area;
  for (Index c = blockIdx.x; c < layout.channels; c += gridDim.x) {
    double sum = 0, squares = 0;
    for (Index i = threadIdx.x; i < count; i += THREADS) sum += x[layout.place(c, i)];
    const T mean = block_sum(sum) / count;
    for (Index i = threadIdx.x; i < count; i += THREADS) {
      const T centred = x[layout.place(c, i)] - mean;
      squares += centred * centred;
    }
    squares = block_sum(squares);
    const T scale = squares == 0 && eps == 0 ? 0 : 1 / sqrt(squares / count + eps);  // as in THNN
    const T gain = weight ? weight[c] * scale : scale, shift = bias ? bias[c] : 0;
    for (Index i = threadIdx.x; i < count; i += THREADS) {
      const Index place = layout.place(c, i);
      y[place] = (x[place] - mean) * gain + shift;
    }
    if (threadIdx.x == 0) {
      running_mean[c] = momentum * mean + (1 - momentum) * running_mean[c];
      running_variance[c] = momentum * squares / (count - 1) + (1 - momentum) * running_variance[c];
      saved_mean[c] = mean, saved_scale[c] = scale;
    }
  }
}

extern "C" __global__ void batch_norm_gradients(const T* x, const T* grad, const T* mean, const T* scale,
                                                const T* weight, T* grad_weight, T* grad_bias, T* grad_x,
                                                Layout layout) {
  const Index count = layout.samples * layout.area;
  for (Index c = blockIdx.x; c < layout.channels; c += gridDim.x) {
    double sum = 0, dot = 0;
    for (Index i = threadIdx.x; i < count; i += THREADS) {
      const Index place = layout.place(c, i);
      sum += grad[place], dot += grad[place] * (x[place] - mean[c]);
    }
    sum = block_sum(sum), dot = block_sum(dot);
    if (threadIdx.x == 0) grad_weight[c] = dot * scale[c], grad_bias[c] = sum;
    if (!grad_x) continue;
    const T slope = dot * scale[c] * scale[c] / count, offset = sum / count;
    const T gain = weight ? weight[c] * scale[c] : scale[c];
    for (Index i = threadIdx.x; i < count; i += THREADS) {
      const Index place = layout.place(c, i);
      grad_x[place] = (grad[place] - (x[place] - mean[c]) * slope - offset) * gain;
    }
  }
}

// LSTM

__device__ T sigmoid(T x) { return 1 / (1 + exp(-x)); }

// Where the blocks of the gates i, f, g and o start in a row.
struct Gates {
  Index start[4];
};

// a and b are the products of the input and of the last h with their weights, each batch x 4 size.
extern "C" __global__ void lstm_step(const T* a, const T* b, const T* bias_a, const T* bias_b, const T* peepholes,
                                     const T* last_c, const bool* blank, T* h, T* c, Index batch, Index size,
                                     Gates gates) {
  KERNEL_LOOP(k, batch * size) {
    const Index sample = k / size, unit = k % size;
    T sums[4];
    for (int gate = 0; gate < 4; gate++) {
      const Index column = gates.start[gate] + unit, place = sample * 4 * size + column;
      sums[gate] = (a[place] + (bias_a ? bias_a[column] : 0)) + (b[place] + (bias_b ? bias_b[column] : 0));
    }
    if (peepholes) sums[0] += peepholes[unit] * last_c[k], sums[1] += peepholes[size + unit] * last_c[k];
    const T cell = sigmoid(sums[1]) * last_c[k] + sigmoid(sums[0]) * tanh(sums[2]);
    if (peepholes) sums[3] += peepholes[2 * size + unit] * cell;
    const T kept = blank && blank[sample] ? 0 : 1;
    h[k] = sigmoid(sums[3]) * tanh(cell) * kept;
    c[k] = cell * kept;
  }
}

// Dropout

// Philox4x32-10 (Salmon and others, 2011) makes four random words of a counter, so no thread needs a state.
extern "C" __global__ void bernoulli(T* out, Index count, double p, Index first_key, Index second_key) {
  const Index threshold = p * 4294967296.0;
  KERNEL_LOOP(i, (count + 3) / 4) {
    unsigned words[4] = {(unsigned)i, (unsigned)(i >> 32), 0, 0}, key[2] = {(unsigned)first_key, (unsigned)second_key};
    for (int round = 0; round < 10; round++) {
      const unsigned long long low = 0xD2511F53ull * words[0], high = 0xCD9E8D57ull * words[2];
      words[0] = (high >> 32) ^ words[1] ^ key[0], words[1] = high;
      words[2] = (low >> 32) ^ words[3] ^ key[1], words[3] = low;
      key[0] += 0x9E3779B9, key[1] += 0xBB67AE85;
    }
    for (int k = 0; k < 4 && 4 * i + k < count; k++) out[4 * i + k] = words[k] < threshold;
  }
}
