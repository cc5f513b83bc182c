// `bench::first` under TVM FFI, with the checks that opdock derives from the signature.
// Each loop returns y[0], which its caller checks.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>

#include <string_view>

#include "opaque.h"

namespace ffi = tvm::ffi;

namespace {

// Out of line, so that the checks need no stack frame.
[[noreturn, gnu::cold, gnu::noinline]] void refuse() {
  TVM_FFI_THROW(ValueError) << "x and y must be separate, contiguous f32 vectors of one length";
  __builtin_unreachable();
}

[[gnu::always_inline]] inline float *checked_data(const DLTensor *t) {
  char *data = static_cast<char *>(t->data) + t->byte_offset;
  if (t->device.device_type != kDLCPU || t->dtype != DLDataType{kDLFloat, 32, 1} || t->ndim != 1 ||
      (t->strides && t->strides[0] != 1 && t->shape[0] > 1) ||
      reinterpret_cast<uintptr_t>(data) % alignof(float) != 0) {
    refuse();
  }
  return reinterpret_cast<float *>(data);
}

[[gnu::always_inline]] inline void first(DLTensor *x, DLTensor *y) {
  float *from = checked_data(x), *to = checked_data(y);
  int64_t n = x->shape[0];
  if (y->shape[0] != n || (from + n > to && to + n > from)) refuse();
  if (n != 0) to[0] = from[0] + 1;
}

template <typename Call>
float repeat(uint64_t count, Call call) {
  float from[4] = {1, 2, 3, 4}, to[4] = {};
  int64_t shape = 4, stride = 1;
  DLTensor x{from, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &shape, &stride, 0}, y = x;
  y.data = to;
  for (uint64_t i = 0; i < count; ++i) call(opaque(&x), opaque(&y));
  return to[0];
}

float repeat_held(uint64_t count, ffi::Function function) {
  return repeat(count, [&](DLTensor *x, DLTensor *y) { (*opaque(&function))(x, y); });
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(first, first);

struct Name {
  const char *text;
  size_t len;
};

extern "C" {

void peer_register(const Name *names, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    auto function = ffi::Function::FromTyped([](DLTensor *x, DLTensor *y) { first(x, y); });
    ffi::Function::SetGlobal({names[i].text, names[i].len}, function, true);
  }
}

// There are three ways to hold the function. The harness reports the fastest.
float peer_global(uint64_t count) {
  return repeat_held(count, ffi::Function::GetGlobalRequired("bench::first"));
}

float peer_extern_c(uint64_t count) {
  return repeat_held(count, ffi::Function::FromExternC(nullptr, __tvm_ffi_first, nullptr));
}

float peer_module(uint64_t count, const char *path) {
  static ffi::Module module = ffi::Module::LoadFromFile(path);
  return repeat_held(count, module->GetFunction("first").value());
}

float peer_by_name(uint64_t count, const Name *names, size_t len) {
  size_t next = 0;
  return repeat(count, [&](DLTensor *x, DLTensor *y) {
    Name name = opaque(names[next]);
    next = next + 1 == len ? 0 : next + 1;
    ffi::Function::GetGlobalRequired(std::string_view(name.text, name.len))(x, y);
  });
}
}
