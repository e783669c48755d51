// One argument of one overload. casting.h describes a Marshaller. Everything
// needs the GIL, except CanBeWritten, Use and UseToWrite.

#ifndef NDBRIDGE_NDB_INTERNAL_ARGUMENTS_H_
#define NDBRIDGE_NDB_INTERNAL_ARGUMENTS_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/casting.h"
#include "ndbridge/ndb/internal/open_arguments.h"
#include "ndbridge/ndb/internal/with_python.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// The value of a parameter of type `T`, which is the Marshaller's type or a
// result that holds one.
template <class T, class Marshaller>
class Argument {
  static constexpr Form kForm = Marshaller::kForm;

 public:
  // Whether the value may point to memory that only its lender keeps valid.
  static constexpr bool kNeedsItsLender = !Marshaller::kKeepsItsTensor;

  // Whether only a `T&` or `T*` parameter says that the function writes.
  static constexpr bool kWritesByReference =
      kForm == Form::kTensor || kNeedsItsLender || Marshaller::kHasOwnCopy;

  Argument() {}  // NOLINT(modernize-use-equals-default): not zeroed.
  Argument(Argument&& other) noexcept
      : value_(std::move(other.value_)),
        api_(other.api_),
        state_(std::exchange(other.state_, nullptr)),
        keeper_(std::exchange(other.keeper_, nullptr)),
        tensor_(other.tensor_),
        use_(other.use_),
        lends_(other.lends_),
        can_be_written_(other.can_be_written_) {}
  ~Argument() { Drop(); }

  Loaded Load(PyObject* object, bool convert, Lifetime lifetime) {
    Drop();
    api_ = Marshaller::Table();
    if (api_ == nullptr) return Loaded::kFatal;
    Error error = Fill(object, convert, lifetime);
    if (error.ok()) return Loaded::kYes;
    Drop();
    if (EndsTheCall(error)) {
      error.Raise();
      return Loaded::kFatal;
    }
    if constexpr (!std::is_same_v<T, typename Marshaller::Plain>) {
      // The last pass has the last word.
      if (convert) value_.emplace(Marshaller::Failed(std::move(error)));
    }
    return value_.has_value() ? Loaded::kYes : Loaded::kNo;
  }

  void LoadNull() { value_.emplace(); }

  // Null, or an object that keeps valid the memory which the value, or the
  // function's result, may only borrow. The caster keeps it until the call
  // ends.
  PyObject* lender() const { return lends_ ? keeper_ : nullptr; }

  // For a caster that turns out to end before the call. If lender() is null but
  // the argument is open, returns a new lender to keep instead, and otherwise
  // null. An exception is set if that fails.
  PyObject* NewLateLender() const {
    if (lends_ || keeper_ == nullptr) return nullptr;
    const Result<Tensor> tensor = OpenArguments::Reload(api_, keeper_);
    if (!tensor) return tensor.error().Raise();
    return *tensor ? OpenArguments::Get().NewLender(*tensor, OriginOf(keeper_),
                                                    /*weak=*/false)
                   : nullptr;
  }

  // Whether a `T&` or `T*` parameter may have the value, to write through it.
  bool CanBeWritten() const {
    if constexpr (kForm == Form::kTensor) {
      return tensor_ == nullptr || api_->may_write(tensor_) != 0;
    } else {
      return can_be_written_;
    }
  }

  T& Use() {
    use_ |= NDB_ARGUMENT_USED;
    return *value_;  // NOLINT(bugprone-unchecked-optional-access)
  }
  T& UseToWrite() {
    static_assert(!Marshaller::kHasOwnCopy,
                  "writes to this class would be lost, because it is a copy; "
                  "take it by value or as `const T&`");
    use_ |= NDB_ARGUMENT_WRITTEN;
    return Use();
  }

