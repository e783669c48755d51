#include "ndbridge/host/internal/values.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "ndbridge/host/internal/handles.h"
#include "ndbridge/worker/internal/host_definition.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1::internal::c {
namespace {

bool IsContainer(const ndb_value& value) {
  return value.kind >= NDB_IS_TUPLE && value.kind <= NDB_IS_DICT;
}

absl::StatusOr<std::string_view> TextAt(const char* data, size_t size,
                                        const char* name) {
  if (size != 0) NDBRIDGE_RETURN_IF_ERROR(NotNull(data, name));
  if (size > std::string().max_size())
    return ValueError("`", name, "` cannot have ", size, " bytes");
  return std::string_view(data, size);
}

// Checks all of a value, so that the functions below need not.
class ValueChecker {
 public:
  absl::Status Check(const ndb_value& value, int depth = 0) {
    if (IsContainer(value)) return CheckItems(value, depth);
    switch (value.kind) {
      case NDB_IS_NONE:
        if (value.integer == 0) return absl::OkStatus();
        return ValueError(
            "the value has contents, but its `kind` is NDB_IS_NONE; set it");
      case NDB_IS_BOOL:
      case NDB_IS_INTEGER:
      case NDB_IS_REAL:
        return absl::OkStatus();
      case NDB_IS_TEXT:
        return TextAt(value.text, value.size, "text").status();
      case NDB_IS_TENSOR:
        return NotNull(value.tensor, "tensor");
      case NDB_IS_OBJECT:
        has_objects_ = true;
        return HeldBy<Object>(value.object, "object").status();
      case NDB_IS_INVALID:
        return ValueError(value.text != nullptr ? value.text : "it is invalid");
      default:
        return ValueError("a value cannot be of the kind ", value.kind);
    }
  }

  bool has_objects() const { return has_objects_; }

 private:
  absl::Status CheckItems(const ndb_value& value, int depth) {
    NDBRIDGE_RETURN_IF_ERROR(
        CheckContainer(std::min(value.size, kMaxValues + 1), depth, values_));
    if (value.size != 0)
      NDBRIDGE_RETURN_IF_ERROR(NotNull(value.items, "items"));
    for (const ndb_value& item : absl::MakeSpan(value.items, value.size)) {
      if (value.kind == NDB_IS_DICT) {
        NDBRIDGE_RETURN_IF_ERROR(NotNull(item.name.data, "name.data"));
        NDBRIDGE_RETURN_IF_ERROR(
            TextAt(item.name.data, item.name.size, "name").status());
      }
      NDBRIDGE_RETURN_IF_ERROR(Check(item, depth + 1));
    }
    return absl::OkStatus();
  }

