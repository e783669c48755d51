#include "ndbridge/embed/internal/objects.h"

#include <string>

#include "absl/strings/str_split.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/values.h"
#include "ndbridge/worker/internal/paths.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1::internal {

absl::StatusOr<PyRef> ObjectToPython(const ObjectLike& value) {
  if (const Value* plain = RepAccess::ValueOf(value))
    return ValueToPython(*plain);
  const ObjectRep* object = RepAccess::RepOf(value);
  if (object == nullptr) return ValueError("the Object is null");
  if (object->get() == nullptr) {
    return ValueError(
        "the Object is a worker's, so pass its ToValue() instead");
  }
  return PyRef::NewRef(object->get());
}

absl::Status WithAdvice(const absl::Status& status, const char* advice) {
  if (!absl::IsInvalidArgument(status) && !absl::IsOutOfRange(status))
    return status;
  AddNote(status, advice);
  return WithMessage(status, absl::StrCat(status.message(), "; ", advice));
}

absl::StatusOr<PyRef> NameText(absl::string_view name) {
  return Checked(PyUnicode_DecodeFSDefaultAndSize(name.data(), name.size()));
}

absl::StatusOr<PyRef> ImportModule(const std::string& name) {
  NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(name, "a module's name"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef text, NameText(name));
  return Checked(PyImport_Import(text.get()));
}

absl::StatusOr<PyRef> FollowPath(PyObject* object, const std::string& path) {
  PyRef found = PyRef::NewRef(object);
  for (const absl::string_view part : absl::StrSplit(path, '.')) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef key, NameText(part));
    NDBRIDGE_ASSIGN_OR_RETURN(
        found, Checked(PyObject_GetAttr(found.get(), key.get())));
  }
  return found;
}

}  // namespace ndbridge::inline v1::internal
