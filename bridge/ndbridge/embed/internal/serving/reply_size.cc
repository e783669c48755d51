// Measures an object before it becomes a reply.

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/value.h"
#include "ndbridge/embed/internal/serving/serve.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/worker/internal/wire.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr size_t kBytesPerPause = size_t{16} << 20;

absl::StatusOr<size_t> SizeAttribute(PyObject* object, const char* name) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef number, Attribute(object, name));
  const size_t size = PyLong_AsSize_t(number.get());
  if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
  return size;
}

// Adds up the text in an object, which is all that can make a reply long. What
// has no Value is passed over, since ValueFromPython says more about it.
class TextMeter {
 public:
  absl::Status AddValue(PyObject* object, int depth) {
    static constinit Name numpy("numpy");
    if (PyUnicode_Check(object)) return AddString(object);
    if (PyTuple_Check(object) || PyList_Check(object))
      return AddItems(object, depth);
    if (PyDict_Check(object)) return AddEntries(object, depth);
    if (object == Py_None || PyFloat_Check(object) || PyLong_Check(object) ||
        !IsLoadedSubtype(Py_TYPE(object), numpy, "ndarray")) {
      return absl::OkStatus();
    }
    return AddArray(object);
  }

 private:
  absl::Status Add(size_t bytes) { return CheckMessageLength(bytes_ += bytes); }

  // As UTF-8, which is not made for this.
  absl::Status AddString(PyObject* text) {
    const Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    NDBRIDGE_RETURN_IF_ERROR(Add(length));
    if (PyUnicode_IS_ASCII(text)) return absl::OkStatus();
    const auto kind = PyUnicode_KIND(text);
    const void* data = PyUnicode_DATA(text);
    size_t more = 0;
    for (Py_ssize_t i = 0; i < length; ++i) {
      const Py_UCS4 code = PyUnicode_READ(kind, data, i);
      more += code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    }
    return Add(more);
  }

  absl::Status AddItems(PyObject* sequence, int depth) {
    if (!Enters(Py_SIZE(sequence), depth)) return absl::OkStatus();
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef items,
        Checked(PyList_Check(sequence) ? PyList_AsTuple(sequence)
                                       : Py_NewRef(sequence)));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
      NDBRIDGE_RETURN_IF_ERROR(
          AddValue(PyTuple_GET_ITEM(items.get(), i), depth + 1));
    }
    return absl::OkStatus();
  }

  absl::Status AddEntries(PyObject* dict, int depth) {
    if (!Enters(PyDict_Size(dict), depth)) return absl::OkStatus();
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef entries, Checked(PyDict_Items(dict)));
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(entries.get()); ++i) {
      PyObject* entry = PyList_GET_ITEM(entries.get(), i);
      for (const int side : {0, 1}) {
        NDBRIDGE_RETURN_IF_ERROR(
            AddValue(PyTuple_GET_ITEM(entry, side), depth + 1));
      }
    }
    return absl::OkStatus();
  }

  // Past the limits of a Value, which also end a container that holds itself.
  bool Enters(size_t items, int depth) {
    values_ += items;
    return depth < kMaxNesting && values_ <= kMaxValues;
  }

  absl::Status AddArray(PyObject* array) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef dtype, Attribute(array, "dtype"));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef letter,
                              Attribute(dtype.get(), "kind"));
    NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view kind, Utf8(letter.get()));
    const bool fixed_width = kind == "S" || kind == "U";
    if (!fixed_width && kind != "O" && kind != "T") return absl::OkStatus();
    // Each string has four bytes for its length.
    NDBRIDGE_ASSIGN_OR_RETURN(const size_t count, SizeAttribute(array, "size"));
    NDBRIDGE_RETURN_IF_ERROR(Add(4 * std::min(count, kMaxMessageBytes)));
    if (fixed_width) {
      // Reading the cells is slow, and needless while even full ones would fit.
      NDBRIDGE_ASSIGN_OR_RETURN(const size_t most,
                                SizeAttribute(array, "nbytes"));
      if (most <= kMaxMessageBytes - unread_) {
        unread_ += most;
        return absl::OkStatus();
      }
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef flat, Attribute(array, "flat"));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef cells,
                              Checked(PyObject_GetIter(flat.get())));
    size_t paused_at = bytes_;
    while (const PyRef cell = PyRef::Steal(PyIter_Next(cells.get()))) {
      // Free-threaded Python reuses the memory of the cells that were dropped
      // only once this thread has let go of the interpreter.
      if (bytes_ - paused_at > kBytesPerPause) {
        paused_at = bytes_;
        NDBRIDGE_RETURN_IF_ERROR(WithoutGil(absl::OkStatus));
      }

      if (PyUnicode_Check(cell.get())) {
        NDBRIDGE_RETURN_IF_ERROR(AddString(cell.get()));
      } else if (PyBytes_Check(cell.get())) {
        NDBRIDGE_RETURN_IF_ERROR(Add(PyBytes_GET_SIZE(cell.get())));
      }
    }
    return PyErr_Occurred() != nullptr ? StatusFromPythonError()
                                       : absl::OkStatus();
  }

  size_t bytes_ = 0;
  size_t unread_ = 0;  // The most that the arrays which were not read can hold.
  size_t values_ = 0;
};

absl::Status CheckBufferSize(PyObject* object) {
  if (PyObject_CheckBuffer(object) == 0) return absl::OkStatus();
  Py_buffer buffer;
  NDBRIDGE_RETURN_IF_ERROR(
      CheckedCode(PyObject_GetBuffer(object, &buffer, PyBUF_FULL_RO)));
  const size_t bytes = buffer.len;
  PyBuffer_Release(&buffer);
  return CheckMessageLength(bytes);
}

}  // namespace

absl::Status CheckReplySize(ObjectOp op, PyObject* object) {
  const bool text = op == ObjectOp::kToValue ||
                    (op == ObjectOp::kToString && PyUnicode_CheckExact(object));
  if (!text && op != ObjectOp::kToBytes) return absl::OkStatus();
  const absl::Status status =
      text ? TextMeter().AddValue(object, 0) : CheckBufferSize(object);
  return status.ok() ? status : WithContext(status, "the result");
}

}  // namespace ndbridge::inline v1::internal