 private:
  Error Fill(PyObject* object, [[maybe_unused]] bool convert,
             [[maybe_unused]] Lifetime lifetime) {
    if constexpr (kForm == Form::kHandle) {
      auto handle = Marshaller::Import(object);
      if (!handle) return handle.error();
      value_.emplace(*std::move(handle));
      return {};
    } else if constexpr (kForm == Form::kSparse) {
      return Marshaller::Import(value_, object, convert);
    } else {
      const uint32_t flags =
          (convert ? uint32_t{NDB_ARGUMENT_CONVERT} : 0) |
          (kForm != Form::kTyped ? uint32_t{NDB_ARGUMENT_WRITTEN} : 0);
      const bool in_call = lifetime != Lifetime::kAnyTime;
      [[maybe_unused]] bool shares = false;
      const auto load = [&](const ndb_require* require, Tensor& tensor,
                            View* view) {
        if (ndb_error* error = api_->load_argument(
                object, require, flags, TensorAccess::Slot(tensor, api_), view,
                &state_)) {
          return Error(api_, error);
        }
        tensor_ = tensor.get();
        if constexpr (kForm == Form::kClass) {
          can_be_written_ = api_->may_write(tensor_) != 0;
          shares = require->copy != NDB_COPY_ALWAYS && view->size() != 0;
        }
        if (in_call) return Keep(object, tensor, lifetime);
        // No overload follows, and only the value may hold the tensor.
        if constexpr (kForm == Form::kClass)
          api_->end_argument(std::exchange(state_, nullptr), NDB_ARGUMENT_USED);
        return Error();
      };
      Error error = Marshaller::Import(value_, load, in_call);
      if constexpr (kForm == Form::kClass) {
        if (error.ok() && shares && lends_) RefuseWritesToACopy();
      }
      return error;
    }
  }

  Origin OriginOf(PyObject* object) const {
    return {object, tensor_, Marshaller::kReadOnly};
  }

  // A class may let go of its tensor, and a function may do so before its
  // result is made.
  Error Keep(PyObject* object, const Tensor& tensor, Lifetime lifetime) {
    if (Marshaller::kHasOwnCopy) return {};
    OpenArguments& open = OpenArguments::Get();
    if (!kNeedsItsLender && lifetime == Lifetime::kTheCall &&
        (state_ == nullptr || tensor.copy_reason() == NDB_REASON_NONE) &&
        open.AddArray(OriginOf(object))) {
      keeper_ = Py_NewRef(object);
      return {};
    }
    keeper_ = open.NewLender(
        tensor,
        OriginOf(tensor.copy_reason() == NDB_REASON_NONE ? object : nullptr),
        /*weak=*/!kNeedsItsLender && lifetime == Lifetime::kAtMostTheCall);
    if (keeper_ == nullptr) return {api_, api_->error_from_python()};
    lends_ = true;
    return {};
  }

  // Adopt may have copied the elements out of the tensor, which is lent.
  void RefuseWritesToACopy() {
    if constexpr (Marshaller::kDescribes && kNeedsItsLender) {
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
      if (api_->contains(tensor_, Marshaller::DataOf(PlainIn(*value_))) == 0)
        can_be_written_ = false;
    }
  }

  static const typename Marshaller::Plain& PlainIn(const T& value) {
    if constexpr (std::is_same_v<T, typename Marshaller::Plain>) {
      return value;  // NOLINT(bugprone-return-const-ref-from-parameter)
    } else {
      return *value;
    }
  }

  void Drop() {
    Reset<Marshaller::kMayBlock>(value_);
    if (keeper_ != nullptr) {
      if (!lends_) OpenArguments::Get().RemoveArray(keeper_, tensor_);
      Py_DECREF(std::exchange(keeper_, nullptr));
    }
    if (state_ != nullptr)
      api_->end_argument(std::exchange(state_, nullptr), use_);
    tensor_ = nullptr;
    use_ = 0;
    lends_ = false;
    can_be_written_ = true;
  }

  std::optional<T> value_;
  const ndb_api* api_ = nullptr;
  ndb_argument* state_ = nullptr;
  PyObject* keeper_ = nullptr;          // An open argument.
  const ndb_tensor* tensor_ = nullptr;  // The value's or the lender's.
  uint32_t use_ = 0;
  bool lends_ = false;
  bool can_be_written_ = true;
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_ARGUMENTS_H_
