// Ops for opdock in C++17. It needs only opdock.h beside it. MIT OR Apache-2.0.
//
//   template <class T>
//   void scale(opdock::Tensor<const T> x, double by, opdock::Tensor<T> y) {
//     for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] * T(by);
//   }
//
//   OPDOCK_PLUGIN(demo, "name: demo\nversion: 1.0.0\nabi: 1.1\n",
//                 opdock::op<scale<float>, scale<double>>(
//                     "demo::scale<T: f32 | f64>(x: T[..s], *, by: float) -> (y: T[..s])"))
//
// A function's parameters are the signature's, in its order: inputs, attributes and then outputs.
// A `Call` and a `State<S>` may stand anywhere among them.
//
//   In the signature               The parameter's type
//   input                          Tensor<const T>
//   output, scratch, `mut` input   Tensor<T>
//   `strided` tensor               Strided<const T> or Strided<T>
//   output with `?`, or of `str`   Deferred<T>; or Tensor<T> if `check` gives its shape
//   list                           std::vector of those, which is empty if the list is absent
//   optional                       std::optional
//   int, float, bool, string       an integer, float or double, bool, std::string_view
//   int[], float[], bool[]         Span<const int64_t>, Span<const double>, Span<const bool>
//   string[], bytes                Span<const OpdockStr>, Span<const uint8_t>
//   attribute that chooses a type  std::string_view, which is the type's name
//
// A parameter of the wrong form does not compile, and one of the wrong type fails the call.
// To fail, throw. No exception reaches the host.

#ifndef OPDOCK_HPP
#define OPDOCK_HPP

#include <array>
#include <atomic>
#include <complex>
#include <exception>
#include <initializer_list>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "opdock.h"

namespace opdock {

/// A failure with a status of its own. Otherwise `std::invalid_argument` gives `INVALID_ARGUMENT`,
/// `std::bad_alloc` gives `OUT_OF_MEMORY`, and any other `std::exception` gives `FAILED`.
struct Error : std::runtime_error {
  Error(OpdockStatus code, const std::string &message) : runtime_error(message), status(code) {}
  OpdockStatus status;
};

/// An element of a `str` tensor or of a `string[]`.
inline std::string_view text(OpdockStr value) { return {value.ptr, value.len}; }

/// Borrowed items. As in the tensors below, nothing checks an index.
template <class T>
class Span {
 public:
  Span() = default;
  Span(T *first, int64_t count) : data_(first), size_(count) {}
  /// These two are for passing a shape, and last no longer than their argument.
  Span(std::initializer_list<std::remove_const_t<T>> items) : Span(items.begin(), int64_t(items.size())) {}
  Span(const std::vector<std::remove_const_t<T>> &items) : Span(items.data(), int64_t(items.size())) {}

  T *data() const { return data_; }
  int64_t size() const { return size_; }
  T *begin() const { return data_; }
  T *end() const { return data_ + size_; }
  T &operator[](int64_t index) const { return data_[index]; }

 private:
  T *data_ = nullptr;
  int64_t size_ = 0;
};

using Shape = Span<const int64_t>;

/// An element that C++ has no type for. With 4 bits it is a pair, the first in the low bits.
template <int Code, int Bits>
struct Encoded {
  std::conditional_t<Bits == 16, uint16_t, uint8_t> bits;
};

using F16 = Encoded<OPDOCK_DL_FLOAT, 16>;
using BF16 = Encoded<OPDOCK_DL_BFLOAT, 16>;
using F8E4M3FN = Encoded<OPDOCK_DL_F8E4M3FN, 8>;
using F8E5M2 = Encoded<OPDOCK_DL_F8E5M2, 8>;
using F8E8M0 = Encoded<OPDOCK_DL_F8E8M0, 8>;
using I4x2 = Encoded<OPDOCK_DL_INT, 4>;
using U4x2 = Encoded<OPDOCK_DL_UINT, 4>;
using F4E2M1x2 = Encoded<OPDOCK_DL_F4E2M1, 4>;

/// The DLPack type of `T`. To use a type of your own:
/// `template <> struct opdock::Element<__half> : opdock::Element<opdock::F16> {};`
template <class T>
struct Element {
  static_assert(std::is_arithmetic_v<T>, "this is not an element type; specialise opdock::Element");
  static constexpr int code = std::is_same_v<T, bool>       ? OPDOCK_DL_BOOL
                              : std::is_floating_point_v<T> ? OPDOCK_DL_FLOAT
                              : std::is_signed_v<T>         ? OPDOCK_DL_INT
                                                            : OPDOCK_DL_UINT;
  static constexpr int bits = 8 * sizeof(T);
};
template <int Code, int Bits>
struct Element<Encoded<Code, Bits>> {
  static constexpr int code = Code, bits = Bits;
};
template <class T>
struct Element<std::complex<T>> : Element<Encoded<OPDOCK_DL_COMPLEX, 16 * sizeof(T)>> {};
template <>
struct Element<OpdockStr> : Element<Encoded<OPDOCK_DL_OPAQUE, 128>> {};

namespace detail {

/// Throws for a mistake in the kernel.
[[noreturn]] inline void misuse(std::string_view subject, const char *problem) {
  throw Error(OpdockStatus_FAILED, std::string(subject) + problem);
}

template <class T>
bool holds([[maybe_unused]] const OpdockDLTensor &tensor) {
  if constexpr (std::is_void_v<T>) {
    return true;
  } else {
    using Type = Element<std::remove_const_t<T>>;
    return tensor.dtype.code == Type::code && tensor.dtype.bits == Type::bits;
  }
}

template <class From, class To>
using KeepConst = std::conditional_t<std::is_const_v<From>, const To, To>;

}  // namespace detail

/// A tensor with any strides. With `void` for `T` it has any element type. Off the CPU, only the
/// device may read the elements.
template <class T>
class Strided {
 public:
  explicit Strided(const OpdockDLTensor &tensor) : raw_(&tensor), data_(static_cast<T *>(opdock_data(raw_))) {
    if (!detail::holds<T>(tensor)) detail::misuse("the kernel", " took a tensor as the wrong element type");
  }

