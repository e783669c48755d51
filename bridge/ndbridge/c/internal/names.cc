// The entries for dtypes and devices.

#include <cstddef>
#include <cstdint>
#include <string>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/core/device.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/descriptions.h"

namespace ndbridge::inline v1::internal::c {
namespace {

static_assert(NDB_KIND_OPAQUE == static_cast<int>(DTypeKind::kOpaque) &&
              NDB_KIND_CHARACTERS == static_cast<int>(DTypeKind::kCharacters));

ndb_error* GetDTypeInfo(int32_t number, ndb_dtype_info* info) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(CheckOutput(info, "info"));
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ReadDType(number));
    const DTypeInfo& row = Info(dtype);
    const ndb_dtype_info ours = {.name = row.name,
                                 .kind = static_cast<int32_t>(row.kind),
                                 .bits = row.bits,
                                 .itemsize = row.itemsize(),
                                 .storage = NumberOf(row.storage),
                                 .numpy = row.numpy,
                                 .buffer = row.buffer,
                                 .safetensors = row.safetensors,
                                 .alignment = row.alignment(),
                                 .dlpack = row.dlpack,
                                 .tensorflow = row.tensorflow,
                                 .onnx = row.onnx};
    WriteStruct(info, &ours, sizeof ours);
    return absl::OkStatus();
  });
}

ndb_error* FindDType(const char* name, int32_t* dtype) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(name, "name"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(dtype, "dtype"));
    NDBRIDGE_ASSIGN_OR_RETURN(const DType found, ParseDTypeName(name));
    *dtype = NumberOf(found);
    return absl::OkStatus();
  });
}

ndb_error* DescribeRecord(const ndb_field* fields, size_t count, size_t size,
                          int32_t* dtype) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(fields, "fields"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(dtype, "dtype"));
    NDBRIDGE_ASSIGN_OR_RETURN(const DType made,
                              RecordOfC({fields, count}, size));
    *dtype = NumberOf(made);
    return absl::OkStatus();
  });
}

int32_t GetRecordField(int32_t dtype, size_t index, ndb_field* field) {
  const absl::Span<const RecordField> fields = FieldsOf(DTypeNumbered(dtype));
  if (index >= fields.size()) return 0;
  if (const RecordField& own = fields[index]; field != nullptr) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a NUL follows.
    *field = {own.name.data(), own.offset, NumberOf(own.dtype),
              static_cast<int32_t>(own.shape.size()), own.shape.data()};
  }
  return 1;
}

ndb_error* FindDevice(const char* name, ndb_device* device) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(name, "name"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(device, "device"));
    NDBRIDGE_ASSIGN_OR_RETURN(const Device found, ParseDevice(name));
    *device = {static_cast<int32_t>(found.type), found.index};
    return absl::OkStatus();
  });
}

ndb_error* NameDevice(ndb_device given, char* name, size_t size) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(name, "name"));
    NDBRIDGE_ASSIGN_OR_RETURN(const Device device, ReadDevice(given));
    const std::string text = DeviceName(device);
    if (text.size() >= size) {
      return ValueError("'", text, "' and a NUL do not fit in ", size,
                        " bytes");
    }
    name[text.copy(name, text.size())] = '\0';
    return absl::OkStatus();
  });
}

}  // namespace

void AddNameEntries(ndb_api& api) {
  api.dtype_info = GetDTypeInfo;
  api.dtype_from_name = FindDType;
  api.record_dtype = DescribeRecord;
  api.record_field = GetRecordField;
  api.device_from_name = FindDevice;
  api.device_name = NameDevice;
}

}  // namespace ndbridge::inline v1::internal::c
