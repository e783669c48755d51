// A part of ndb/host.h: lending memory that nothing can keep valid.

#ifndef NDBRIDGE_NDB_HOST_LOAN_H_
#define NDBRIDGE_NDB_HOST_LOAN_H_

#include <type_traits>
#include <utility>

#include "ndbridge/core/internal/ownership.h"
#include "ndbridge/ndb/host/value.h"
#include "ndbridge/ndb/internal/host_table.h"
#include "ndbridge/ndb/layout.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"

NDBRIDGE_BEGIN_NAMESPACE

// Bare memory, such as a frame that a camera's driver wants back, lent to
// Python. Pass the Loan as an argument to any number of calls. For memory that
// has an owner, use Tensor::Wrap and InUse instead.
//
// You may free the memory as soon as the Loan has ended. So that nothing reads
// freed memory, a Loan that is destroyed or assigned to while its memory is in
// use prints the cause and aborts the program. To go on instead, ask InUse and
// call KeepAlive. A Loan is thread-compatible, and may end on any thread.
class Loan {
 public:
  // Fails as Tensor::Wrap does, and for a `spec` that has a scale or is not
  // ready.
  static Result<Loan> Create(const Spec& spec) {
    if (internal::HasScale(spec) || spec.ready_on_stream.has_value() ||
        spec.cuda_event != nullptr) {
      return Error(NDB_VALUE_ERROR, "a Loan has no scale, stream or event");
    }
    const View view = spec.view();
    Loan loan;
    auto handle = internal::MakeByHost<internal::HostHandle>(
        internal::Host(), &ndb_host_api::lend, &view, &loan.lent_);
    if (!handle) return handle.error();
    loan.handle_ = *std::move(handle);
    loan.data_ = spec.data;
    return loan;
  }

  Loan() = default;
  Loan(Loan&&) = default;
  Loan& operator=(Loan&&) = default;

  // Returns whether anything other than this Loan may still refer to the
  // memory, such as an array that a script kept, a result that is a view of it,
  // or a Value of your own. Ask before you overwrite the memory.
  [[nodiscard]] bool InUse() const {
    return handle_ && handle_.host()->api->in_use(lent_) != 0;
  }

  // Ends the loan by handing over `owner`, the object that owns the memory. It
  // is destroyed when the memory is no longer in use, on any thread. If this
  // fails, as for a copy of the buffer, the Loan and `owner` stay as they were.
  template <class Owner>
  Error KeepAlive(Owner&& owner) {
    static_assert(!std::is_reference_v<Owner> && !std::is_pointer_v<Owner>,
                  "the Loan takes its owner over, so pass it with std::move");
    auto* kept = new Owner(std::forward<Owner>(owner));
    Error error =
        ::ndbridge::internal::MayOwn(*kept, data_)
            ? internal::CallHost(
                  handle_.host(), &ndb_host_api::keep_alive, handle_.get(),
                  +[](void* held) { delete static_cast<Owner*>(held); }, kept)
            : Error(NDB_VALUE_ERROR, ::ndbridge::internal::kNotTheOwner);
    if (error.ok()) {
      handle_ = {};
    } else {
      owner = std::move(*kept);
      delete kept;
    }
    return error;
  }

  // For calling the C table directly. The tensor is borrowed from this Loan,
  // and is null once that has ended.
  ndb_tensor* get() const { return handle_ ? lent_ : nullptr; }

 private:
  internal::HostHandle handle_;
  ndb_tensor* lent_ = nullptr;
  const void* data_ = nullptr;
};

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_HOST_LOAN_H_
