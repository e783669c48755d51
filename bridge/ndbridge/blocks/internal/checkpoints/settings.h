// A checkpoint's settings, read from JSON. Any thread.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_CHECKPOINTS_SETTINGS_H_
#define NDBRIDGE_BLOCKS_INTERNAL_CHECKPOINTS_SETTINGS_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace ndbridge::inline v1::internal {

// The text of each value. A key joins the names and list positions that lead to
// the value, so `{"size": [128, 64]}` has "64" at "size.1". Nulls are left out.
// Escapes stay as they are, since no setting that we know has one.
using Settings = std::multimap<std::string, std::string, std::less<>>;

// Reads a JSON object, and starts each key with `prefix`. It may throw
// std::bad_alloc.
absl::StatusOr<Settings> ParseSettings(std::string_view json,
                                       std::string_view prefix = "");

// Those that are nested under `key`, without that start of their keys.
Settings SettingsUnder(const Settings& settings, std::string_view key);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_CHECKPOINTS_SETTINGS_H_
