// The ops of `benches/plugin` under TVM FFI. Each kernel checks by hand what opdock derives from
// the signature. Each loop returns the first element of its output, which its caller checks.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/optional.h>

#include <cstdlib>
#include <algorithm>
#include <string>
#include <string_view>

#include "opaque.h"

#define INLINE [[gnu::always_inline]] inline

namespace ffi = tvm::ffi;

namespace {

constexpr DLDataType F32{kDLFloat, 32, 1}, F64{kDLFloat, 64, 1}, I32{kDLInt, 32, 1};
constexpr DLDevice CPU{kDLCPU, 0};

// Out of line, so that the checks need no stack frame.
[[noreturn, gnu::cold, gnu::noinline]] void refuse() {
  TVM_FFI_THROW(ValueError) << "the arguments do not fit";
  __builtin_unreachable();
}

INLINE void require(bool holds) {
  if (!holds) [[unlikely]] refuse();
}

template <typename T>
struct Span {
  T *start, *end;
};

// Checks the device, the type, the rank, the contiguity and the alignment.
template <typename T>
INLINE Span<T> checked(const DLTensor *t, DLDataType dtype, int rank) {
  char *data = static_cast<char *>(t->data) + t->byte_offset;
  require(t->device.device_type == kDLCPU && t->dtype == dtype && t->ndim == rank &&
          reinterpret_cast<uintptr_t>(data) % alignof(T) == 0);
  int64_t len = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    require(!t->strides || t->strides[axis] == len || t->shape[axis] == 1);
    len *= t->shape[axis];
  }
  return {reinterpret_cast<T *>(data), reinterpret_cast<T *>(data) + len};
}

INLINE bool same_sizes(const DLTensor *a, const DLTensor *b, int count) {
  for (int axis = 0; axis < count; ++axis) {
    if (a->shape[axis] != b->shape[axis]) return false;
  }
  return true;
}

template <typename T, typename... Others>
INLINE void apart(Span<T> written, Others... others) {
  using P = const void *;
  require(((P(written.end) <= P(others.start) || P(others.end) <= P(written.start)) && ...));
}

INLINE void first(DLTensor *x, DLTensor *y) {
  auto from = checked<float>(x, F32, 1), to = checked<float>(y, F32, 1);
  require(same_sizes(x, y, 1));
  apart(to, from);
  if (to.start != to.end) *to.start = *from.start + 1;
}

template <typename T>
INLINE void norm_of(DLTensor *x, DLTensor *weight, DLTensor *bias, double eps, DLTensor *y,
                    DLDataType dtype) {
  int rank = x->ndim;
  auto xs = checked<T>(x, dtype, rank), ys = checked<T>(y, dtype, rank);
  auto weights = checked<T>(weight, dtype, 1), biases = checked<T>(bias, dtype, 1);
  require(rank >= 1 && weight->shape[0] == x->shape[rank - 1] && same_sizes(weight, bias, 1) &&
          same_sizes(x, y, rank));
  apart(ys, xs, weights, biases);
  if (ys.start != ys.end) *ys.start = *xs.start * *weights.start + *biases.start + T(eps);
}

INLINE void norm(DLTensor *x, DLTensor *weight, DLTensor *bias, double eps, DLTensor *y) {
  if (x->dtype == F32) return norm_of<float>(x, weight, bias, eps, y, F32);
  norm_of<double>(x, weight, bias, eps, y, F64);
}

struct Malloc {
  void AllocData(DLTensor *t) { t->data = std::malloc(ffi::GetDataSize(*t)); }
  void FreeData(DLTensor *t) { std::free(t->data); }
};

template <typename T>
INLINE ffi::Tensor norm_new_of(DLTensor *x, DLTensor *weight, DLTensor *bias, double eps,
                               DLDataType dtype) {
  int rank = x->ndim;
  auto xs = checked<T>(x, dtype, rank);
  auto weights = checked<T>(weight, dtype, 1), biases = checked<T>(bias, dtype, 1);
  require(rank >= 1 && weight->shape[0] == x->shape[rank - 1] && same_sizes(weight, bias, 1));
  auto y = ffi::Tensor::FromNDAlloc(Malloc(), ffi::ShapeView(x->shape, rank), dtype, CPU);
  if (xs.start != xs.end) {
    *static_cast<T *>(y.data_ptr()) = *xs.start * *weights.start + *biases.start + T(eps);
  }
  return y;
}

