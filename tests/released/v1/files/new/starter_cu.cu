// crossplace-flags: -O2
#include <math.h>

#include "crossplace.h"

CP_DTYPES("float32")

// The hyperbolic tangent. Takes x and gives out.
__global__ void run_tanh(cp_view<float> x, cp_view<float> out) {
  int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < x.size) out[i] = tanhf(x[i]);
}

CP_KERNEL(tanh) {
  cp_view<float> x = call->in[0], out = call->out[0];
  if (x.size) run_tanh<<<(x.size + 255) / 256, 256>>>(x, out);
  return CP_OK;
}

// Takes x, out@cot and gives x@grad.
__global__ void run_tanh_grad(cp_view<float> x, cp_view<float> out_cot, cp_view<float> x_grad) {
  int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < x.size) x_grad[i] = out_cot[i] * (1 - tanhf(x[i]) * tanhf(x[i]));
}

CP_KERNEL(tanh_grad) {
  cp_view<float> x = call->in[0], out_cot = call->in[1], x_grad = call->out[0];
  if (x.size) run_tanh_grad<<<(x.size + 255) / 256, 256>>>(x, out_cot, x_grad);
  return CP_OK;
}

// Takes x, out@cot, x@grad@cot and gives x@grad2, out@cot@grad2.
CP_KERNEL(tanh_double_grad) {
  const DLTensor *x = &call->in[0], *out_cot = &call->in[1], *x_grad_cot = &call->in[2];
  const DLTensor *x_grad2 = &call->out[0], *out_cot_grad2 = &call->out[1];
  return cp_skip(call, "not written yet");  // write every element of each result, and return CP_OK
}

// exp(x) / Σ exp(x) along `axis`. -inf masks an element. Takes x and gives out.
CP_KERNEL(softmax, axis) {
  const DLTensor *x = &call->in[0];
  const DLTensor *out = &call->out[0];
  cp_attribute axis = cp_attr(call, "axis");
  return cp_skip(call, "not written yet");  // write every element of each result, and return CP_OK
}

// Takes x, out@cot and gives x@grad.
CP_KERNEL(softmax_grad, axis) {
  const DLTensor *x = &call->in[0], *out_cot = &call->in[1];
  const DLTensor *x_grad = &call->out[0];
  cp_attribute axis = cp_attr(call, "axis");
  return cp_skip(call, "not written yet");  // write every element of each result, and return CP_OK
}

// Takes x, out@cot, x@grad@cot and gives x@grad2, out@cot@grad2.
CP_KERNEL(softmax_double_grad, axis) {
  const DLTensor *x = &call->in[0], *out_cot = &call->in[1], *x_grad_cot = &call->in[2];
  const DLTensor *x_grad2 = &call->out[0], *out_cot_grad2 = &call->out[1];
  cp_attribute axis = cp_attr(call, "axis");
  return cp_skip(call, "not written yet");  // write every element of each result, and return CP_OK
}
