// The runtime's form of a kernel's signature, and how a malformed signature
// comes to fail the import of its module. Any thread.

#ifndef NDBRIDGE_NDB_INTERNAL_COMPILED_KERNEL_H_
#define NDBRIDGE_NDB_INTERNAL_COMPILED_KERNEL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ndbridge/ndb/internal/arrays.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

class CompiledKernel;

// Null, unless this binary uses a binding library. See kernel_binding.h.
NDBRIDGE_HIDDEN inline void (*check_copied_kernel)(const CompiledKernel&) =
    nullptr;

// The kernels that were made before Import, which checks them.
NDBRIDGE_HIDDEN inline CompiledKernel* early_kernels = nullptr;
NDBRIDGE_HIDDEN inline std::atomic<bool> early_kernels_locked = false;

class CompiledKernel {
 public:
  // Fills in the requirement on one array, and returns its flags.
  using Declare = uint32_t (*)(Require&);

  // `declare` lasts for ever, and has an item for each parameter, which is null
  // if that is no array.
  NDBRIDGE_HIDDEN CompiledKernel(const char* signature, const Declare* declare,
                                 size_t parameters)
      : declare_(declare), parameters_(parameters) {
    if (signature != nullptr) {
      const size_t size = std::strlen(signature) + 1;
      signature_ = new char[size];
      std::memcpy(signature_, signature, size);
    }
    if (!early_) return;
    const Lock lock;
    next_ = early_kernels;
    early_kernels = this;
    check_at_import = CheckEarlyKernels;
  }
  NDBRIDGE_HIDDEN CompiledKernel(const CompiledKernel& other)
      : CompiledKernel(other.signature_, other.declare_, other.parameters_) {
    if (check_copied_kernel != nullptr) check_copied_kernel(*this);
  }
  CompiledKernel& operator=(const CompiledKernel&) = delete;
  NDBRIDGE_HIDDEN ~CompiledKernel() {
    if (early_) {
      const Lock lock;
      CompiledKernel** link = &early_kernels;
      while (*link != nullptr && *link != this) link = &(*link)->next_;
      if (*link != nullptr) *link = next_;
    }
    if (get() != nullptr) Api()->kernel_free(get());
    delete[] signature_;
  }

  // Null until Compile has succeeded.
  ndb_kernel* get() const { return kernel_.load(std::memory_order_acquire); }

  NDBRIDGE_COLD Error Compile() const {
    const ndb_api* api = Api();
    if (api == nullptr) return internal::NotImported();
    ndb_kernel* made = nullptr;
    if (Error error = Parse(api, made); !error.ok()) return error;
    if (ndb_kernel* none = nullptr;
        !kernel_.compare_exchange_strong(none, made))
      api->kernel_free(made);
    return {};
  }

 private:
  // It is held only briefly, and only by a kernel that was made before Import.
  struct Lock {
    NDBRIDGE_HIDDEN Lock() {
      while (early_kernels_locked.exchange(true)) {
      }
    }
    Lock(const Lock&) = delete;
    NDBRIDGE_HIDDEN ~Lock() { early_kernels_locked = false; }
  };

  NDBRIDGE_COLD Error Parse(const ndb_api* api, ndb_kernel*& made) const {
    Require wanted[NDB_MAX_OPERANDS];
    ndb_require plain[NDB_MAX_OPERANDS];
    const ndb_require* needs[NDB_MAX_OPERANDS] = {};
    uint32_t flags[NDB_MAX_OPERANDS] = {};
    size_t count = 0;
    for (size_t i = 0; i < parameters_; ++i) {
      if (declare_[i] == nullptr) continue;
      flags[count] = declare_[i](wanted[count]);
      plain[count] = wanted[count].get();
      needs[count] = &plain[count];
      ++count;
    }
    return {api, api->kernel_new(signature_, needs, flags, count, &made)};
  }

  NDBRIDGE_HIDDEN static bool CheckEarlyKernels(const ndb_api* api) {
    Error error;
    imported_table = api;  // A record or a time gets its dtype from it.
    {
      const Lock lock;
      for (const CompiledKernel* each = early_kernels;
           each != nullptr && error.ok(); each = each->next_) {
        ndb_kernel* made = nullptr;
        error = each->Parse(api, made);
        api->kernel_free(made);
      }
    }
    if (error.ok()) return true;
    imported_table = nullptr;
    PyErr_SetString(PyExc_ImportError, error.message());
    return false;
  }

  mutable std::atomic<ndb_kernel*> kernel_ = nullptr;
  char* signature_ = nullptr;
  const Declare* declare_;
  size_t parameters_;
  bool early_ = imported_table == nullptr;
  CompiledKernel* next_ = nullptr;
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_COMPILED_KERNEL_H_