  size_t values_ = 0;
  bool has_objects_ = false;
};

Value PlainValue(const ndb_value& value) {
  const auto items = [&]<class Items>(Items all) {
    all.reserve(value.size);
    for (const ndb_value& item : absl::MakeSpan(value.items, value.size)) {
      if constexpr (std::is_same_v<Items, Dict>) {
        all.emplace_back(std::string(item.name.data, item.name.size),
                         PlainValue(item));
      } else {
        all.push_back(PlainValue(item));
      }
    }
    return Value(std::move(all));
  };
  switch (value.kind) {
    case NDB_IS_BOOL:
      return value.integer != 0;
    case NDB_IS_INTEGER:
      return value.integer;
    case NDB_IS_REAL:
      return value.real;
    case NDB_IS_TEXT:
      return std::string_view(value.text, value.size);
    case NDB_IS_TENSOR:
      return TensorOf(value.tensor);
    case NDB_IS_TUPLE:
      return items(Tuple());
    case NDB_IS_LIST:
      return items(List());
    case NDB_IS_DICT:
      return items(Dict());
    default:
      return {};
  }
}

absl::StatusOr<ObjectLike> WithObjects(const ndb_value& value) {
  if (value.kind == NDB_IS_OBJECT) return std::get<Object>(value.object->held);
  if (!IsContainer(value)) return PlainValue(value);
  std::vector<ObjectLike> items;
  std::vector<std::pair<ObjectLike, ObjectLike>> entries;
  for (const ndb_value& given : absl::MakeSpan(value.items, value.size)) {
    NDBRIDGE_ASSIGN_OR_RETURN(ObjectLike item, WithObjects(given));
    if (value.kind == NDB_IS_DICT) {
      const ndb_value key = {.kind = NDB_IS_TEXT,
                             .text = given.name.data,
                             .size = given.name.size};
      entries.emplace_back(PlainValue(key), std::move(item));
    } else {
      items.push_back(std::move(item));
    }
  }
  absl::StatusOr<Object> made =
      value.kind == NDB_IS_DICT   ? Object::MakeDict(entries)
      : value.kind == NDB_IS_LIST ? Object::MakeList(items)
                                  : Object::MakeTuple(items);
  if (made.ok()) return *std::move(made);
  return WithContext(made.status(),
                     "a container of objects is made in the host's process");
}

void FreeContents(ndb_value* value) {
  if (value->kind == NDB_IS_TEXT) delete[] value->text;
  if (value->kind == NDB_IS_TENSOR) TensorAccess::Adopt(RepOf(value->tensor));
  if (value->kind == NDB_IS_OBJECT) ReleaseHandle(value->object);
  if (!IsContainer(*value)) return;
  for (const ndb_value& item : absl::MakeSpan(value->items, value->size)) {
    delete[] item.name.data;
    FreeContents(const_cast<ndb_value*>(&item));
  }
  delete[] value->items;
}

// With a NUL after it.
const char* CopyOfText(std::string_view text) {
  char* copy = new char[text.size() + 1];
  copy[text.copy(copy, text.size())] = '\0';
  return copy;
}

// The writers fill in a zeroed value, and keep it fit for FreeContents.

ndb_value* WriteItems(int64_t kind, size_t count, ndb_value& out) {
  auto* items = new ndb_value[count]();
  out.items = items;
  out.size = count;
  out.kind = kind;
  return items;
}

void WriteObject(Object object, ndb_value& out) {
  out.object = new ndb_handle{std::move(object)};
  out.kind = NDB_IS_OBJECT;
}

void WriteValue(Value& value, ndb_value& out) {
  const auto kind = static_cast<int64_t>(value.index());
  std::visit(
      [&]<class T>(T& held) {
        if constexpr (std::is_integral_v<T>) {
          out.integer = held;
        } else if constexpr (std::is_same_v<T, double>) {
          out.real = held;
        } else if constexpr (std::is_same_v<T, std::string>) {
          out.text = CopyOfText(held);
          out.size = held.size();
        } else if constexpr (std::is_same_v<T, Tensor>) {
          out.tensor = HandleOf(std::move(held));
        } else if constexpr (std::is_same_v<T, Dict>) {
          ndb_value* item = WriteItems(kind, held.size(), out);
          for (auto& [key, entry] : held) {
            item->name = {CopyOfText(key), key.size()};
            WriteValue(entry, *item++);
          }
        } else if constexpr (!std::is_same_v<T, std::monostate>) {
          ndb_value* item = WriteItems(kind, held.size(), out);
          for (Value& entry : held) WriteValue(entry, *item++);
        }
      },
      static_cast<ValueVariant&>(value));
  out.kind = kind;
}

void WriteCopy(const ndb_value& value, ndb_value& out) {
  if (value.kind == NDB_IS_OBJECT) {
    out.object = RetainHandle(value.object);
    out.kind = NDB_IS_OBJECT;
  } else if (IsContainer(value)) {
    ndb_value* copy = WriteItems(value.kind, value.size, out);
    for (const ndb_value& item : absl::MakeSpan(value.items, value.size)) {
      if (value.kind == NDB_IS_DICT) {
        copy->name = {CopyOfText({item.name.data, item.name.size}),
                      item.name.size};
      }
      WriteCopy(item, *copy++);
    }
  } else {
    Value plain = PlainValue(value);
    WriteValue(plain, out);
  }
}

ndb_error* CopyValue(const ndb_value* value, ndb_value* result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(value, "value"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
    NDBRIDGE_RETURN_IF_ERROR(ValueChecker().Check(*value));
    OwnedValue copy;
    copy.get()->release = FreeContents;
    WriteCopy(*value, *copy.get());
    copy.MoveTo(result);
    return absl::OkStatus();
  });
}

