#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <dlfcn.h>

#include <atomic>
#include <filesystem>

#include "absl/status/status.h"
#include "ndbridge/platform/internal/libraries.h"

namespace ndbridge::inline v1::internal {

void KeepLoaded() {
  static constinit std::atomic<bool> kept = false;
  if (kept.load(std::memory_order_relaxed) || kept.exchange(true)) return;
  if (Dl_info info; dladdr(&kept, &info) != 0) {
    dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

void ExposeSymbolsOf(const void* address) {
  if (Dl_info info; dladdr(address, &info) != 0) {
    dlopen(info.dli_fname,
           RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL | RTLD_NODELETE);
  }
}

std::filesystem::path LibraryFileOf(const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? info.dli_fname : "";
}

void* SymbolSeenFrom(const void* address, const char* symbol) {
  Dl_info info;
  void* library = dladdr(address, &info) != 0
                      ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                      : nullptr;
  return library != nullptr ? dlsym(library, symbol) : nullptr;
}

absl::StatusOr<void*> LoadSymbol(const char* file, const char* symbol) {
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return absl::UnavailableError(dlerror());
  return dlsym(library, symbol);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
