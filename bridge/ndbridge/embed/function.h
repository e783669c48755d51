// Calling Python from any thread of a host.

#ifndef NDBRIDGE_EMBED_FUNCTION_H_
#define NDBRIDGE_EMBED_FUNCTION_H_

#include <array>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/value.h"

namespace ndbridge::inline v1 {

class PyRef;

// A shared reference to a Python callable. Any thread may copy, call or destroy
// it, with or without the GIL, before or after Python's end.
//
// A thread keeps a Python thread state from its first call, and takes the GIL
// once more as it ends: do not join it while holding the GIL.
//
// Everything fails with FailedPrecondition unless an Interpreter is running. A
// Python exception, SystemExit too, becomes a status with its traceback.
class Function {
 public:
  // `name` may be a dotted path, such as "model.predict".
  static absl::StatusOr<Function> FromModule(const std::string& module,
                                             const std::string& name);

  // Runs the script, the first time. It imports the modules in its own folder
  // before any others of the same name, as under `python script.py`. Functions
  // from one script share its globals. While a script loads, only the calls for
  // that script wait. Also fails with NotFound, and for a NUL in `path`.
  static absl::StatusOr<Function> FromScript(const std::string& path,
                                             const std::string& name);

  // Tensors arrive as NumPy views, and come back, from any framework, without a
  // copy. Also fails as ValueToPython and ValueFromPython do.
  absl::StatusOr<Value> Call(absl::Span<const Value> arguments) const;

  template <class... Arguments>
  absl::StatusOr<Value> operator()(Arguments&&... arguments) const {
    return internal::CatchNoMemory([&]() -> absl::StatusOr<Value> {
      const std::array<Value, sizeof...(Arguments)> values = {
          Value(std::forward<Arguments>(arguments))...};
      return Call(values);
    });
  }

 private:
  explicit Function(std::shared_ptr<const PyRef> callable)
      : callable_(std::move(callable)) {}

  static absl::StatusOr<Function> Find(absl::StatusOr<PyRef> module,
                                       const std::string& name);

  std::shared_ptr<const PyRef> callable_;
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_EMBED_FUNCTION_H_
