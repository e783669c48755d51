// The object that ndb::Kernel makes.

#ifndef NDBRIDGE_NDB_INTERNAL_KERNEL_CALL_H_
#define NDBRIDGE_NDB_INTERNAL_KERNEL_CALL_H_

#include <cstddef>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/arrays.h"
#include "ndbridge/ndb/internal/compiled_kernel.h"
#include "ndbridge/ndb/internal/kernel_parameters.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// The type `R(P...)` of a function, or of an object with one operator().
template <class F>
struct SignatureOf : SignatureOf<decltype(&F::operator())> {};
template <class R, class... P, bool kNoexcept>
struct SignatureOf<R (*)(P...) noexcept(kNoexcept)> {
  using Type = R(P...);
};
template <class C, class R, class... P, bool kNoexcept>
struct SignatureOf<R (C::*)(P...) const noexcept(kNoexcept)> {
  using Type = R(P...);
};

// A kernel's outputs, or its error. It is made without the GIL, which a binding
// library's call guard may have released.
class NDBRIDGE_NODISCARD Outputs {
 public:
  explicit Outputs(PyObject* object) : object_(object) {}
  // NOLINTNEXTLINE(google-explicit-constructor)
  Outputs(Error error) : error_(std::move(error)) {}
  Outputs(Outputs&& other) noexcept
      : object_(std::exchange(other.object_, nullptr)),
        error_(std::move(other.error_)) {}
  ~Outputs() {
    if (object_ != nullptr) Api()->delayed_decref(object_);
  }

  // Needs the GIL.
  operator PyObject*() && {  // NOLINT(google-explicit-constructor)
    return object_ != nullptr ? std::exchange(object_, nullptr)
                              : error_.Raise();
  }

 private:
  PyObject* object_ = nullptr;
  Error error_;
};

// Ends a call that has begun, even if the user's function throws.
class CallInProgress {
 public:
  CallInProgress(const ndb_api* api, const ndb_kernel* kernel,
                 ndb_operand* operands)
      : api_(api), kernel_(kernel), operands_(operands) {}
  CallInProgress(const CallInProgress&) = delete;
  ~CallInProgress() {
    if (operands_ != nullptr)
      api_->error_free(api_->end_call(kernel_, operands_, nullptr, nullptr));
  }

  Outputs Finish(const Tensor& extra) {
    PyObject* result = nullptr;
    if (ndb_error* error = api_->end_call(
            kernel_, std::exchange(operands_, nullptr), extra.get(), &result)) {
      return Error(api_, error);
    }
    return Outputs(result);
  }

 private:
  const ndb_api* api_;
  const ndb_kernel* kernel_;
  ndb_operand* operands_;
};

template <class Function, class Signature>
class BoundKernel;

template <class Function, class R, class... P>
class BoundKernel<Function, R(P...)> {
 public:
  BoundKernel(const char* signature, Function function)
      : kernel_(signature, Declarations(), sizeof...(P)),
        function_(std::move(function)) {}

  Error Check() const {
    return kernel_.get() != nullptr ? Error() : kernel_.Compile();
  }

  Outputs operator()(typename Parameter<P>::Given... given) const {
    if (Error error = Check(); !error.ok()) return error;
    return Call(std::index_sequence_for<P...>(), given...);
  }

 private:
  static constexpr size_t kArrays =
      (size_t{Parameter<P>::kIsOperand} + ... + 0);
  static_assert(kArrays >= 1 && kArrays <= NDB_MAX_OPERANDS,
                "a kernel has from 1 to NDB_MAX_OPERANDS arrays");

  NDBRIDGE_HIDDEN static const CompiledKernel::Declare* Declarations() {
    static constexpr CompiledKernel::Declare kAll[] = {
        Parameter<P>::Declare...};
    return kAll;
  }

  template <size_t... kIndices, class... Given>
  Outputs Call(std::index_sequence<kIndices...> /*indices*/,
               Given&... given) const {
    const ndb_api* api = Api();
    ndb_operand operands[kArrays];
    ndb_operand* next = operands;
    const auto enter = [&next](auto& one) {
      if constexpr (std::is_same_v<decltype(one), ArrayArgument&>)
        (next++)->argument = one.object;
    };
    (enter(given), ...);
    if (ndb_error* error = api->begin_call(kernel_.get(), operands))
      return Error(api, error);
    CallInProgress call(api, kernel_.get(), operands);
    Tensor extra;
    const auto invoke = [&](auto&&... values) -> Error {
      if constexpr (std::is_void_v<R> || std::is_same_v<R, Error>) {
        return Run(function_, std::forward<decltype(values)>(values)...);
      } else {
        Result<Tensor> result =
            TensorFor(function_(std::forward<decltype(values)>(values)...),
                      operands, kArrays);
        if (!result) return result.error();
        extra = *std::move(result);
        return {};
      }
    };
    if (Error error = CallWithHeld(
            invoke, typename Parameter<P>::Held(
                        LentAt<kIndices, P>(api, operands), given)...);
        !error.ok()) {
      return error;
    }
    return call.Finish(extra);
  }

  template <size_t kIndex, class Own>
  static Lent LentAt(const ndb_api* api,
                     [[maybe_unused]] const ndb_operand* operands) {
    if constexpr (Parameter<Own>::kIsOperand) {
      constexpr size_t kArray = ArraysBefore<P...>(kIndex);
      return {api, operands[kArray].tensor, nullptr,
              static_cast<int32_t>(operands[kArray].batch_rank)};
    } else {
      return {api, nullptr, nullptr, 0};
    }
  }

  CompiledKernel kernel_;
  Function function_;
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_KERNEL_CALL_H_
