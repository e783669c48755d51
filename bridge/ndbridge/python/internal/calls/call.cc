#include "ndbridge/python/internal/calls/call.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

// An empty payload, which says that the message has the traceback.
constexpr char kFinishedKey[] = "ndbridge/has_traceback";

// Makes `first`, and the exceptions that it refers to, let go of the frames and
// objects that Python attached to them.
void DropFrames(PyObject* first) {
  for (const PyRef& each : RelatedExceptions(first)) {
    PyException_SetTraceback(each.get(), Py_None);
    if (PyErr_GivenExceptionMatches(each.get(), PyExc_AttributeError) != 0) {
      CheckedCode(PyObject_SetAttrString(each.get(), "obj", Py_None))
          .IgnoreError();
    }
  }
}

// Takes the pieces that `traceback.format_exception` returns. Each frame is one
// piece, in the exceptions of a chain or a group too.
class UserTraceback {
 public:
  void Add(const std::string& piece) {
    // The members of a group are drawn inside a margin.
    std::string_view line = piece;
    line = line.substr(0, line.find('\n'));
    line.remove_prefix(std::min(line.find_first_not_of(" |+"), line.size()));
    if (const std::optional<std::string_view> file = FileOfFrame(line)) {
      hidden_ = Hides(*file);
      if (!hidden_) text_ += std::exchange(heading_, "") + piece;
    } else if (line.starts_with("[Previous line repeated ")) {
      if (!hidden_) text_ += piece;
    } else {
      called_by_us_ = hidden_ = false;
      const bool is_heading = line == kHeading || line == kGroupHeading;
      heading_ = is_heading ? piece : "";
      if (!is_heading) text_ += piece;
    }
  }

  const std::string& text() const { return text_; }

 private:
  static constexpr std::string_view kHeading =
      "Traceback (most recent call last):";
  static constexpr std::string_view kGroupHeading =
      "Exception Group Traceback (most recent call last):";

  // The place of a SyntaxError has no function, and is no frame.
  static std::optional<std::string_view> FileOfFrame(std::string_view line) {
    constexpr std::string_view kStart = "File \"";
    const size_t end = line.rfind("\", line ");
    if (!line.starts_with(kStart) || line.find(", in ", end) == line.npos)
      return std::nullopt;
    return line.substr(kStart.size(), end - kStart.size());
  }

  // With its last separator. Empty if it is unknown.
  static std::string StandardFolder() {
    static constinit Name module("traceback");
    const PyRef file = LoadedAttribute(module, "__file__");
    const std::string path = file ? Str(file.get()) : "";
    return path.substr(0, path.find_last_of("/\\") + 1);
  }

  // The rest of the path of a file of the standard library, or else nothing.
  std::string_view InStandardLibrary(std::string_view file) const {
    if (file.starts_with("<frozen ")) return file;
    if (standard_.empty() || !file.starts_with(standard_)) return {};
    file.remove_prefix(standard_.size());
    const bool installed =
        file.starts_with("site-packages") || file.starts_with("dist-packages");
    return installed ? "" : file;
  }

  bool Hides(std::string_view file) {
    const std::string_view standard = InStandardLibrary(file);
    const bool imports = standard.starts_with("<frozen importlib") ||
                         standard == "<frozen zipimport>" ||
                         standard == "importlib/__init__.py" ||
                         standard == "importlib\\__init__.py";
    // Whatever module the import system runs is one that the user asked for.
    called_by_us_ = file.starts_with("<ndbridge") ||
                    (called_by_us_ && !standard.empty() && !imports);
    return called_by_us_ || imports;
  }

  std::string standard_ = StandardFolder();
  std::string text_;
  std::string heading_;  // It waits for the first frame that is shown.
  // These describe the last frame.
  bool hidden_ = false;
  bool called_by_us_ = false;
};

}  // namespace

std::string TracebackText(const absl::Status& status) {
  PyObject* exception = KeptException(status);
  if (exception == nullptr) return std::string(status.message());
  const absl::StatusOr<PyRef> pieces = FormatException(exception);
  if (IsInterrupt(pieces.status())) PassOnInterrupt(pieces.status());
  if (!pieces.ok() || !PyList_Check(pieces->get()))
    return std::string(status.message());
  UserTraceback traceback;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(pieces->get()); ++i)
    traceback.Add(Str(PyList_GET_ITEM(pieces->get(), i)));
  return traceback.text();
}

absl::Status FinishCall(const absl::Status& status, Frames frames) {
  const absl::Status limit = CheckWatches();
  PyObject* exception = KeptException(status);
  if (exception == nullptr)
    return limit.ok() || limit.code() == status.code() ? status : limit;
  const Uninterrupted formatting;
  // A call inside this one may have done the work already.
  const bool finished = status.GetPayload(kFinishedKey).has_value();
  const std::string text =
      finished ? std::string(status.message()) : TracebackText(status);
  if (!limit.ok())
    return {limit.code(), absl::StrCat(limit.message(), "\n", text)};
  if (finished) return status;
  absl::Status result = WithMessage(status, text);
  result.SetPayload(kFinishedKey, absl::Cord());
  if (frames == Frames::kDrop ||
      (frames == Frames::kKeepForPython && PyEval_GetFrame() == nullptr)) {
    DropFrames(exception);
  }
  return result;
}

}  // namespace ndbridge::inline v1::internal
