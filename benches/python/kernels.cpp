// One kernel as an opdock plugin or, with -DPEER, for TVM FFI, where it checks its arguments by hand.
#include <cstdint>

static void work(const float *x, const float *scale, double alpha, float *y, int64_t n, int64_t m) {
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t i = row * m; i < (row + 1) * m; ++i) y[i] = float(alpha) * scale[row] * x[i];
  }
}

#ifndef PEER
#include "opdock.hpp"

using opdock::Tensor;

static void scale_rows(Tensor<const float> x, Tensor<const float> scale, double alpha, Tensor<float> y) {
  work(x.data(), scale.data(), alpha, y.data(), x.dim(0), x.dim(1));
}

OPDOCK_PLUGIN(bench, "name: bench\nversion: 1\nabi: 1.1\n",
              opdock::op<scale_rows>(
                  "bench::scale_rows(x: f32[n, m], scale: f32[n], *, alpha: float = 1.0) -> (y: f32[n, m])"))
#else
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

using tvm::ffi::Tensor, tvm::ffi::TensorView;

static float *checked(TensorView tensor, int rank) {
  TVM_FFI_ICHECK(tensor.device().device_type == kDLCPU && tensor.dtype() == (DLDataType{kDLFloat, 32, 1}) &&
                 tensor.ndim() == rank && tensor.IsContiguous());
  return static_cast<float *>(tensor.data_ptr());
}

static void ScaleRows(TensorView x, TensorView scale, double alpha, TensorView y) {
  float *from = checked(x, 2), *factors = checked(scale, 1), *to = checked(y, 2);
  TVM_FFI_ICHECK(scale.size(0) == x.size(0) && y.size(0) == x.size(0) && y.size(1) == x.size(1));
  work(from, factors, alpha, to, x.size(0), x.size(1));
}

struct Heap {
  void AllocData(DLTensor *tensor) { tensor->data = malloc(tvm::ffi::GetDataSize(*tensor)); }
  void FreeData(DLTensor *tensor) { free(tensor->data); }
};

static Tensor ScaledRows(TensorView x, TensorView scale, double alpha) {
  Tensor y = Tensor::FromNDAlloc(Heap(), x.shape(), x.dtype(), x.device());
  ScaleRows(x, scale, alpha, y);
  return y;
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(scale_rows, ScaleRows)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(scaled_rows, ScaledRows)
#endif
