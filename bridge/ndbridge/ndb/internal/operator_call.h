// How an operator's C++ function is described to the table, and called by it.

#ifndef NDBRIDGE_NDB_INTERNAL_OPERATOR_CALL_H_
#define NDBRIDGE_NDB_INTERNAL_OPERATOR_CALL_H_

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/arrays.h"
#include "ndbridge/ndb/internal/catching.h"
#include "ndbridge/ndb/internal/kernel_call.h"
#include "ndbridge/ndb/internal/kernel_parameters.h"

NDBRIDGE_BEGIN_NAMESPACE

struct CudaStream;

namespace internal {

NDBRIDGE_COLD NDBRIDGE_NOINLINE inline ndb_error* ReleaseFailure(
    const ndb_api* api, Error& error) {
  return ErrorAccess::ReleaseTo(api, std::move(error));
}

// One function of an operator, with its parameters.
class OperatorFunction {
 public:
  OperatorFunction() = default;
  OperatorFunction(const OperatorFunction&) = delete;
  virtual ~OperatorFunction() = default;

  // `api` is the package's table.
  virtual ndb_error* Call(const ndb_api* api,
                          const ndb_operator_call& call) const = 0;

  // A CudaStream does not count as a parameter.
  static constexpr size_t kMaxParameters = 2 * NDB_MAX_OPERANDS;
  size_t count = 0;
  CompiledKernel::Declare declare[kMaxParameters] = {};  // Null for a scalar.
  int32_t scalars[kMaxParameters] = {};
};

template <class P>
inline constexpr bool kIsStream = std::is_same_v<std::decay_t<P>, CudaStream>;

// The dtype of a parameter that is a scalar, or else zero.
template <class P, class T = std::decay_t<P>>
constexpr int32_t ScalarDType() {
  if constexpr (Parameter<P>::kIsOperand || kIsStream<P>) {
    return 0;
  } else {
    static_assert(std::is_arithmetic_v<T> && !kByMutableReference<P>,
                  "an operator takes only arrays, bools, integers and floats");
    return std::is_floating_point_v<T> ? NDB_FLOAT64 : kDTypeOf<T>;
  }
}

// Holds a parameter that is no array.
template <class T>
struct HeldValue {
  Error error() const { return {}; }
  const T& get() const { return value; }
  Error Check() const { return {}; }

  T value;
};

template <class Function, class Signature>
class TypedOperatorFunction;

template <class Function, class R, class... P>
class TypedOperatorFunction<Function, R(P...)> final : public OperatorFunction {
  static_assert(std::is_void_v<R> || std::is_same_v<R, Error>,
                "an operator's function returns nothing or an Error; make each "
                "result an Out");
  static_assert(
      sizeof...(P) >= 2 && sizeof...(P) <= kMaxParameters,
      "an operator has an input, an output, and at most 32 parameters");

 public:
  static constexpr bool kTakesStream = (kIsStream<P> || ...);

  explicit TypedOperatorFunction(Function function)
      : function_(std::move(function)) {
    (Add<P>(), ...);
  }

  ndb_error* Call(const ndb_api* api,
                  const ndb_operator_call& call) const override {
    Error error = CatchAll(
        [&] { return CallWith(api, call, std::index_sequence_for<P...>()); });
    return error.ok() ? nullptr : ReleaseFailure(api, error);
  }

 private:
  template <class Own>
  void Add() {
    if constexpr (!kIsStream<Own>) {
      declare[count] = Parameter<Own>::Declare;
      scalars[count++] = ScalarDType<Own>();
    }
  }

  static constexpr size_t ScalarsBefore(size_t end) {
    constexpr int32_t kDTypes[] = {ScalarDType<P>()...};
    size_t before = 0;
    for (size_t i = 0; i < end; ++i) before += kDTypes[i] != 0 ? 1 : 0;
    return before;
  }

