// The parts of XLA's foreign function interface that an operator needs, laid
// out as in jaxlib's xla/ffi/api/c_api.h. XLA may append to any struct that
// begins with a Header. tests/peers/test_operators_jax.py compares the two.

#ifndef PYTHON_EXT_OPERATORS_XLA_FFI_H_
#define PYTHON_EXT_OPERATORS_XLA_FFI_H_

#include <cstddef>
#include <cstdint>

namespace ndbridge::python_ext::xla {

// The newest version with which these declarations have been compared.
inline constexpr int kMajorVersion = 0;
inline constexpr int kMinorVersion = 6;

// Values of XLA's enums.
inline constexpr int kMetadataQuery = 1;
inline constexpr int kExecuteStage = 3;
inline constexpr int kBufferItem = 1;
inline constexpr int kScalarAttribute = 3;
inline constexpr int kStringAttribute = 4;

struct Error;

struct Extension {
  size_t size;
  int kind;
  Extension* next;
};

struct Header {
  size_t size;
  Extension* extensions;
};

struct Version {
  Header header;
  int major_number;
  int minor_number;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct MetadataQuery {
  Extension extension;
  Metadata* answer;
};

struct NewError {
  Header header;
  const char* message;
  int code;  // An absl::StatusCode.
};

struct Api {
  Header header;
  Version version;
  const void* internal;
  Error* (*make_error)(NewError*);
};

// An array in C order.
struct Buffer {
  Header header;
  int dtype;
  void* data;
  int64_t rank;
  const int64_t* shape;
};

struct Text {
  const char* data;
  size_t size;
};

struct Scalar {
  int dtype;
  const void* value;
};

// The inputs or the outputs of a call.
struct Items {
  Header header;
  int64_t count;
  const int* kinds;
  const void* const* values;
};

struct Attributes {
  Header header;
  int64_t count;
  const int* kinds;
  const Text* const* names;
  const void* const* values;
};

struct Frame {
  Header header;
  const Api* api;
  void* context;
  int stage;
  Items inputs;
  Items outputs;
  Attributes attributes;
};

}  // namespace ndbridge::python_ext::xla

#endif  // PYTHON_EXT_OPERATORS_XLA_FFI_H_
