// Operators: kernels with a name and a function, which compiled models can find
// and run without Python. An operator never changes and is never freed. Any
// thread.

#ifndef NDBRIDGE_OPERATORS_INTERNAL_OPERATOR_H_
#define NDBRIDGE_OPERATORS_INTERNAL_OPERATOR_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "ndbridge/c_api.h"
#include "ndbridge/operators/internal/signature.h"

namespace ndbridge::inline v1::internal {

struct Operator {
  using Function = ndb_error* (*)(void* context, const ndb_operator_call* call);

  // ---- What its author gives.

  std::string module;
  std::string name;
  std::string doc;
  std::string text;  // Of the signature.
  KernelSignature signature;
  Function on_cpu = nullptr;
  Function on_cuda = nullptr;  // It may be null.
  void* context = nullptr;
  // Takes over an error that a function returns.
  absl::Status (*take_error)(ndb_error*) = nullptr;

  // ---- What DefineOperator adds.

  // "module.name", with a number after it if an earlier operator had that.
  std::string key;
  // A positive hash of the key, and so the same in every process.
  int64_t id = 0;
  const Operator* vjp = nullptr;  // It may be null.
  // Each position of "..." can be computed by itself.
  bool separable = false;
  // Moreover, its types accept any part of "..." in place of the whole.
  bool divisible = false;
  bool sums = false;  // Some output is summed.
};

// Whether the array can hold floats, and so has a gradient.
bool IsDifferentiable(const KernelParameter& parameter);

// The signature of the function that computes the gradients of `signature`. The
// requirements are yet to be set.
KernelSignature GradientSignature(const KernelSignature& signature);

// Checks `op`, and keeps it for good. `vjp` is null, or has the signature that
// GradientSignature gave.
absl::StatusOr<const Operator*> DefineOperator(Operator op, Operator* vjp);

// Null if there is none. It takes no lock.
const Operator* FindOperator(int64_t id);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_OPERATORS_INTERNAL_OPERATOR_H_
