// `bench::first` under PyTorch's dispatcher, with the checks that opdock derives from the
// signature. The dispatcher itself checks the device. The loop returns y[0].
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/ones.h>
#include <c10/core/InferenceMode.h>
#include <torch/library.h>

#include "opaque.h"

namespace {

[[gnu::always_inline]] inline bool fits(const at::Tensor &t, const float *data) {
  return t.dtype() == at::kFloat && t.dim() == 1 && t.is_contiguous() &&
         reinterpret_cast<uintptr_t>(data) % alignof(float) == 0;
}

void first(const at::Tensor &x, const at::Tensor &y) {
  auto *from = static_cast<const float *>(x.const_data_ptr());
  auto *to = static_cast<float *>(y.mutable_data_ptr());
  int64_t n = x.numel();
  TORCH_CHECK(fits(x, from) && fits(y, to) && y.numel() == n && (from + n <= to || to + n <= from),
              "x and y must be separate, contiguous f32 vectors of one length");
  if (n != 0) to[0] = from[0] + 1;
}

}  // namespace

TORCH_LIBRARY(bench, library) {
  library.def("first(Tensor x, Tensor(a!) y) -> ()");
  library.impl("first", c10::DispatchKey::CPU, TORCH_FN(first));
}

extern "C" float peer_typed(uint64_t count) {
  c10::InferenceMode inference;
  static auto op = c10::Dispatcher::singleton()
                       .findSchemaOrThrow("bench::first", "")
                       .typed<void(const at::Tensor &, const at::Tensor &)>();
  static at::Tensor x = at::ones({4}), y = at::ones({4});
  for (uint64_t i = 0; i < count; ++i) opaque(&op)->call(*opaque(&x), *opaque(&y));
  return y.const_data_ptr<float>()[0];
}
