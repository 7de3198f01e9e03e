// crossplace check --op tanh --order 2 --place examples/tanh.cc
#include <cmath>

#include "crossplace.h"

CP_DTYPES("float32 float64")

template <class T> int forward(cp_call *call) {
  cp_view<T> x = call->in[0], out = call->out[0];
  for (int64_t i = 0; i < x.size; i++) out[i] = std::tanh(x[i]);
  return CP_OK;
}

template <class T> int gradient(cp_call *call) {
  cp_view<T> x = call->in[0], g = call->in[1], dx = call->out[0];
  for (int64_t i = 0; i < x.size; i++) {
    T y = std::tanh(x[i]);
    dx[i] = g[i] * (1 - y * y);
  }
  return CP_OK;
}

// `a` is the cotangent of dx. The results are the gradients of a · dx in x and in g.
template <class T> int double_gradient(cp_call *call) {
  cp_view<T> x = call->in[0], g = call->in[1], a = call->in[2], dx = call->out[0], dg = call->out[1];
  for (int64_t i = 0; i < x.size; i++) {
    T y = std::tanh(x[i]), slope = 1 - y * y;
    dx[i] = a[i] * g[i] * (-2 * y) * slope;
    dg[i] = a[i] * slope;
  }
  return CP_OK;
}

static bool is_double(cp_call *call) { return call->in[0].dtype.bits == 64; }

CP_KERNEL(tanh) { return is_double(call) ? forward<double>(call) : forward<float>(call); }
CP_KERNEL(tanh_grad) { return is_double(call) ? gradient<double>(call) : gradient<float>(call); }
CP_KERNEL(tanh_double_grad) { return is_double(call) ? double_gradient<double>(call) : double_gradient<float>(call); }
