#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_WINDOWS

#include <atomic>
#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/platform/internal/windows/api.h"

namespace ndbridge::inline v1::internal {
namespace {

// It stays loaded.
HMODULE LibraryAround(const void* address) {
  HMODULE library = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     static_cast<const wchar_t*>(address), &library);
  return library;
}

}  // namespace

void KeepLoaded() {
  static constinit std::atomic<bool> kept = false;
  if (kept.load(std::memory_order_relaxed) || kept.exchange(true)) return;
  HMODULE library = nullptr;
  GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
      reinterpret_cast<const wchar_t*>(&kept), &library);
}

// Here each import names its library, and keeps it loaded.
void ExposeSymbolsOf(const void* /*address*/) {}

std::filesystem::path LibraryFileOf(const void* address) {
  std::wstring file(32768, 0);
  file.resize(GetModuleFileNameW(LibraryAround(address), file.data(),
                                 static_cast<DWORD>(file.size())));
  return file;
}

void* SymbolSeenFrom(const void* address, const char* symbol) {
  HMODULE library = LibraryAround(address);
  if (library == nullptr) return nullptr;
  FARPROC found = GetProcAddress(library, symbol);
  // A module's handle is the address of its headers, which list its imports.
  const char* base = reinterpret_cast<const char*>(library);
  const auto* headers = reinterpret_cast<const IMAGE_NT_HEADERS*>(
      base + reinterpret_cast<const IMAGE_DOS_HEADER*>(base)->e_lfanew);
  const DWORD imports =
      headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT]
          .VirtualAddress;
  for (const auto* entry =
           reinterpret_cast<const IMAGE_IMPORT_DESCRIPTOR*>(base + imports);
       found == nullptr && imports != 0 && entry->Name != 0; ++entry) {
    if (HMODULE linked = GetModuleHandleA(base + entry->Name))
      found = GetProcAddress(linked, symbol);
  }
  return reinterpret_cast<void*>(found);
}

absl::StatusOr<void*> LoadSymbol(const char* file, const char* symbol) {
  // Not the working folder or PATH, where a stranger's file of that name may
  // be.
  HMODULE library = LoadLibraryExW(PathOf(file).c_str(), nullptr,
                                   LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  if (library == nullptr) {
    // The system's own words for it would be in the user's code page.
    const DWORD code = GetLastError();
    return absl::UnavailableError(
        absl::StrCat(file, ": cannot be loaded (Windows error ", code, ")"));
  }
  return reinterpret_cast<void*>(GetProcAddress(library, symbol));
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WINDOWS