  const OpdockDLTensor &raw() const { return *raw_; }
  T *data() const { return data_; }
  Shape shape() const { return {raw_->shape, raw_->ndim}; }
  /// The size of an axis. A negative one counts from the back.
  int64_t dim(int axis) const { return raw_->shape[checked(axis)]; }

  /// The step along an axis, in elements.
  int64_t stride(int axis) const {
    if (raw_->strides) return raw_->strides[checked(axis)];
    uint64_t step = 1;
    for (int inner = checked(axis) + 1; inner < raw_->ndim; ++inner) step *= uint64_t(raw_->shape[inner]);
    return int64_t(step);
  }

  /// One element, with an index for each axis.
  template <class... Index>
  auto &operator()(Index... index) const {
    if (int(sizeof...(Index)) != raw_->ndim) detail::misuse("the kernel", " gave the wrong number of indices");
    int64_t offset = 0;
    [[maybe_unused]] int axis = 0;
    ((offset = raw_->strides ? offset + int64_t(index) * raw_->strides[axis]
                             : offset * raw_->shape[axis] + int64_t(index),
      ++axis),
     ...);
    return data_[offset];
  }

  /// Whether the elements are `U`.
  template <class U>
  bool is() const { return detail::holds<U>(*raw_); }
  /// Gives the elements a type, or throws.
  template <class U>
  auto as() const { return Strided<detail::KeepConst<T, U>>(*raw_); }

 private:
  int checked(int axis) const {
    if (axis < -raw_->ndim || axis >= raw_->ndim) detail::misuse("the kernel", " used an axis that a tensor lacks");
    return axis < 0 ? axis + raw_->ndim : axis;
  }

  const OpdockDLTensor *raw_;
  T *data_;
};

/// A tensor in row-major order without gaps.
template <class T>
class Tensor : public Strided<T> {
 public:
  explicit Tensor(const OpdockDLTensor &tensor) : Strided<T>(tensor), size_(int64_t(opdock_len(&tensor))) {
    if (tensor.strides) detail::misuse("the kernel", " took a tensor with strides as one without");
    if (tensor.dtype.bits == 4) size_ -= size_ / 2;
  }

  /// The number of elements, or of pairs if they have 4 bits.
  int64_t size() const { return size_; }
  T *begin() const { return this->data(); }
  T *end() const { return this->data() + size_; }
  auto &operator[](int64_t index) const { return this->data()[index]; }
  template <class U>
  auto as() const { return Tensor<detail::KeepConst<T, U>>(this->raw()); }

