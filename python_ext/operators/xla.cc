// Operators as one target of XLA's foreign function interface, which
// ndbridge/_operators/jax.py registers and calls. The handler runs on any of
// XLA's threads, and never uses Python.
//
// A large call is shared with the copy pool. The calling thread does whatever
// no helper has taken, and no helper needs XLA, so XLA's pool cannot deadlock.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/inlined_vector.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/operators/internal/arguments.h"
#include "ndbridge/operators/internal/run.h"
#include "python_ext/arguments.h"
#include "python_ext/operators/frameworks.h"
#include "python_ext/operators/xla_ffi.h"

namespace ndbridge::python_ext {
namespace xla {
namespace {

using internal::kMaxOperands;
using internal::Operator;

// A call's attributes are these two, and each scalar under its own name, as an
// int64 or a float64. Saved programs hold them, so they must not change.
constexpr std::string_view kIdAttribute = "ndbridge.id";
constexpr std::string_view kKeyAttribute = "ndbridge.key";

// By XLA's numbers. Types of fewer than 8 bits are left out, since a Buffer
// does not say how they are packed.
constexpr auto kDTypes = [] {
  using enum DType;
  std::array<std::optional<DType>, 38> all = {};
  constexpr std::pair<size_t, DType> kKnown[] = {{1, kBool},
                                                 {2, kInt8},
                                                 {3, kInt16},
                                                 {4, kInt32},
                                                 {5, kInt64},
                                                 {6, kUInt8},
                                                 {7, kUInt16},
                                                 {8, kUInt32},
                                                 {9, kUInt64},
                                                 {10, kFloat16},
                                                 {11, kFloat32},
                                                 {12, kFloat64},
                                                 {15, kComplex64},
                                                 {16, kBfloat16},
                                                 {18, kComplex128},
                                                 {19, kFloat8E5M2},
                                                 {20, kFloat8E4M3Fn},
                                                 {23, kFloat8E4M3B11Fnuz},
                                                 {24, kFloat8E5M2Fnuz},
                                                 {25, kFloat8E4M3Fnuz},
                                                 {28, kFloat8E4M3},
                                                 {29, kFloat8E3M4},
                                                 {33, kFloat8E8M0Fnu},
                                                 {37, kFloat8E5M3Fnu}};
  for (const auto& [number, dtype] : kKnown) all[number] = dtype;
  return all;
}();

std::optional<DType> DTypeOf(int number) {
  const auto index = static_cast<size_t>(number);
  return index < kDTypes.size() ? kDTypes[index] : std::nullopt;
}

std::string_view ViewOf(const Text& text) { return {text.data, text.size}; }

// Null unless there is one of that name and kind.
NDBRIDGE_INLINE const void* FindAttribute(const Attributes& all,
                                          std::string_view name, int kind) {
  for (int64_t i = 0; i < all.count; ++i) {
    if (all.kinds[i] == kind && ViewOf(*all.names[i]) == name)
      return all.values[i];
  }
  return nullptr;
}

NDBRIDGE_INLINE bool ReadNumber(const Attributes& all, std::string_view name,
                                DType dtype, ndb_scalar& number) {
  const auto* found =
      static_cast<const Scalar*>(FindAttribute(all, name, kScalarAttribute));
  if (found == nullptr || DTypeOf(found->dtype) != dtype) return false;
  number = {};
  if (dtype == DType::kFloat64) {
    number.real = *static_cast<const double*>(found->value);
  } else {
    number.integer = *static_cast<const int64_t*>(found->value);
  }
  return true;
}

NDBRIDGE_COLD NDBRIDGE_NOINLINE absl::Status NotImported(
    const Attributes& all) {
  const auto* key = static_cast<const Text*>(
      FindAttribute(all, kKeyAttribute, kStringAttribute));
  if (key == nullptr)
    return internal::ValueError("the call names no operator of ndbridge's");
  return internal::RuntimeError("the operator ", std::string(ViewOf(*key)),
                                " is not defined; import its module first");
}

// Array `i` of a call, which counts from the first input. Null if it is no
// array.
NDBRIDGE_INLINE const Buffer* BufferAt(const Frame& frame, size_t i) {
  const auto inputs = static_cast<size_t>(frame.inputs.count);
  const Items& items = i < inputs ? frame.inputs : frame.outputs;
  const size_t index = i < inputs ? i : i - inputs;
  const auto* buffer = static_cast<const Buffer*>(items.values[index]);
  return items.kinds[index] == kBufferItem &&
                 buffer->header.size >= sizeof(Buffer)
             ? buffer
             : nullptr;
}

// The view's shape and strides are put in `dims`.
absl::Status ReadBuffer(const Buffer* buffer, TensorView& view, int64_t* dims) {
  if (buffer == nullptr || static_cast<uint64_t>(buffer->rank) > kMaxRank) {
    return internal::TypeError("it must be an array of at most ", kMaxRank,
                               " axes");
  }
  const std::optional<DType> dtype = DTypeOf(buffer->dtype);
  if (!dtype.has_value()) {
    return internal::TypeError("an operator cannot take XLA's type number ",
                               buffer->dtype);
  }
  const auto rank = static_cast<size_t>(buffer->rank);
  int64_t* strides = std::copy_n(buffer->shape, rank, dims);
  view.data = buffer->data;
  view.dtype = *dtype;
  view.shape = {dims, rank};
  view.byte_strides = {strides, rank};
  const bool valid = internal::IsSurelyValid(view.data, view.shape, {});
  if (!valid)
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckShape(*dtype, view.shape));
  internal::FillDenseStrides(view.shape, Info(*dtype).itemsize(), Order::kC,
                             strides);
  return valid ? absl::OkStatus() : internal::CheckMemory(view);
}

// What was learnt from the last call at one place in a program. Checking a
// small call takes longer than making it, and a loop makes the same one many
// times.
struct Site {
  // Whether the call differs from the last only in its memory and its floats.
  // If so, `arguments` are now its own.
  NDBRIDGE_INLINE bool Repeats(const Operator& called, const Frame& frame,
                               const ndb_scalar* scalars) {
    if (op != &called) return false;
    for (size_t i = 0; i < called.signature.scalars.size(); ++i) {
      if (scalars[i].integer != integers[i]) return false;
    }
    const auto count =
        static_cast<size_t>(frame.inputs.count + frame.outputs.count);
    for (size_t i = 0; i < count; ++i) {
      const Buffer* buffer = BufferAt(frame, i);
      ndb_view& view = arguments.views[i];
      if (buffer == nullptr || buffer->dtype != dtypes[i] ||
          buffer->rank != view.rank || buffer->data == nullptr ||
          reinterpret_cast<uintptr_t>(buffer->data) % 8 != 0) {
        return false;
      }
      for (int32_t axis = 0; axis < view.rank; ++axis) {
        if (buffer->shape[axis] != view.shape[axis]) return false;
      }
      view.data = buffer->data;
    }
    return true;
  }

