// Object, for Python in this process.

#include <Python.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/companion.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/values.h"
#include "ndbridge/worker/internal/paths.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

using NewReference = absl::StatusOr<PyRef>;

// CallPython for `steps` that return a NewReference.
template <class Steps>
absl::StatusOr<Object> MakeBy(Steps steps) {
  return CallPython(kNoLimits, [&] { return ObjectOf(steps()); });
}

// An error says which `what` it was.
NewReference TupleFrom(absl::Span<const ObjectLike> items, const char* what) {
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef tuple, Checked(PyTuple_New(items.size())));
  for (size_t i = 0; i < items.size(); ++i) {
    NewReference item = ObjectToPython(items[i]);
    if (!item.ok())
      return WithContext(item.status(), absl::StrCat(what, " ", i));
    PyTuple_SET_ITEM(tuple.get(), i, item->release());
  }
  return tuple;
}

template <class Entries>
NewReference DictFrom(const Entries& entries, const char* what) {
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef dict, Checked(PyDict_New()));
  for (const auto& [given_key, given_value] : entries) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef key, ObjectToPython(given_key));
    const auto which = [&] {
      return absl::StrCat(what, " '", Str(key.get()), "'");
    };
    const NewReference value = ObjectToPython(given_value);
    if (!value.ok()) return WithContext(value.status(), which());
    const Py_ssize_t size = PyDict_Size(dict.get());
    NDBRIDGE_RETURN_IF_ERROR(
        CheckedCode(PyDict_SetItem(dict.get(), key.get(), value->get())));
    if (PyDict_Size(dict.get()) == size)
      return ValueError(which(), " appears twice");
  }
  return dict;
}

NewReference CallObject(PyObject* callable,
                        absl::Span<const ObjectLike> arguments,
                        const Keywords& keywords) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef positional,
                            TupleFrom(arguments, "argument"));
  PyRef named;
  if (!keywords.empty()) {
    NDBRIDGE_ASSIGN_OR_RETURN(named, DictFrom(keywords, "keyword"));
  }
  return Checked(PyObject_Call(callable, positional.get(), named.get()));
}

// Null at the end.
NewReference NextItem(PyObject* iterator) {
  if (PyIter_Check(iterator) == 0) {
    if (PyAIter_Check(iterator) != 0) return AwaitNextItem(iterator);
    return TypeError("a ", TypeName(iterator),
                     " is not an iterator; call Iterator first");
  }
  PyRef item = PyRef::Steal(PyIter_Next(iterator));
  if (!item && PyErr_Occurred() != nullptr) return StatusFromPythonError();
  return item;
}

NewReference IteratorOf(PyObject* self) {
  const PyTypeObject* type = Py_TYPE(self);
  const bool asynchronous = type->tp_iter == nullptr &&
                            type->tp_as_async != nullptr &&
                            type->tp_as_async->am_aiter != nullptr;
  return Checked(asynchronous ? PyObject_GetAIter(self)
                              : PyObject_GetIter(self));
}

using Answer = absl::StatusOr<ObjectReply>;

// A null reference gives no object.
Answer WithObject(NewReference reference) {
  ObjectReply reply;
  if (reference.ok() && !*reference) return reply;
  NDBRIDGE_ASSIGN_OR_RETURN(reply.objects.emplace_back(),
                            ObjectOf(std::move(reference)));
  return reply;
}

template <class T>
Answer WithValue(absl::StatusOr<T> value) {
  if (!value.ok()) return value.status();
  return ObjectReply{*std::move(value)};
}

Answer Assigned(int code) {
  NDBRIDGE_RETURN_IF_ERROR(CheckedCode(code));
  return ObjectReply();
}

Answer AssignAttribute(PyObject* self, const std::string& name,
                       const ObjectLike& value) {
  const size_t dot = name.rfind('.');
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef owner,
                            dot == std::string::npos
                                ? NewReference(PyRef::NewRef(self))
                                : FollowPath(self, name.substr(0, dot)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef key, NameText(name.substr(dot + 1)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef item, ObjectToPython(value));
  return Assigned(PyObject_SetAttr(owner.get(), key.get(), item.get()));
}

// It assigns `value` unless that is null.
Answer AtKey(PyObject* self, const ObjectLike& key, const ObjectLike* value) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef index, ObjectToPython(key));
  if (value == nullptr)
    return WithObject(Checked(PyObject_GetItem(self, index.get())));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef item, ObjectToPython(*value));
  return Assigned(PyObject_SetItem(self, index.get(), item.get()));
}

// Each key, and then its value.
Answer EntriesOf(PyObject* self) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef items, Checked(PyMapping_Items(self)));
  ObjectReply reply;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(items.get()); ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef pair,
                              Checked(PySequence_GetItem(items.get(), i)));
    for (const Py_ssize_t part : {0, 1}) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          reply.objects.emplace_back(),
          ObjectOf(Checked(PySequence_GetItem(pair.get(), part))));
    }
  }
  return reply;
}

absl::StatusOr<int64_t> LengthOf(PyObject* self) {
  const Py_ssize_t length = PyObject_Size(self);
  if (length < 0) return StatusFromPythonError();
  return length;
}

absl::StatusOr<std::string> BytesOf(PyObject* self) {
  if (PyObject_CheckBuffer(self) == 0)
    return TypeError("expected bytes, got ", TypeName(self));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef bytes,
                            Checked(PyBytes_FromObject(self)));
  return std::string(PyBytes_AS_STRING(bytes.get()),
                     PyBytes_GET_SIZE(bytes.get()));
}

absl::StatusOr<std::string> StringOf(PyObject* self) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef text, Checked(PyObject_Str(self)));
  return Str(text.get());
}