  template <size_t kIndex, class Own, class T = std::decay_t<Own>>
  static auto Hold([[maybe_unused]] const ndb_api* api,
                   const ndb_operator_call& call) {
    if constexpr (Parameter<Own>::kIsOperand) {
      constexpr size_t kArray = ArraysBefore<P...>(kIndex);
      return typename Parameter<Own>::Held(
          {api, nullptr, call.views[kArray], call.batch_ranks[kArray]}, {});
    } else if constexpr (kIsStream<Own>) {
      return HeldValue<T>{{call.stream}};
    } else {
      constexpr size_t kScalar = ScalarsBefore(kIndex);
      const ndb_scalar& value = call.scalars[kScalar];
      return HeldValue<T>{std::is_floating_point_v<T>
                              ? static_cast<T>(value.real)
                              : static_cast<T>(value.integer)};
    }
  }

  template <size_t... kIndices>
  Error CallWith(const ndb_api* api, const ndb_operator_call& call,
                 std::index_sequence<kIndices...> /*indices*/) const {
    return CallWithHeld(function_, Hold<kIndices, P>(api, call)...);
  }

  Function function_;
};

template <class Function>
using FunctionFor =
    TypedOperatorFunction<Function, typename SignatureOf<Function>::Type>;

// Whether the two take the same arrays and scalars.
inline bool TakeTheSame(const OperatorFunction& a, const OperatorFunction& b) {
  bool same = a.count == b.count;
  for (size_t i = 0; same && i < a.count; ++i) {
    same = a.scalars[i] == b.scalars[i];
    if (!same || a.declare[i] == nullptr) continue;
    Require wanted[2];
    same = a.declare[i](wanted[0]) == b.declare[i](wanted[1]);
    const ndb_require x = wanted[0].get();
    const ndb_require y = wanted[1].get();
    same = same && x.dtype == y.dtype && x.dtypes == y.dtypes &&
           x.order == y.order && x.rank == y.rank && x.flags == y.flags;
  }
  return same;
}

// The functions of an operator, or of its gradient. This is the `context` of
// its spec.
struct OperatorFunctions {
  OperatorFunctions() = default;
  OperatorFunctions(const OperatorFunctions&) = delete;
  ~OperatorFunctions() {
    delete on_cpu;
    delete on_cuda;
  }

  template <const OperatorFunction* OperatorFunctions::* kWhich>
  static ndb_error* Run(void* context, const ndb_operator_call* call) {
    const auto& own = *static_cast<const OperatorFunctions*>(context);
    return (own.*kWhich)->Call(own.api, *call);
  }

  const ndb_api* api = nullptr;
  const OperatorFunction* on_cpu = nullptr;
  const OperatorFunction* on_cuda = nullptr;
};

// A spec for such functions, with all that it points to.
class FunctionsSpec {
 public:
  FunctionsSpec(const ndb_api* api, OperatorFunctions& functions) {
    functions.api = api;
    const OperatorFunction* function = functions.on_cpu;
    if (function == nullptr) return;
    for (size_t i = 0; i < function->count; ++i) {
      parameters_[i].scalar = function->scalars[i];
      if (function->declare[i] == nullptr) continue;
      parameters_[i].flags = function->declare[i](wanted_[i]);
      plain_[i] = wanted_[i].get();
      parameters_[i].require = &plain_[i];
    }
    spec.struct_size = sizeof spec;
    spec.parameters = parameters_;
    spec.count = function->count;
    spec.run = OperatorFunctions::Run<&OperatorFunctions::on_cpu>;
    if (functions.on_cuda != nullptr)
      spec.run_cuda = OperatorFunctions::Run<&OperatorFunctions::on_cuda>;
    spec.context = &functions;
  }
  FunctionsSpec(const FunctionsSpec&) = delete;

  ndb_operator_spec spec = {};

 private:
  Require wanted_[OperatorFunction::kMaxParameters];
  ndb_require plain_[OperatorFunction::kMaxParameters];
  ndb_operator_parameter parameters_[OperatorFunction::kMaxParameters] = {};
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_OPERATOR_CALL_H_