  NDBRIDGE_NOINLINE absl::Status CheckAndRun(const Operator& called,
                                             const Frame& frame,
                                             const ndb_scalar* scalars) {
    op = nullptr;
    const internal::KernelSignature& signature = called.signature;
    for (size_t i = 0; i < signature.scalars.size(); ++i)
      integers[i] = scalars[i].integer;
    absl::InlinedVector<TensorView, kMaxOperands> views(
        signature.parameters.size());
    for (size_t i = 0; i < views.size(); ++i) {
      const Buffer* buffer = BufferAt(frame, i);
      views[i].writable = i >= signature.inputs;
      if (absl::Status status = ReadBuffer(buffer, views[i], dims[i]);
          !status.ok())
        return internal::InArgument(signature.parameters[i].name, status);
      dtypes[i] = buffer->dtype;
    }
    NDBRIDGE_ASSIGN_OR_RETURN(
        const bool repeatable,
        internal::RunPlanned(called, views, scalars, arguments));
    if (repeatable) op = &called;
    return absl::OkStatus();
  }

  const Operator* op;  // Null unless the call can be repeated.
  int dtypes[kMaxOperands];
  int64_t integers[internal::kMaxScalars];
  internal::FunctionArguments arguments;
  int64_t dims[kMaxOperands][2 * kMaxRank];
};

struct SharedSite {
  std::atomic<bool> taken;
  Site site;
};
constinit SharedSite sites[61] = {};

// For a call whose SharedSite another thread has. It does not wait.
NDBRIDGE_NOINLINE absl::Status RunAside(const Operator& op, const Frame& frame,
                                        const ndb_scalar* scalars) {
  Site own;
  return own.CheckAndRun(op, frame, scalars);
}

NDBRIDGE_INLINE absl::Status RunAtSite(const Operator& op, const Frame& frame,
                                       const ndb_scalar* scalars) {
  // Each place has attributes of its own. Their address is only a hint.
  auto& [taken, site] =
      sites[reinterpret_cast<uintptr_t>(frame.attributes.values) %
            std::size(sites)];
  if (taken.exchange(true, std::memory_order_acquire))
    return RunAside(op, frame, scalars);
  const absl::Cleanup leave = [&flag = taken] {
    flag.store(false, std::memory_order_release);
  };
  return site.Repeats(op, frame, scalars)
             ? site.arguments.CallWith(op, op.on_cpu, scalars)
             : site.CheckAndRun(op, frame, scalars);
}

// A saved program may be older than the operator, so nothing is taken on trust.
NDBRIDGE_INLINE absl::Status Run(const Operator& op, const Frame& frame) {
  const internal::KernelSignature& signature = op.signature;
  const size_t inputs = signature.inputs;
  const size_t count = signature.parameters.size();
  if (std::cmp_not_equal(frame.inputs.count, inputs) ||
      std::cmp_not_equal(frame.outputs.count, count - inputs) ||
      frame.attributes.count != std::ssize(signature.scalars) + 2) {
    return internal::TypeError("the call does not have the arguments of '",
                               op.text, "'");
  }
  ndb_scalar scalars[internal::kMaxScalars];
  ndb_scalar* next = scalars;
  for (const internal::ScalarParameter& own : signature.scalars) {
    const DType dtype =
        own.dtype == DType::kFloat64 ? own.dtype : DType::kInt64;
    if (!ReadNumber(frame.attributes, own.name, dtype, *next)) {
      return internal::TypeError("the call has no ", Info(dtype).name,
                                 " for argument '", own.name, "'");
    }
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckScalar(own, *next++));
  }
  return RunAtSite(op, frame, scalars);
}

NDBRIDGE_INLINE absl::Status Execute(const Frame& frame) {
  if (frame.header.size < sizeof(Frame) || frame.stage != kExecuteStage)
    return internal::RuntimeError("ndbridge cannot read this jaxlib's calls");
  ndb_scalar id;
  const Operator* op =
      ReadNumber(frame.attributes, kIdAttribute, DType::kInt64, id)
          ? internal::FindOperator(id.integer)
          : nullptr;
  if (op == nullptr) return NotImported(frame.attributes);
  const absl::Status status = Run(*op, frame);
  return status.ok() ? absl::OkStatus()
                     : internal::WithContext(status, op->key);
}

// XLA refuses a handler that claims a later version than its own.
void Answer(const Frame& frame, Metadata& answer) {
  const int theirs =
      frame.api != nullptr ? frame.api->version.minor_number : kMinorVersion;
  answer.version = {{sizeof(Version), nullptr},
                    kMajorVersion,
                    std::min(kMinorVersion, theirs)};
  answer.traits = 0;
}

NDBRIDGE_COLD NDBRIDGE_NOINLINE Error* ErrorFrom(const Api& api,
                                                 const absl::Status& status) {
  // The message needs a terminator, and there may be no memory to allocate.
  char message[2048] = {};
  std::copy_n(status.message().data(),
              std::min(status.message().size(), sizeof message - 1), message);
  NewError error = {{sizeof error, nullptr}, message, status.raw_code()};
  return api.make_error(&error);
}

Error* Handle(Frame* frame) {
  if (Extension* extension = frame->header.extensions;
      extension != nullptr && extension->kind == kMetadataQuery) {
    Answer(*frame, *reinterpret_cast<MetadataQuery*>(extension)->answer);
    return nullptr;
  }
  const absl::Status status =
      internal::CatchNoMemory([&] { return Execute(*frame); });
  return status.ok() ? nullptr : ErrorFrom(*frame->api, status);
}

absl::StatusOr<PyRef> NewCapsule(PyObject* /*module*/) {
  return Checked(
      PyCapsule_New(reinterpret_cast<void*>(Handle), nullptr, nullptr));
}

}  // namespace
}  // namespace xla

PyMethodDef xla_operator_functions[] = {
    Method<xla::NewCapsule>("_xla_handler", nullptr), {}};

}  // namespace ndbridge::python_ext