ndb_error* ConvertToKind(const ndb_value* given, int32_t kind, int32_t dtype,
                         ndb_value* result) {
  if (given != nullptr && given->kind == kind && dtype == 0)
    return CopyValue(given, result);
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "value"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
    NDBRIDGE_RETURN_IF_ERROR(CheckKind(kind, dtype));
    NDBRIDGE_ASSIGN_OR_RETURN(const ObjectLike read, ReadObjectLike(*given));
    if (kind == NDB_IS_OBJECT)
      return TypeError("expected an object, got a value that is only data");
    const Value* plain = RepAccess::ValueOf(read);
    NDBRIDGE_ASSIGN_OR_RETURN(
        Value value,
        plain != nullptr ? *plain : RepAccess::ObjectIn(read).ToValue());
    NDBRIDGE_ASSIGN_OR_RETURN(value,
                              ValueAsKind(std::move(value), kind, dtype));
    OwnedValue(std::move(value)).MoveTo(result);
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<Value> ReadValue(const ndb_value& given) {
  ValueChecker checker;
  NDBRIDGE_RETURN_IF_ERROR(checker.Check(given));
  if (!checker.has_objects()) return PlainValue(given);
  return TypeError(
      "an object can be passed only to an object; convert it to a value first");
}

absl::StatusOr<ObjectLike> ReadObjectLike(const ndb_value& given) {
  ValueChecker checker;
  NDBRIDGE_RETURN_IF_ERROR(checker.Check(given));
  return checker.has_objects() ? WithObjects(given) : PlainValue(given);
}

absl::StatusOr<absl::Span<const ndb_value>> ReadValues(const ndb_value* given,
                                                       size_t count) {
  size_t values = 0;
  NDBRIDGE_RETURN_IF_ERROR(CheckContainer(count, 0, values));
  if (count != 0) NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "arguments"));
  return absl::MakeSpan(given, count);
}

absl::Status AtArgument(const absl::Status& status, const ndb_value& argument,
                        size_t position) {
  const ndb_string name = argument.name;
  return WithContext(
      status, name.data == nullptr
                  ? absl::StrCat("argument ", position)
                  : absl::StrCat("keyword '",
                                 absl::string_view(name.data, name.size), "'"));
}

bool BorrowLeaves(absl::Span<const ObjectLike> items,
                  absl::Span<ndb_value> room) {
  if (items.size() > room.size()) return false;
  ndb_value* out = room.data();
  for (const ObjectLike& item : items) {
    const Value* value = RepAccess::ValueOf(item);
    if (value == nullptr || value->index() > NDB_IS_TENSOR) return false;
    out->kind = static_cast<int64_t>(value->index());
    if (const auto* flag = std::get_if<bool>(value)) {
      out->integer = *flag ? 1 : 0;
    } else if (const auto* integer = std::get_if<int64_t>(value)) {
      out->integer = *integer;
    } else if (const auto* real = std::get_if<double>(value)) {
      out->real = *real;
    } else if (const auto* text = std::get_if<std::string>(value)) {
      out->text = text->c_str();
      out->size = text->size();
    } else if (const auto* tensor = std::get_if<Tensor>(value)) {
      out->tensor = reinterpret_cast<ndb_tensor*>(TensorAccess::Get(*tensor));
    }
    ++out;
  }
  return true;
}

// These delegate, so that the destructor runs if they throw.

OwnedValue::OwnedValue(Value&& value) : OwnedValue() {
  value_.release = FreeContents;
  WriteValue(value, value_);
}

OwnedValue::OwnedValue(Object object) : OwnedValue() {
  value_.release = FreeContents;
  WriteObject(std::move(object), value_);
}

OwnedValue::OwnedValue(absl::Span<const ObjectLike> items) : OwnedValue() {
  value_.release = FreeContents;
  ndb_value* out = WriteItems(NDB_IS_LIST, items.size(), value_);
  for (const ObjectLike& item : items) {
    if (const Value* plain = RepAccess::ValueOf(item)) {
      Value copy = *plain;
      WriteValue(copy, *out++);
    } else {
      WriteObject(RepAccess::ObjectIn(item), *out++);
    }
  }
}

void AddValueEntries(ndb_host_api& host) {
  host.value_copy = CopyValue;
  host.value_as = ConvertToKind;
}

}  // namespace ndbridge::inline v1::internal::c
