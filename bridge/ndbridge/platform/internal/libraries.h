// Shared libraries. Any thread, but these take the loader's lock, so hold no
// other.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_LIBRARIES_H_
#define NDBRIDGE_PLATFORM_INTERNAL_LIBRARIES_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "ndbridge/platform/internal/system.h"

namespace ndbridge::inline v1::internal {

// Keeps this binary in memory for good, since its threads may outlive a request
// to unload it.
void KeepLoaded();

// Lets the libraries that are loaded later see the symbols of the one in which
// `address` lies, and keeps that one loaded for good.
void ExposeSymbolsOf(const void* address);

// The file of the library or program in which `address` lies, or an empty path.
std::filesystem::path LibraryFileOf(const void* address);

// A symbol of the loaded library in which `address` lies, or of one that it
// links directly, or else null. The library stays loaded.
void* SymbolSeenFrom(const void* address, const char* symbol);

// The file name of NVIDIA's driver.
inline constexpr const char* kCudaDriverFile =
    NDBRIDGE_WINDOWS ? "nvcuda.dll" : "libcuda.so.1";

// Loads a library for good, and returns the address of one symbol, or null if
// it has none. Fails with Unavailable.
absl::StatusOr<void*> LoadSymbol(const char* file, const char* symbol);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_LIBRARIES_H_
