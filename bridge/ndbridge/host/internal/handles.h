// What an ndb_handle is. Any thread.

#ifndef NDBRIDGE_HOST_INTERNAL_HANDLES_H_
#define NDBRIDGE_HOST_INTERNAL_HANDLES_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/embed/loan.h"
#include "ndbridge/embed/object.h"
#include "ndbridge/embed/script.h"
#include "ndbridge/embed/worker.h"
#include "ndbridge/host.h"

namespace ndbridge::inline v1::internal::c {

// Python in this process, a pool of workers, or one worker of a pool.
struct HostedPython {
  std::unique_ptr<Interpreter> interpreter = nullptr;
  std::shared_ptr<WorkerPool> pool = nullptr;
  const Worker* worker = nullptr;  // The pool's.
};

using Held =
    std::variant<HostedPython, Script, Function, Object, PendingCall, Loan>;

}  // namespace ndbridge::inline v1::internal::c

struct ndb_handle {  // NOLINT(readability-identifier-naming)
  ndbridge::internal::c::Held held;
  std::atomic<int64_t> references = 1;
  // An Interpreter is for one thread at a time.
  std::atomic<bool> shutting_down = false;
};

namespace ndbridge::inline v1::internal::c {

ndb_handle* RetainHandle(ndb_handle* handle);
void ReleaseHandle(ndb_handle* handle);

// NotNull for a name or a path. ndb/host.h passes null for one that it would
// cut.
inline absl::Status CheckText(const char* text, const char* name) {
  if (text != nullptr) return absl::OkStatus();
  return ValueError("`", name, "` is NULL, or has a NUL in it");
}

// The error for a `handle` that is not what its parameter `name` says.
absl::Status WrongHandle(const ndb_handle* handle, const char* name);

template <class T>
absl::StatusOr<T*> HeldBy(const ndb_handle* handle, const char* name) {
  if (handle == nullptr || !std::holds_alternative<T>(handle->held))
    return WrongHandle(handle, name);
  return &std::get<T>(const_cast<ndb_handle*>(handle)->held);
}

// The body of an entry, from a function that returns a StatusOr of what the new
// handle holds.
template <class Make>
ndb_error* HandleEntry(ndb_handle** result, Make make) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
    NDBRIDGE_ASSIGN_OR_RETURN(auto held, make());
    *result = new ndb_handle{std::move(held)};
    return absl::OkStatus();
  });
}

// Calls `local()` for Python in this process, and otherwise `remote` with the
// Worker or the WorkerPool.
template <class Local, class Remote>
auto InPythonOf(const ndb_handle* python, Local local, Remote remote)
    -> decltype(local()) {
  NDBRIDGE_ASSIGN_OR_RETURN(const HostedPython* hosted,
                            HeldBy<HostedPython>(python, "python"));
  if (hosted->pool == nullptr) return local();
  return hosted->worker != nullptr ? remote(*hosted->worker)
                                   : remote(std::as_const(*hosted->pool));
}

// The worker itself, or that of a pool which has only one.
inline absl::StatusOr<const Worker*> OnlyWorker(const Worker& worker) {
  return &worker;
}
absl::StatusOr<const Worker*> OnlyWorker(const WorkerPool& pool);

// Calls a user's `release(context)` when it is destroyed.
class UsersContext {
 public:
  UsersContext(void (*release)(void*), void* context)
      : release_(release), context_(context) {}
  UsersContext(UsersContext&& other) noexcept
      : release_(std::exchange(other.release_, nullptr)),
        context_(other.context_) {}
  ~UsersContext() {
    if (release_ != nullptr) release_(context_);
  }

  void* get() const { return context_; }

 private:
  void (*release_)(void*);
  void* context_;
};

// Names the program that the entries use if their options choose none. Only the
// first that is not null counts. Returns whether one is named by now.
bool SetDefaultPython(const char* python);

void AddValueEntries(ndb_host_api& host);
void AddPythonEntries(ndb_host_api& host);
void AddCallEntries(ndb_host_api& host);
void AddObjectEntries(ndb_host_api& host);
void AddHostFunctionEntries(ndb_host_api& host);

}  // namespace ndbridge::inline v1::internal::c

#endif  // NDBRIDGE_HOST_INTERNAL_HANDLES_H_
