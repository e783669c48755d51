// The control groups that limit this process. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_LINUX_GROUPS_H_
#define NDBRIDGE_PLATFORM_INTERNAL_LINUX_GROUPS_H_

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

namespace ndbridge::inline v1::internal {

// The number after `label`, or the `second` one, on the first line of a file
// that begins with `label`. It throws nothing.
inline std::optional<uint64_t> NumberIn(const char* path,
                                        const char* label = "",
                                        bool second = false) {
  std::FILE* file = std::fopen(path, "re");
  if (file == nullptr) return std::nullopt;
  std::optional<uint64_t> number;
  const size_t length = std::strlen(label);
  char line[256];
  while (std::fgets(line, sizeof line, file) != nullptr) {
    if (std::strncmp(line, label, length) != 0) continue;
    char* start = line + length;
    if (second) start += std::strcspn(start, " ");
    char* end = nullptr;
    const uint64_t value = std::strtoull(start, &end, 10);
    if (end != start) number = value;
    break;
  }
  std::fclose(file);
  return number;
}

// Calls `visit` with the path of each group in which `controller` may limit
// this process. It reads a file under `root`, and throws nothing.
template <class Visit>
void ForEachGroup(const char* root, const char* controller, Visit visit) {
  char line[1024];
  std::snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  std::FILE* groups = std::fopen(line, "re");
  if (groups == nullptr) return;
  char last_named[32];
  char named[32];
  std::snprintf(last_named, sizeof last_named, "%s:", controller);
  std::snprintf(named, sizeof named, "%s,", controller);
  // Each line is "number:controllers:/group". A limit binds the groups below
  // its own, and a container may see its group mounted as the top one.
  while (std::fgets(line, sizeof line, groups) != nullptr) {
    line[std::strcspn(line, "\n")] = '\0';
    char* group = std::strchr(line, '/');
    if (group == nullptr || (std::strstr(line, "::/") == nullptr &&
                             std::strstr(line, last_named) == nullptr &&
                             std::strstr(line, named) == nullptr)) {
      continue;
    }
    visit(group);
    while (char* last = std::strrchr(group, '/')) {
      *last = '\0';
      visit(group);
    }
  }
  std::fclose(groups);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_LINUX_GROUPS_H_
