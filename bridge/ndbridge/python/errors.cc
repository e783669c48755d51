#include "ndbridge/python/errors.h"

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/core/copy_reason.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/python_error.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/release/owners.h"

namespace ndbridge::inline v1 {
namespace {

using internal::ErrorKind;

constexpr char kOriginalKey[] = "ndbridge/python_exception";

// The bytes of a payload. They hold their own address, so a copy that was
// serialized and read back is recognised and never followed.
struct Original {
  internal::ReleaseNode node;  // So that dropping it allocates nothing.
  const Original* self;
  PyObject* exception;
  // Whether it is no Exception, as KeyboardInterrupt is not. A bool would leave
  // undefined bytes, which a status prints.
  uintptr_t interrupt;
};

void DestroyOriginal(internal::ReleaseNode* node) {
  const std::unique_ptr<Original> original(reinterpret_cast<Original*>(node));
  internal::DropReference(original->exception);
}

// A status may be dropped under any lock.
struct DropOriginal {
  void operator()(Original* original) const {
    internal::RunLater(&original->node);
  }
};

absl::Cord KeepException(PyRef exception) {
  const bool interrupt =
      PyErr_GivenExceptionMatches(exception.get(), PyExc_Exception) == 0;
  std::unique_ptr<Original, DropOriginal> original(new Original);
  *original = {{nullptr, DestroyOriginal},
               original.get(),
               exception.release(),
               interrupt ? 1U : 0U};
  const absl::string_view bytes(reinterpret_cast<const char*>(original.get()),
                                sizeof(Original));
  return absl::MakeCordFromExternal(bytes, [owned = std::move(original)] {});
}

// All zeros if `status` keeps no exception.
Original OriginalOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kOriginalKey);
  if (!payload.has_value()) return {};
  const auto flat = payload->TryFlat();
  if (!flat.has_value() || flat->size() != sizeof(Original)) return {};
  Original original;
  flat->copy(reinterpret_cast<char*>(&original), sizeof original);
  return static_cast<const void*>(original.self) == flat->data() ? original
                                                                 : Original{};
}

// The payload of kPythonClassesKey. It goes around the attributes, which a
// metaclass could make fail.
std::string ClassNames(PyObject* exception) {
  const PyRef classes = PyRef::NewRef(Py_TYPE(exception)->tp_mro);
  std::string names;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(classes.get()); ++i) {
    auto* type =
        reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(classes.get(), i));
    if (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) == 0) {
      const bool built_in = std::strchr(type->tp_name, '.') == nullptr;
      absl::StrAppend(&names, built_in ? ".builtins." : ".", type->tp_name);
    } else {
      const PyRef module = PyRef::Steal(
          Py_XNewRef(PyDict_GetItemString(type->tp_dict, "__module__")));
      if (module) absl::StrAppend(&names, ".", internal::Str(module.get()));
      const PyRef name = PyRef::Steal(PyType_GetQualName(type));
      absl::StrAppend(&names, ".", internal::Str(name.get()));
    }
    names += "\n";
  }
  return names;
}

PyObject* ExceptionType(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kValue:
      return PyExc_ValueError;
    case ErrorKind::kType:
      return PyExc_TypeError;
    case ErrorKind::kBuffer:
      return PyExc_BufferError;
    case ErrorKind::kOverflow:
      return PyExc_OverflowError;
    case ErrorKind::kMemory:
      return PyExc_MemoryError;
    case ErrorKind::kIndex:
      return PyExc_IndexError;
    case ErrorKind::kRuntime:
      break;
  }
  return PyExc_RuntimeError;
}

absl::Status StatusFor(PyObject* exception, const std::string& message) {
  for (ErrorKind kind :
       {ErrorKind::kType, ErrorKind::kBuffer, ErrorKind::kValue,
        ErrorKind::kOverflow, ErrorKind::kMemory}) {
    if (PyErr_GivenExceptionMatches(exception, ExceptionType(kind)) != 0) {
      return internal::MakeError(kind, message);
    }
  }
  return absl::UnknownError(message);
}

constexpr char kCopyRequiredName[] = "ndbridge.CopyRequiredError";

absl::StatusOr<PyRef> NewCopyRequiredError() {
  using internal::Checked;
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef bases,
      Checked(PyTuple_Pack(2, PyExc_BufferError, PyExc_ValueError)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef members,
                            Checked(Py_BuildValue("{sO}", "reason", Py_None)));
  return Checked(PyErr_NewExceptionWithDoc(
      kCopyRequiredName,
      "A copy was needed, but not allowed. `reason` says why it was needed.",
      bases.get(), members.get()));
}

void RaiseCopyRequired(PyObject* message, CopyReason reason) {
  const PyRef type =
      PyRef::Steal(internal::Enter(internal::CopyRequiredErrorClass));
  if (!type) return;
  const PyRef error = PyRef::Steal(PyObject_CallOneArg(type.get(), message));
  if (!error) return;
  const PyRef name = PyRef::Steal(PyUnicode_FromString(CopyReasonName(reason)));
  if (name && PyObject_SetAttrString(error.get(), "reason", name.get()) == 0) {
    PyErr_SetObject(PyExceptionInstance_Class(error.get()), error.get());
  }
}

}  // namespace

absl::StatusOr<PyRef> internal::CopyRequiredErrorClass() {
  // The class that users catch is the package's, whatever its version.
  static constinit Name package("ndbridge._core");
  if (PyRef loaded = LoadedAttribute(package, "CopyRequiredError"))
    return loaded;
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyObject * type,
      InterpreterItem(kCopyRequiredName, NewCopyRequiredError));
  return PyRef::NewRef(type);
}

PyObject* internal::KeptException(const absl::Status& status) {
  return OriginalOf(status).exception;
}

bool internal::IsInterrupt(const absl::Status& status) {
  return OriginalOf(status).interrupt != 0;
}

PyObject* Raise(const absl::Status& status) {
  if (PyObject* original = internal::KeptException(status)) {
    PyErr_Restore(Py_NewRef(Py_TYPE(original)), Py_NewRef(original),
                  PyException_GetTraceback(original));
    return nullptr;
  }
  if (status.ok()) {
    PyErr_SetString(PyExc_SystemError, "ndbridge::Raise got an OK status");
    return nullptr;
  }
  const absl::string_view text = status.message();
  const PyRef message = PyRef::Steal(PyUnicode_DecodeUTF8(
      text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
  if (!message) return nullptr;
  const CopyReason reason = RequiredCopyReason(status);
  if (reason != CopyReason::kNone) {
    RaiseCopyRequired(message.get(), reason);
  } else {
    PyErr_SetObject(ExceptionType(internal::KindOf(status)), message.get());
  }
  return nullptr;
}

absl::Status StatusFromPythonError() {
  return internal::CatchNoMemory([&]() -> absl::Status {
    PyRef exception = internal::TakeException();
    if (!exception) return absl::InternalError("no Python exception is set");
    absl::Status status =
        StatusFor(exception.get(), internal::ExceptionLine(exception.get()));
    internal::SetPayload(status, internal::kPythonClassesKey,
                         ClassNames(exception.get()));
    // Another interpreter's objects cannot go through our cache.
    if (internal::HoldsGil()) {
      status.SetPayload(kOriginalKey, KeepException(std::move(exception)));
    } else {
      Py_DECREF(exception.release());
    }
    return status;
  });
}

}  // namespace ndbridge::inline v1