absl::Status ErrorOf(PyObject* self) {
  if (PyExceptionInstance_Check(self) == 0)
    return TypeError("a ", TypeName(self), " is not an exception");
  PyErr_SetObject(PyExceptionInstance_Class(self), self);
  return StatusFromPythonError();
}

Answer Perform(PyObject* self, const ObjectRequest& request) {
  switch (request.op) {
    case ObjectOp::kAttribute:
      return WithObject(FollowPath(self, *request.name));
    case ObjectOp::kSetAttribute:
      return AssignAttribute(self, *request.name, *request.value);
    case ObjectOp::kItem:
      return AtKey(self, request.arguments[0], nullptr);
    case ObjectOp::kSetItem:
      return AtKey(self, request.arguments[0], request.value);
    case ObjectOp::kLength:
      return WithValue(LengthOf(self));
    case ObjectOp::kEntries:
      return EntriesOf(self);
    case ObjectOp::kCall:
      return WithObject(CallObject(self, request.arguments, *request.keywords));
    case ObjectOp::kCallMethod: {
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef method,
                                FollowPath(self, *request.name));
      return WithObject(
          CallObject(method.get(), request.arguments, *request.keywords));
    }
    case ObjectOp::kIterator:
      return WithObject(IteratorOf(self));
    case ObjectOp::kNext:
      return WithObject(NextItem(self));
    case ObjectOp::kAwait:
      return WithObject(AwaitResult(self));
    case ObjectOp::kSchedule:
      return WithObject(ScheduleAwaitable(self));
    case ObjectOp::kToValue:
      return WithValue(ValueFromPython(self));
    case ObjectOp::kToBytes:
      return WithValue(BytesOf(self));
    case ObjectOp::kToString:
      return WithValue(StringOf(self));
    case ObjectOp::kToError:
      return ErrorOf(self);
  }
  return absl::UnimplementedError(
      "the host asks for a method that this ndbridge lacks");
}

// A request that owns what it points to.
struct OwnedRequest {
  explicit OwnedRequest(const ObjectRequest& request)
      : op(request.op),
        name(request.name != nullptr ? *request.name : ""),
        arguments(request.arguments.begin(), request.arguments.end()),
        keywords(request.keywords != nullptr ? *request.keywords : Keywords()),
        value(request.value != nullptr ? *request.value : ObjectLike()) {}

  // NOLINTNEXTLINE(google-explicit-constructor)
  operator ObjectRequest() const {
    return {op, &name, arguments, &keywords, &value};
  }

  ObjectOp op;
  std::string name;
  std::vector<ObjectLike> arguments;
  Keywords keywords;
  ObjectLike value;
};

class PythonObject final : public ObjectRep,
                           public std::enable_shared_from_this<PythonObject> {
 public:
  explicit PythonObject(PyRef object) : object_(std::move(object)) {}

  Answer Do(const ObjectRequest& request,
            const CallOptions& options) const override {
    return CallWithinLimits(*this, request, options);
  }
  Answer Run(const ObjectRequest& request) const {
    return Perform(get(), request);
  }
  static OwnedRequest Copy(const ObjectRequest& request) {
    return OwnedRequest(request);
  }

  bool is_none() const override { return get() == Py_None; }
  PyObject* get() const override { return object_.get(); }

 private:
  PyRef object_;
};

}  // namespace

absl::StatusOr<Object> ObjectOf(absl::StatusOr<PyRef> object) {
  if (!object.ok()) return object.status();
  return RepAccess::MakeObject(
      std::make_shared<PythonObject>(*std::move(object)));
}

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

}  // namespace internal

using internal::Checked;
using internal::MakeBy;
using internal::NewReference;
using internal::ObjectToPython;

absl::StatusOr<Object> Object::Import(const std::string& module) {
  return MakeBy([&] { return internal::ImportModule(module); });
}

absl::StatusOr<Object> Object::From(const ObjectLike& value) {
  return MakeBy([&] { return ObjectToPython(value); });
}

absl::StatusOr<Object> Object::FromBytes(std::string_view bytes) {
  return MakeBy([&] {
    return Checked(PyBytes_FromStringAndSize(bytes.data(), bytes.size()));
  });
}

absl::StatusOr<Object> Object::MakeTuple(absl::Span<const ObjectLike> items) {
  return MakeBy([&] { return internal::TupleFrom(items, "item"); });
}

absl::StatusOr<Object> Object::MakeList(absl::Span<const ObjectLike> items) {
  return MakeBy([&]() -> NewReference {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef tuple,
                              internal::TupleFrom(items, "item"));
    return Checked(PySequence_List(tuple.get()));
  });
}

absl::StatusOr<Object> Object::MakeDict(
    absl::Span<const std::pair<ObjectLike, ObjectLike>> entries) {
  return MakeBy([&] { return internal::DictFrom(entries, "key"); });
}

absl::StatusOr<Object> Object::FromPython(PyObject* object) {
  if (object == nullptr && PyErr_Occurred() == nullptr)
    return internal::ValueError("the PyObject is null");
  return MakeBy([&] { return Checked(Py_XNewRef(object)); });
}

absl::StatusOr<Object> Object::FromError(const absl::Status& status) {
  return MakeBy([&]() -> NewReference {
    if (PyObject* exception = internal::KeptException(status))
      return PyRef::NewRef(exception);
    return internal::ValueError("the status has no Python exception: ",
                                status.ToString());
  });
}

absl::Status WithGil(absl::FunctionRef<absl::Status()> steps,
                     const CallOptions& options) {
  return internal::CallPython(options, steps);
}

}  // namespace ndbridge::inline v1