INLINE ffi::Tensor norm_new(DLTensor *x, DLTensor *weight, DLTensor *bias, double eps) {
  if (x->dtype == F32) return norm_new_of<float>(x, weight, bias, eps, F32);
  return norm_new_of<double>(x, weight, bias, eps, F64);
}

template <typename T>
INLINE void attention_of(DLTensor *q, DLTensor *k, DLTensor *v, DLTensor *q_lens, DLTensor *k_lens,
                         DLTensor *slopes, double scale, bool causal, DLTensor *out, DLTensor *lse,
                         DLDataType dtype) {
  auto qs = checked<T>(q, dtype, 3), ks = checked<T>(k, dtype, 3), vs = checked<T>(v, dtype, 3);
  auto q_counts = checked<int32_t>(q_lens, I32, 1), k_counts = checked<int32_t>(k_lens, I32, 1);
  auto outs = checked<T>(out, dtype, 3);
  auto sums = checked<float>(lse, F32, 2);
  require(k->shape[2] == q->shape[2] && same_sizes(k, v, 3) && same_sizes(q_lens, k_lens, 1) &&
          same_sizes(q, out, 3) && lse->shape[0] == q->shape[1] && lse->shape[1] == q->shape[0]);
  Span<float> bias{};
  if (slopes) {
    bias = checked<float>(slopes, F32, 1);
    require(slopes->shape[0] == q->shape[1]);
  }
  apart(outs, qs, ks, vs, q_counts, k_counts, bias, sums);
  apart(sums, qs, ks, vs, q_counts, k_counts, bias);
  if (outs.start == outs.end || ks.start == ks.end || q_counts.start == q_counts.end) return;
  *outs.start = *qs.start * *ks.start * T(scale) + *vs.start;
  *sums.start = float(causal ? *q_counts.start : *k_counts.start) + (slopes ? *bias.start : 0);
}

INLINE void attention(DLTensor *q, DLTensor *k, DLTensor *v, DLTensor *q_lens, DLTensor *k_lens,
                      ffi::Optional<DLTensor *> slopes, double scale, bool causal, DLTensor *out,
                      DLTensor *lse) {
  DLTensor *bias = slopes.value_or(nullptr);
  if (q->dtype == F32) {
    return attention_of<float>(q, k, v, q_lens, k_lens, bias, scale, causal, out, lse, F32);
  }
  attention_of<double>(q, k, v, q_lens, k_lens, bias, scale, causal, out, lse, F64);
}

INLINE void gated(DLTensor *x, DLTensor *scales, int64_t group, DLTensor *y) {
  int rank = x->ndim;
  auto xs = checked<float>(x, F32, rank), ys = checked<float>(y, F32, rank);
  auto factors = checked<float>(scales, F32, 1);
  require(rank >= 1 && same_sizes(x, y, rank - 1) && x->shape[rank - 1] % 2 == 0 && group > 0);
  int64_t d = x->shape[rank - 1] / 2;
  require(y->shape[rank - 1] == d && scales->shape[0] == d / group + (d % group != 0));
  apart(ys, xs, factors);
  if (ys.start != ys.end) *ys.start = xs.start[0] * xs.start[d] + *factors.start;
}

// Memory and a shape, as a caller has them before it describes a tensor. Every element is 1.
template <typename T, size_t RANK>
struct Array {
  T data[128];
  int64_t shape[RANK], strides[RANK];

  Array(const int64_t (&sizes)[RANK]) {
    std::fill(std::begin(data), std::end(data), 1);
    std::copy(sizes, sizes + RANK, shape);
  }

  // TVM FFI's own tensors always have strides, as DLPack asks.
  INLINE DLTensor describe() {
    int64_t len = 1;
    for (size_t axis = RANK; axis-- > 0; len *= shape[axis]) strides[axis] = len;
    return {data, CPU, RANK, std::is_integral_v<T> ? I32 : F32, shape, strides, 0};
  }
};

