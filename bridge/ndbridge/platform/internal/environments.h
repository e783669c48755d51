// Where a Python environment keeps its files.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_ENVIRONMENTS_H_
#define NDBRIDGE_PLATFORM_INTERNAL_ENVIRONMENTS_H_

#include <filesystem>

namespace ndbridge::inline v1::internal {

// The interpreter, from the environment's folder.
inline constexpr char kEnvironmentPython[] = "bin/python";

// The packages of `python`, a name such as "python3.12".
inline std::filesystem::path SitePackages(
    const std::filesystem::path& environment, const char* python) {
  return environment / "lib" / python / "site-packages";
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_ENVIRONMENTS_H_
