// crossplace check --op softmax --place examples/softmax.cu
#include <algorithm>
#include <cmath>

#include "crossplace.h"

CP_DTYPES("float32 float64")

constexpr int THREADS = 256;

// The lines of elements that run along the softmax's axis.
struct Rows {
  int64_t count, length, step;
  __device__ int64_t at(int64_t row, int64_t j) const { return (row / step * length + j) * step + row % step; }
};

// Combines one value from each thread of the block, and gives the result to all of them.
template <bool MAX, class T> __device__ T across_block(T value) {
  __shared__ T values[THREADS];
  values[threadIdx.x] = value;
  __syncthreads();
  for (unsigned half = THREADS / 2; half; half /= 2) {
    if (threadIdx.x < half) {
      T a = values[threadIdx.x], b = values[threadIdx.x + half];
      values[threadIdx.x] = MAX ? fmax(a, b) : a + b;
    }
    __syncthreads();
  }
  value = values[0];
  __syncthreads();  // the next call overwrites it
  return value;
}

// A block takes a row at a time. With GRAD, `g` is the cotangent and `out` is y · (g − Σ g·y).
template <bool GRAD, class T> __global__ void softmax_rows(cp_view<T> x, cp_view<T> g, T *out, Rows rows) {
  for (int64_t row = blockIdx.x; row < rows.count; row += gridDim.x) {
    auto each = [&](auto visit) {
      for (int64_t j = threadIdx.x; j < rows.length; j += THREADS) visit(rows.at(row, j));
    };
    T top = -INFINITY, total = 0, mean = 0;
    each([&](int64_t i) { top = fmax(top, x[i]); });
    top = across_block<true>(top);
    each([&](int64_t i) { total += exp(x[i] - top); });
    total = across_block<false>(total);
    each([&](int64_t i) { out[i] = exp(x[i] - top) / total; });
    if (GRAD) {
      each([&](int64_t i) { mean += g[i] * out[i]; });
      mean = across_block<false>(mean);
      each([&](int64_t i) { out[i] *= g[i] - mean; });
    }
  }
}

template <bool GRAD, class T> int launch(cp_call *call) {
  cp_view<T> x = call->in[0], g = call->in[GRAD], out = call->out[0];
  if (!x.size) return CP_OK;  // a launch of no blocks is an error
  int axis = (static_cast<int>(cp_number(call, "axis")) + x.ndim) % x.ndim;
  Rows rows = {x.size / x.shape[axis], x.shape[axis], out.strides[axis]};
  softmax_rows<GRAD><<<std::min<int64_t>(rows.count, 65535), THREADS>>>(x, g, out.data, rows);
  return CP_OK;
}

static bool is_double(cp_call *call) { return call->in[0].dtype.bits == 64; }

CP_KERNEL(softmax, axis) { return is_double(call) ? launch<false, double>(call) : launch<false, float>(call); }
CP_KERNEL(softmax_grad, axis) { return is_double(call) ? launch<true, double>(call) : launch<true, float>(call); }