 private:
  int64_t size_;
};

namespace detail {

enum class Stage { prepare, check, run };
enum class Role { none, input, attr, output, letter };

/// What a signature says of a parameter, and what a C++ type says of itself.
enum Form : unsigned {
  is_optional = 1,
  is_list = 2,
  is_strided = 4,
  is_written = 8,
  is_const = 16,
  is_attr = 32,
  is_deferred = 64,
  is_extra = 128,
};

struct Param {
  std::string_view name;
  Role role = Role::none;
  unsigned form = 0;
  /// Its position among those of its role, and among the tensors.
  size_t index = 0, place = 0;
};

/// Asks the host for an output. ABI 1.0 has `allocate_output` only, which serves the plain cases.
inline const OpdockDLTensor *request(const OpdockCall *call, bool plain, size_t index, size_t item, Shape shape,
                                     const OpdockStr *strings) {
  std::string message;
  OpdockSink sink{&message, [](void *to, OpdockStr part) noexcept {
                    try {
                      static_cast<std::string *>(to)->append(text(part));
                    } catch (...) {  // The status still tells of the failure.
                    }
                  }};
  const OpdockDLTensor *tensor = nullptr;
  OpdockOutput output{sizeof(OpdockOutput), index, item, shape.data(), size_t(shape.size()), strings};
  OpdockStatus status = plain ? call->host->allocate_output(call, index, output.shape, output.rank, &tensor, sink)
                              : call->host->request_output(call, &output, &tensor, sink);
  if (status != OpdockStatus_OK) throw Error(status, message);
  return tensor;
}

/// What a `Call` knows of its kernel.
struct Kernel {
  const char *name;
  const Param *params;
  size_t count;
  bool has_abi_1_1;
};

}  // namespace detail

/// An output that the kernel must make, once, and from one thread at a time. It has no type until
/// then, so it does not choose among an op's functions: where only it could, take a `Deferred<void>`.
template <class T>
class Deferred {
 public:
  Deferred(const OpdockCall *call, size_t index, size_t item) : call_(call), index_(index), item_(item) {}

  Tensor<T> allocate(Shape shape) const {
    return Tensor<T>(*detail::request(call_, item_ == 0, index_, item_, shape, nullptr));
  }

  /// Makes an output of `str`, from a container of strings or of string views.
  template <class Strings>
  void assign(const Strings &strings, Shape shape) const {
    std::vector<OpdockStr> items;
    for (const auto &item : strings) items.push_back({item.data(), item.size()});
    size_t count = 1;
    for (int64_t size : shape) count *= size_t(size);
    if (count != items.size()) detail::misuse("the kernel", " gave a number of strings that does not fit their shape");
    items.push_back({});  // Even no strings need an address.
    detail::request(call_, false, index_, item_, shape, items.data());
  }

 private:
  const OpdockCall *call_;
  size_t index_, item_;
};

/// What the op's `prepare` returned. Any number of calls may read it at once.
template <class S>
struct State {
  const S &value;
  const S &operator*() const { return value; }
  const S *operator->() const { return &value; }
};

/// What a call has besides its arguments.
class Call {
 public:
  Call(const OpdockCall *call, const detail::Kernel &kernel, detail::Stage stage)
      : raw_(call), kernel_(&kernel), stage_(stage) {}

  const OpdockCall *raw() const { return raw_; }
  uint32_t ordinal() const { return raw_->ordinal; }
  void *stream() const { return raw_->stream; }

  /// The value of a letter, which is negative if no argument gave it. It needs `abi: 1.1`.
  int64_t letter(std::string_view name) const {
    if (!kernel_->has_abi_1_1) detail::misuse("a letter", " needs `abi: 1.1` in the manifest");
    return raw_->sizes[find(name, detail::Role::letter, " is not a letter").index];
  }

  /// Whether the caller wants an output, which may be optional.
  bool wants(std::string_view output) const {
    const detail::Param &param = find(output, detail::Role::output, " is not an output");
    return !(param.form & detail::is_optional) || (raw_->wanted >> param.index & 1);
  }

  /// In `check`, gives its shape to an output or a scratch that has a `?`, or to one item of a list.
  void set_shape(std::string_view output, Shape shape, size_t item = 0) const {
    if (stage_ != detail::Stage::check) detail::misuse(output, " can be given a shape only in `check`");
    detail::request(raw_, false, find(output, detail::Role::output, " is not an output").index, item, shape, nullptr);
  }

  bool log_enabled(OpdockLogLevel level) const { return raw_->host->log_enabled(level) != 0; }
  void log(OpdockLogLevel level, std::string_view message) const {
    raw_->host->log(level, opdock_str(kernel_->name), {message.data(), message.size()});
  }

  /// The most tasks that one `parallel_for` runs at once.
  int64_t threads() const { return has_pool() ? int64_t(raw_->host->thread_count(raw_->context)) : 1; }

  /// Calls `task(begin, end)` on ranges that cover `[0, count)` once, on the host's threads and on
  /// this one. Each range but the last has at least `grain` items. A host with ABI 1.0 has no
  /// threads to lend. If a task throws, no more start, and the exception continues here.
  template <class Task>
  void parallel_for(int64_t count, int64_t grain, const Task &task) const {
    if (count <= 0) return;
    if (count <= grain || !has_pool()) return void(task(int64_t(0), count));
    struct Job {
      const Task &work;
      std::atomic<bool> failed;
      std::exception_ptr failure;
    } job{task, {false}, nullptr};
    auto run = [](void *data, size_t begin, size_t end) noexcept {
      Job &shared = *static_cast<Job *>(data);
      try {
        if (!shared.failed) shared.work(int64_t(begin), int64_t(end));
      } catch (...) {
        if (!shared.failed.exchange(true)) shared.failure = std::current_exception();
      }
    };
    raw_->host->parallel_for(raw_->context, size_t(count), size_t(grain < 1 ? 1 : grain), run, &job);
    if (job.failure) std::rethrow_exception(job.failure);
  }