template <typename Call>
float repeat_first(uint64_t count, Call call) {
  Array<float, 1> from({4}), to({4});
  DLTensor x = from.describe(), y = to.describe();
  for (uint64_t i = 0; i < count; ++i) call(opaque(&x), opaque(&y));
  return to.data[0];
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(norm, norm);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(norm_new, norm_new);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(attention, attention);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(gated, gated);

namespace {

// There are three ways to hold a function, and the harness reports the fastest.
template <auto function, typename Result, typename... Args>
ffi::Function hold(Result (*)(Args...), TVMFFISafeCallType exported, const char *name, int way,
                   const char *path) {
  if (way == 0) return ffi::Function::FromTyped([](Args... args) { return function(args...); });
  if (way == 1) return ffi::Function::FromExternC(nullptr, exported, nullptr);
  static ffi::Module module = ffi::Module::LoadFromFile(path);
  return module->GetFunction(name).value();
}

#define HOLD(name) hold<name>(name, __tvm_ffi_##name, #name, way, path)

}  // namespace

struct Name {
  const char *text;
  size_t len;
};

extern "C" {

float peer_norm(uint64_t count, int way, const char *path) {
  auto function = HOLD(norm);
  Array<float, 3> from({2, 3, 8}), to({2, 3, 8});
  Array<float, 1> weights({8}), biases({8});
  DLTensor x = from.describe(), weight = weights.describe(), bias = biases.describe();
  DLTensor y = to.describe();
  for (uint64_t i = 0; i < count; ++i) {
    (*opaque(&function))(opaque(&x), opaque(&weight), opaque(&bias), opaque(0.0), opaque(&y));
  }
  return to.data[0];
}

float peer_norm_described(uint64_t count, int way, const char *path) {
  auto function = HOLD(norm);
  Array<float, 3> from({2, 3, 8}), to({2, 3, 8});
  Array<float, 1> weights({8}), biases({8});
  for (uint64_t i = 0; i < count; ++i) {
    DLTensor x = opaque(&from)->describe(), weight = opaque(&weights)->describe();
    DLTensor bias = opaque(&biases)->describe(), y = opaque(&to)->describe();
    (*opaque(&function))(&x, &weight, &bias, opaque(0.0), &y);
  }
  return to.data[0];
}

float peer_norm_allocated(uint64_t count, int way, const char *path) {
  auto function = HOLD(norm_new);
  Array<float, 3> from({2, 3, 8});
  Array<float, 1> weights({8}), biases({8});
  DLTensor x = from.describe(), weight = weights.describe(), bias = biases.describe();
  float result = 0;
  for (uint64_t i = 0; i < count; ++i) {
    auto y = (*opaque(&function))(opaque(&x), opaque(&weight), opaque(&bias), opaque(0.0));
    result = *static_cast<float *>(std::move(y).cast<ffi::Tensor>().data_ptr());
  }
  return result;
}

float peer_attention(uint64_t count, int way, const char *path) {
  auto function = HOLD(attention);
  Array<float, 3> queries({3, 4, 8}), keys({5, 2, 8}), values({5, 2, 8}), to({3, 4, 8});
  Array<int32_t, 1> q_counts({2}), k_counts({2});
  Array<float, 1> biases({4});
  Array<float, 2> sums({4, 3});
  DLTensor q = queries.describe(), k = keys.describe(), v = values.describe();
  DLTensor q_lens = q_counts.describe(), k_lens = k_counts.describe(), slopes = biases.describe();
  DLTensor out = to.describe(), lse = sums.describe();
  for (uint64_t i = 0; i < count; ++i) {
    (*opaque(&function))(opaque(&q), opaque(&k), opaque(&v), opaque(&q_lens), opaque(&k_lens),
                         opaque(&slopes), opaque(1.0), opaque(true), opaque(&out), opaque(&lse));
  }
  return to.data[0];
}

float peer_gated(uint64_t count, int way, const char *path) {
  auto function = HOLD(gated);
  Array<float, 3> from({2, 3, 16}), to({2, 3, 8});
  Array<float, 1> factors({3});
  DLTensor x = from.describe(), scales = factors.describe(), y = to.describe();
  for (uint64_t i = 0; i < count; ++i) {
    (*opaque(&function))(opaque(&x), opaque(&scales), opaque(int64_t{3}), opaque(&y));
  }
  return to.data[0];
}

void peer_register(const Name *names, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    auto function = ffi::Function::FromTyped([](DLTensor *x, DLTensor *y) { first(x, y); });
    ffi::Function::SetGlobal({names[i].text, names[i].len}, function, true);
  }
}

float peer_by_name(uint64_t count, const Name *names, size_t len) {
  size_t next = 0;
  return repeat_first(count, [&](DLTensor *x, DLTensor *y) {
    Name name = opaque(names[next]);
    next = next + 1 == len ? 0 : next + 1;
    ffi::Function::GetGlobalRequired(std::string_view(name.text, name.len))(x, y);
  });
}
}