 private:
  bool has_pool() const { return OPDOCK_HAS(OpdockHost, raw_->host, thread_count); }

  const detail::Param &find(std::string_view name, detail::Role role, const char *otherwise) const {
    for (size_t i = kernel_->count; i-- > 0;) {
      if (kernel_->params[i].role == role && kernel_->params[i].name == name) return kernel_->params[i];
    }
    detail::misuse(name, otherwise);
  }

  const OpdockCall *raw_;
  const detail::Kernel *kernel_;
  detail::Stage stage_;
};

namespace detail {

// Reading a signature, at compile time. The host judges whether it is valid.

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_word(char c) { return is_digit(c) || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z'); }

/// Takes a word, a quoted string or one character off the front. It is empty at the end.
constexpr std::string_view next(std::string_view &rest) {
  while (!rest.empty() && rest[0] <= ' ' && rest[0] > 0) rest.remove_prefix(1);
  if (rest.empty()) return rest;
  size_t length = 1;
  if (rest[0] == '"' || rest[0] == '\'') {
    while (length < rest.size() && rest[length] != rest[0]) length += rest[length] == '\\' ? 2u : 1u;
    ++length;
  }
  while (is_word(rest[0]) && length < rest.size() && is_word(rest[length])) ++length;
  std::string_view token = rest.substr(0, length);
  rest.remove_prefix(token.size());
  return token;
}

constexpr std::string_view peek(std::string_view rest) { return next(rest); }

/// The parameters in order, and then the letters.
template <size_t Room>
struct Signature {
  Param params[Room + 1] = {};
  size_t count = 0;

  constexpr explicit Signature(std::string_view source) {
    read_params(source);
    read_letters(source);
  }

  constexpr size_t count_of(Role role) const {
    size_t found = 0;
    for (size_t i = 0; i < count; ++i) found += params[i].role == role;
    return found;
  }

  constexpr Param find(std::string_view name) const {
    for (size_t i = 0; i < count; ++i) {
      if (params[i].name == name) return params[i];
    }
    return {};
  }

  /// What the function of a stage takes as its argument number `n`, not counting the extras.
  constexpr Param argument(Stage stage, size_t n) const {
    for (size_t i = 0; i < count && params[i].role != Role::letter; ++i) {
      if (bool(params[i].form & is_const) != (stage == Stage::prepare)) continue;
      if ((stage == Stage::run || params[i].role != Role::output) && n-- == 0) return params[i];
    }
    return {};
  }

  constexpr void add(std::string_view name, Role role, unsigned form) {
    params[count] = {name, role, form, count_of(role), count_of(Role::input) + count_of(Role::output)};
    ++count;
  }

  constexpr void read_params(std::string_view rest) {
    Role role = Role::input;
    std::string_view name, previous;
    unsigned form = 0;
    int depth = 0;
    for (auto token = next(rest); !token.empty(); previous = token, token = next(rest)) {
      if (token == "(" || token == "[" || token == ",") {
        depth += token != ",";
        name = {};
        form = 0;
      } else if (token == ")" || token == "]") {
        if (--depth == 0 && role == Role::output) return;
        if (depth == 0) role = Role::output;
      } else if (depth == 1 && token == "*") {
        role = Role::attr;
      } else if (depth == 1 && token == ":") {
        if (previous == "?") form |= is_optional;
        if (peek(rest) == "[") form |= is_list;
        if (role != Role::input) form |= role == Role::attr ? is_attr : is_written;
        add(name, role, form);
      } else if (depth == 1 && is_word(token[0])) {
        // Every word before the name is a prefix.
        if (name == "mut") form |= is_written;
        if (name == "const") form |= is_const;
        if (name == "strided") form |= is_strided;
        name = token;
      }
    }
  }

  constexpr void read_letters(std::string_view rest) {
    std::string_view previous;
    int depth = 0;
    for (auto token = next(rest); !token.empty(); previous = token, token = next(rest)) {
      if (depth == 1 && (token == "*" || token == ")")) return;
      depth += (token == "(" || token == "[") - (token == ")" || token == "]");
      if (depth < 2 || !is_word(token[0]) || is_digit(token[0]) || token == "_") continue;
      if (peek(rest) == "(") {
        // The other functions take a group or a type variable.
        if (token != "cdiv" && token != "min" && token != "max") rest.remove_prefix(rest.find(')') + 1);
      } else if (peek(rest) != "[" && previous != "." && previous != "~" && find(token).role == Role::none) {
        add(token, Role::letter, 0);
      }
    }
  }
};

using AnySignature = Signature<256>;

// Turning a call's arguments into C++ types. An `Arg` says whether it `accepts` one, and can `get` it.

/// One argument of a call, or one item of a list.
struct Slot {
  const Call &call;
  const Param &param;
  const OpdockDLTensor *tensor;
  size_t item;

  const OpdockValue &attr() const { return call.raw()->attrs[param.index]; }
  bool is_present() const {
    if (param.role == Role::attr) return attr().tag != OpdockValueType_ABSENT;
    return param.role == Role::input ? tensor != nullptr : (call.raw()->wanted >> param.index & 1) != 0;
  }
  size_t count() const { return tensor ? size_t(tensor->shape[0]) : 0; }
  Slot at(size_t i) const { return {call, param, static_cast<const OpdockDLTensor *const *>(tensor->data)[i], i}; }
};

template <OpdockValueType Tag>
struct AttrArg {
  static constexpr unsigned form = is_attr;
  static bool accepts(const Slot &slot) { return slot.attr().tag == Tag; }
};

template <class A>
struct Arg : AttrArg<std::is_floating_point_v<A> ? OpdockValueType_FLOAT
                     : std::is_same_v<A, bool>   ? OpdockValueType_BOOL
                                                 : OpdockValueType_INT> {
  static_assert(std::is_arithmetic_v<A>, "an op cannot have a parameter of this type");
  static A get(const Slot &slot) {
    if constexpr (std::is_floating_point_v<A>) {
      return A(slot.attr().value.real);
    } else {
      int64_t value = slot.attr().value.integer;
      if (int64_t(A(value)) == value && (std::is_signed_v<A> || value >= 0)) return A(value);
      throw std::invalid_argument(std::string(slot.param.name) + " is out of range: " + std::to_string(value));
    }
  }
};

template <>
struct Arg<std::string_view> : AttrArg<OpdockValueType_STRING> {
  static std::string_view get(const Slot &slot) { return text(slot.attr().value.text); }
};

template <class T, OpdockValueType Tag>
struct SpanArg : AttrArg<Tag> {
  static Span<const T> get(const Slot &slot) {
    const OpdockList &list = slot.attr().value.list;
    return Span<const T>(static_cast<const T *>(list.items), int64_t(list.count));
  }
};
template <> struct Arg<Span<const int64_t>> : SpanArg<int64_t, OpdockValueType_INTS> {};
template <> struct Arg<Span<const double>> : SpanArg<double, OpdockValueType_FLOATS> {};
template <> struct Arg<Span<const bool>> : SpanArg<bool, OpdockValueType_BOOLS> {};
template <> struct Arg<Span<const OpdockStr>> : SpanArg<OpdockStr, OpdockValueType_STRINGS> {};
template <> struct Arg<Span<const uint8_t>> : SpanArg<uint8_t, OpdockValueType_BYTES> {};

template <class View, class T, unsigned Bits>
struct TensorArg {
  static constexpr unsigned form = std::is_const_v<T> ? Bits : Bits | is_written;
  static bool accepts(const Slot &slot) { return !slot.tensor || holds<T>(*slot.tensor); }
  static View get(const Slot &slot) {
    if (!slot.tensor) misuse(slot.param.name, " has no shape yet: take it as a Deferred, or give it one in `check`");
    return View(*slot.tensor);
  }
};
template <class T> struct Arg<Tensor<T>> : TensorArg<Tensor<T>, T, 0> {};
template <class T> struct Arg<Strided<T>> : TensorArg<Strided<T>, T, is_strided> {};

template <class T>
struct Arg<Deferred<T>> {
  static constexpr unsigned form = is_deferred | is_written | is_strided;
  static bool accepts(const Slot &) { return true; }
  static Deferred<T> get(const Slot &slot) { return {slot.call.raw(), slot.param.index, slot.item}; }
};

template <class A>
struct Arg<std::optional<A>> {
  static constexpr unsigned form = Arg<A>::form | is_optional;
  static bool accepts(const Slot &slot) { return !slot.is_present() || Arg<A>::accepts(slot); }
  static std::optional<A> get(const Slot &slot) {
    return slot.is_present() ? std::optional<A>(Arg<A>::get(slot)) : std::nullopt;
  }
};

template <class A>
struct Arg<std::vector<A>> {
  static_assert(!(Arg<A>::form & (is_attr | is_list | is_optional | is_extra)), "a std::vector must hold tensors");
  static constexpr unsigned form = Arg<A>::form | is_list;
  static bool accepts(const Slot &slot) { return slot.count() == 0 || Arg<A>::accepts(slot.at(0)); }
  static std::vector<A> get(const Slot &slot) {
    std::vector<A> items;
    items.reserve(slot.count());
    for (size_t i = 0; i < slot.count(); ++i) items.push_back(Arg<A>::get(slot.at(i)));
    return items;
  }
};

template <>
struct Arg<Call> {
  static constexpr unsigned form = is_extra;
  static bool accepts(const Slot &) { return true; }
  static const Call &get(const Slot &slot) { return slot.call; }
};

/// Its address stands for `S`. It is not constant, so that no linker merges two.
template <class S>
inline char type_tag;

/// The state of a kernel, as the host keeps it.
struct Kept {
  const char *type;
  const OpdockHost *host;
  virtual ~Kept() noexcept(false) {}
  Kept(const char *tag, const OpdockHost *owner) : type(tag), host(owner) {}
};

template <class S>
struct KeptAs final : Kept {
  S value;
  template <class Make>
  KeptAs(const OpdockHost *owner, const Make &make) : Kept(&type_tag<S>, owner), value(make()) {}
};

template <class S>
struct Arg<State<S>> {
  static constexpr unsigned form = is_extra | is_const;
  static const Kept *kept(const Slot &slot) { return static_cast<const Kept *>(slot.call.raw()->state); }
  static bool accepts(const Slot &slot) { return kept(slot)->type == &type_tag<S>; }
  static State<S> get(const Slot &slot) { return {static_cast<const KeptAs<S> *>(kept(slot))->value}; }
};

/// Argument number `N` of a function of kernel `K`, which the function takes as an `A`.
template <class K, Stage S, size_t N, class A>
struct Binding {
  static constexpr unsigned form = Arg<A>::form;
  static constexpr bool extra = (form & is_extra) != 0;
  static constexpr Param param = extra ? Param{"the state"} : K::signature.argument(S, N);
  static constexpr bool known = param.role != Role::none;
  static constexpr unsigned unlike = known ? form ^ param.form : 0;
  static constexpr bool may_write = S == Stage::run && (param.form & is_written);

  static_assert(extra || known, "the function has more parameters than the signature gives it");
  static_assert(!(unlike & is_attr), "the function takes a tensor as an attribute, or the reverse");
  static_assert(!(unlike & is_list), "a list of tensors, and nothing else, is a std::vector");
  static_assert(!(unlike & is_optional) || (form & is_list), "what is optional, and nothing else, is a std::optional");
  static_assert(!(unlike & param.form & is_strided), "a `strided` tensor must be taken as a Strided");
  static_assert(!known || may_write || !(form & is_written), "this tensor is read-only, so its elements must be const");
  static_assert(!may_write || (form & is_written), "this tensor is written, so its elements cannot be const");
  static_assert(!(form & is_deferred) || param.role == Role::output, "only an output can be Deferred");
  static_assert(!(form & is_const) || (K::prepares && S != Stage::prepare), "a State comes from the op's `prepare`");

  static Slot slot(const Call &call) {
    return {call, param, extra || param.role == Role::attr ? nullptr : call.raw()->tensors[param.place], 0};
  }
  static bool accepts(const Call &call, const Param *&refused) {
    if (Arg<A>::accepts(slot(call))) return true;
    refused = &param;
    return false;
  }
  static decltype(auto) get(const Call &call) { return Arg<A>::get(slot(call)); }
};

/// How many of the first `count` types stand for arguments.
template <class... A>
constexpr size_t arguments([[maybe_unused]] size_t count) {
  size_t found = 0;
  ((found += count != 0 && !(Arg<A>::form & is_extra), count -= count != 0), ...);
  return found;
}

template <auto F, class Type = decltype(F)>
struct Function;
template <auto F, class R, class... A>
struct Function<F, R (*)(A...) noexcept> : Function<F, R (*)(A...)> {};

template <auto F, class R, class... A>
struct Function<F, R (*)(A...)> {
  using Indices = std::index_sequence_for<A...>;

  /// Calls the function if the arguments have its types.
  template <class K, Stage S, size_t... I>
  static bool attempt([[maybe_unused]] const Call &call, [[maybe_unused]] void **state,
                      [[maybe_unused]] const Param *&refused, std::index_sequence<I...>) {
    constexpr size_t taken = arguments<std::decay_t<A>...>(sizeof...(A));
    static_assert(S == Stage::check || K::signature.argument(S, taken).role == Role::none,
                  "the function has fewer parameters than the signature gives it");
    static_assert(std::is_void_v<R> == (S != Stage::prepare), "`prepare` returns the state, and the others nothing");
    return with<S, Binding<K, S, arguments<std::decay_t<A>...>(I), std::decay_t<A>>...>(call, state, refused);
  }

  template <Stage S, class... B>
  static bool with([[maybe_unused]] const Call &call, [[maybe_unused]] void **state,
                   [[maybe_unused]] const Param *&refused) {
    if (!(B::accepts(call, refused) && ...)) return false;
    if constexpr (S == Stage::prepare) {
      *state = static_cast<Kept *>(new KeptAs<R>(call.raw()->host, [&] { return F(B::get(call)...); }));
    } else {
      F(B::get(call)...);
    }
    return true;
  }
};

/// Describes the exception that is being handled.
inline OpdockStatus report(OpdockSink error) noexcept {
  try {
    throw;
  } catch (const Error &cause) {
    return opdock_fail(error, cause.status == OpdockStatus_OK ? OpdockStatus_FAILED : cause.status, cause.what());
  } catch (const std::invalid_argument &cause) {
    return opdock_fail(error, OpdockStatus_INVALID_ARGUMENT, cause.what());
  } catch (const std::bad_alloc &) {
    return opdock_fail(error, OpdockStatus_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception &cause) {
    return opdock_fail(error, OpdockStatus_FAILED, cause.what());
  } catch (...) {
    return opdock_fail(error, OpdockStatus_PANICKED, "it threw something that is not a std::exception");
  }
}

template <auto... F>
struct Functions {
  static constexpr bool any = sizeof...(F) != 0;

  template <class K, Stage S>
  static OpdockStatus enter(const OpdockCall *raw, void **state, OpdockSink error) noexcept {
    try {
      const Call call(raw, K::kernel, S);
      const Param *refused = nullptr;
      if (!(Function<F>::template attempt<K, S>(call, state, refused, typename Function<F>::Indices{}) || ...)) {
        misuse(refused->name, " has a type that the kernel's function does not take; compare the "
                              "function's parameters with the signature, and list one function for each choice");
      }
      return OpdockStatus_OK;
    } catch (...) {
      return report(error);
    }
  }

  template <class K, Stage S>
  static OpdockStatus enter_without_state(const OpdockCall *raw, OpdockSink error) noexcept {
    return enter<K, S>(raw, nullptr, error);
  }
};

/// Nobody is left to take an error, so what a destructor throws goes to the log.
inline void release(void *state) noexcept {
  Kept *kept = static_cast<Kept *>(state);
  const OpdockHost *host = kept->host;
  try {
    delete kept;
  } catch (...) {
    report({&host, [](void *to, OpdockStr message) {
              (*static_cast<const OpdockHost **>(to))->log(OpdockLogLevel_ERROR, opdock_str("release"), message);
            }});
  }
}

struct Details {
  std::string_view signature;
  const char *device = "cpu";
  std::string_view doc = {};
  uint64_t writes_all = 0;
};

}  // namespace detail

/// One op on one kind of device, from `op`. Each method returns a copy with more said.
template <class R, class C = detail::Functions<>, class P = detail::Functions<>>
struct Op {
  using Run = R;
  using Check = C;
  using Prepare = P;
  detail::Details details;

  /// Runs before anything is allocated. It takes the inputs and attributes, or only the first few,
  /// and writes no tensor. It needs `abi: 1.1`.
  template <auto... F>
  constexpr Op<R, detail::Functions<F...>, P> check() const { return {details}; }

  /// Takes the `const` inputs and attributes, which the other functions then do not, and returns
  /// the op's `State`. A destructor that throws must be `noexcept(false)`. It needs `abi: 1.1`.
  template <auto... F>
  constexpr Op<R, C, detail::Functions<F...>> prepare() const { return {details}; }

  /// Promises that a run which succeeds writes all of this output, and reads none of it first. The
  /// host then need not zero it.
  constexpr Op writes_all(std::string_view output) const {
    const detail::Param param = detail::AnySignature(details.signature).find(output);
    if (param.role != detail::Role::output) detail::misuse(output, " is not an output");
    return {{details.signature, details.device, details.doc, details.writes_all | uint64_t(1) << param.index}};
  }

  /// The kind of device, which is otherwise `cpu`.
  constexpr Op device(const char *kind) const { return {{details.signature, kind, details.doc, details.writes_all}}; }

  /// One line of documentation.
  constexpr Op doc(std::string_view line) const {
    return {{details.signature, details.device, line, details.writes_all}};
  }
};

/// Declares an op. A call runs the first of the functions whose types are those of its arguments,
/// so a signature with type variables has one for each choice. So it is with `check` and `prepare`.
template <auto First, auto... Rest>
constexpr Op<detail::Functions<First, Rest...>> op(std::string_view signature) {
  return {{signature}};
}

namespace detail {

// The manifest and the tables, which are all constants.

/// Text that ends in NUL. With no room, it only counts.
template <size_t Room>
struct Text {
  char chars[Room + 1] = {};
  size_t length = 0;

  constexpr void add(std::string_view part, char line_break = '\n') {
    for (size_t i = 0; i < part.size() && length + i < Room; ++i) {
      chars[length + i] = part[i] == '\n' ? line_break : part[i];
    }
    length += part.size();
  }
  constexpr Text &add_op_name(std::string_view signature) {
    for (auto token = next(signature); !token.empty() && token != "<" && token != "("; token = next(signature)) {
      add(token);
    }
    return *this;
  }
  constexpr void add_op(const Details &details) {
    for (std::string_view part : {"\nop[", details.device, "]: "}) add(part);
    add(details.signature, ' ');
    if (details.doc.empty()) return;
    add("\ndoc[");
    add_op_name(details.signature).add("]: ");
    add(details.doc, ' ');
  }
};

constexpr bool has_abi_1_1(std::string_view head) {
  while (!head.empty()) {
    std::string_view line = head.substr(0, head.find('\n'));
    head.remove_prefix(line.size() < head.size() ? line.size() + 1 : line.size());
    if (next(line) == "abi" && next(line) == ":") return next(line) == "1" && next(line) == "." && next(line) != "0";
  }
  return false;
}

/// Op number `I` of the plugin that `D` declares.
template <class D, size_t I>
struct KernelOf {
  using Declared = std::tuple_element_t<I, std::remove_const_t<decltype(D::opdock_ops)>>;
  static constexpr Details details = std::get<I>(D::opdock_ops).details;
  static constexpr Signature<AnySignature(details.signature).count> signature{details.signature};
  static constexpr auto name = Text<Text<0>().add_op_name(details.signature).length>().add_op_name(details.signature);
  static constexpr Kernel kernel{name.chars, signature.params, signature.count, has_abi_1_1(D::opdock_head)};
  static constexpr bool checks = Declared::Check::any, prepares = Declared::Prepare::any;

  static constexpr OpdockKernel table() {
    static_assert(kernel.has_abi_1_1 || !(checks || prepares), "`check` and `prepare` need `abi: 1.1`");
    static_assert(prepares || signature.argument(Stage::prepare, 0).role == Role::none,
                  "only a `prepare` can take what is `const`");
    OpdockKernel made{};
    made.size = sizeof made;
    made.op = name.chars;
    made.device = details.device;
    made.run = Declared::Run::template enter_without_state<KernelOf, Stage::run>;
    made.writes_all = details.writes_all;
    if constexpr (checks) made.check = Declared::Check::template enter_without_state<KernelOf, Stage::check>;
    if constexpr (prepares) made.prepare = Declared::Prepare::template enter<KernelOf, Stage::prepare>;
    if constexpr (prepares) made.release = release;
    return made;
  }
};

template <class D, class Indices = std::make_index_sequence<std::tuple_size_v<decltype(D::opdock_ops)>>>
struct Plugin;

template <class D, size_t... I>
struct Plugin<D, std::index_sequence<I...>> {
  static constexpr OpdockKernel kernels[] = {KernelOf<D, I>::table()...};

  template <size_t Room>
  static constexpr Text<Room> write() {
    Text<Room> all;
    all.add(D::opdock_head);
    for (const Details &details : {KernelOf<D, I>::details...}) all.add_op(details);
    return all;
  }

  /// Only the characters, as the section may hold nothing else.
  static constexpr auto manifest() {
    constexpr auto all = write<write<0>().length>();
    std::array<char, all.length + 1> chars{};
    for (size_t i = 0; i < all.length; ++i) chars[i] = all.chars[i];
    return chars;
  }

  static constexpr OpdockPlugin descriptor(const char *section) {
    OpdockPlugin made{};
    made.size = sizeof made;
    made.abi_major = OPDOCK_ABI_MAJOR;
    made.abi_minor = OPDOCK_ABI_MINOR;
    made.manifest = section;
    made.kernels = OPDOCK_TABLES(kernels);
    return made;
  }
};

}  // namespace detail
}  // namespace opdock

/// Declares the plugin, once in a library and outside any namespace. `name` is the manifest's, with
/// `_` for each `-`. `head` is the manifest without its ops, and the rest is an `opdock::op` for each.
#define OPDOCK_PLUGIN(name, head, ...)                                                                  \
  namespace {                                                                                           \
  struct OpdockDeclaration {                                                                            \
    static constexpr std::string_view opdock_head = head;                                               \
    static constexpr auto opdock_ops = std::make_tuple(__VA_ARGS__);                                    \
  };                                                                                                    \
  using OpdockDeclared = opdock::detail::Plugin<OpdockDeclaration>;                                     \
  }                                                                                                     \
  OPDOCK_SECTION static constexpr auto opdock_manifest = OpdockDeclared::manifest();                    \
  static constexpr OpdockPlugin opdock_descriptor = OpdockDeclared::descriptor(opdock_manifest.data()); \
  OPDOCK_EXPORT const OpdockPlugin *opdock_plugin_##name(void);                                         \
  OPDOCK_EXPORT const OpdockPlugin *opdock_plugin_##name(void) { return &opdock_descriptor; }

#endif  // OPDOCK_HPP
