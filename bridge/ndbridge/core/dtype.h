// Element types, and a table of their names and numbers in other systems.
// Everything here is constant data, which is safe on any thread and is never
// freed.

#ifndef NDBRIDGE_CORE_DTYPE_H_
#define NDBRIDGE_CORE_DTYPE_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "absl/types/span.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/system.h"

namespace ndbridge::inline v1 {

// The type of a tensor's elements. Separately built binaries exchange these
// numbers, so a new type must go at the end. Records and times have dtypes too,
// which are made while the program runs: see described.h.
enum class DType : uint32_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kBfloat16,
  kFloat8E3M4,
  kFloat8E4M3,
  kFloat8E4M3B11Fnuz,
  kFloat8E4M3Fn,
  kFloat8E4M3Fnuz,
  kFloat8E5M2,
  kFloat8E5M2Fnuz,
  kFloat8E8M0Fnu,
  kFloat6E2M3Fn,
  kFloat6E3M2Fn,
  kFloat4E2M1Fn,
  kInt2,
  kInt4,
  kUInt2,
  kUInt4,
  kQInt8,
  kQUInt8,
  kQInt16,
  kQUInt16,
  kQInt32,
  kString,    // Each element is a std::string_view.
  kResource,  // Each element is one byte of a serialized handle.
  kInt1,
  kUInt1,
  kComplex32,   // Two float16s.
  kBcomplex32,  // Two bfloat16s.
  kFloat8E5M3Fnu,
  kFloat80,  // x87's, in 16 bytes: the long double of x86-64 Linux.
  kComplex160,
  kBinary128,  // IEEE's: the long double of ARM Linux.
  kComplexBinary128,
};

// A cast may keep its kind or move down this list, from kBool to kComplex.
// Signed integers may also become unsigned. The later kinds are not numbers.
enum class DTypeKind : uint8_t {
  kBool,
  kUnsigned,
  kSigned,
  kFloat,
  kComplex,
  kOpaque,  // Strings and resources.
  kDatetime,
  kTimedelta,
  kRecord,
  kCharacters,  // A fixed number of characters or raw bytes.
};

// What ndbridge knows about one dtype. Get it from Info. If another system
// lacks the type, the field for that system is null or -1.
struct DTypeInfo {
  DType dtype;
  // ndbridge's own name, such as "float32".
  const char* name;
  DTypeKind kind;
  // The width of one element when it is packed.
  int bits;
  // The integer type that stores a quantized type. Otherwise it is `dtype`.
  DType storage;
  // The scalar type that NumPy sees, with its module.
  const char* numpy;
  // The DLDataTypeCode. DLPack's width is `bits`.
  int dlpack;
  // The format string in Python's buffer protocol.
  const char* buffer;
  // The TF_DataType.
  int tensorflow;
  // The TensorProto.DataType.
  int onnx;
  // The "dtype" of an entry in a safetensors header.
  const char* safetensors;
  // For ndbridge's own use: the alignment, if it does not follow from `bits`.
  int own_alignment = 0;

  // The number of bytes in one element that is not packed.
  constexpr int itemsize() const { return (bits + 7) >> 3; }
  // The address of every element must be a multiple of this number.
  constexpr int alignment() const {
    if (own_alignment != 0) return own_alignment;
    return kind == DTypeKind::kComplex || dtype == DType::kString
               ? itemsize() / 2
               : itemsize();
  }
  // Whether the elements are numbers or booleans.
  constexpr bool numeric() const { return kind < DTypeKind::kOpaque; }
  // Whether this is a quantized type, such as qint8.
  constexpr bool quantized() const { return storage != dtype; }
  // Whether an element has fewer than 8 bits, and so can be packed.
  constexpr bool sub_byte() const { return bits < 8; }
};

namespace internal {

enum class Specials : uint8_t {
  kIeee,     // Infinity follows the largest value, and NaNs follow it.
  kNanOnly,  // NaN follows the largest value.
  kNanAtMinusZero,
  kNone,          // Overflow saturates.
  kUnsigned,      // No sign; NaN follows the largest value.
  kExponentOnly,  // No sign and no zero; NaN follows the largest value.
};

struct FloatFormat {
  int bits;
  int mantissa_bits;
  int bias;
  int largest;  // The code of the largest finite value.
  Specials specials;
};

// What only the library needs to know of a type. Few rows name any of it.
struct DTypeDetails {
  FloatFormat format = {};         // Of a float that is narrower than float32.
  std::optional<DType> part = {};  // Of a complex type.
  std::optional<int> onnxruntime = {};  // Its number, where that is not ONNX's.
  // The minor version of DLPack 1 that an export declares.
  unsigned dlpack_minor = 3;
  bool dlpack_pairs = false;  // torch takes its packed form only as two lanes.
  // The integers that carry it to torch, whose DLPack lacks the type.
  std::optional<DType> torch_carrier = {};
};

struct DTypeRow {
  DTypeInfo info;
  DTypeDetails details = {};
};

// A new type is an enumerator and its row here. The build fails if the loops
// cannot convert it.
constexpr auto MakeDTypeRows() {
  using enum DType;
  using enum Specials;
  using Kind = DTypeKind;
  // The buffer protocol names C's types, and `long` may have 32 bits.
  constexpr const char* kLong = sizeof(long) == 8 ? "l" : "q";
  constexpr const char* kULong = sizeof(long) == 8 ? "L" : "Q";
  // NOLINTNEXTLINE(google-runtime-float)
  constexpr int kDigits = std::numeric_limits<long double>::digits;
  constexpr bool kX87 = kDigits == 64 && NDBRIDGE_SHARES_LONG_DOUBLE;
  constexpr bool kQuad = kDigits == 113;
  // clang-format off
  return std::to_array<DTypeRow>({
    // dtype              name                  kind           bits  storage             numpy                       dlpack buffer    TF ONNX  safetensors
    {{kBool,              "bool",               Kind::kBool,      8, kBool,              "numpy.bool",                    6, "?",     10,  9, "BOOL"}},
    {{kInt8,              "int8",               Kind::kSigned,    8, kInt8,              "numpy.int8",                    0, "b",      6,  3, "I8"}},
    {{kInt16,             "int16",              Kind::kSigned,   16, kInt16,             "numpy.int16",                   0, "h",      5,  5, "I16"}},
    {{kInt32,             "int32",              Kind::kSigned,   32, kInt32,             "numpy.int32",                   0, "i",      3,  6, "I32"}},
    {{kInt64,             "int64",              Kind::kSigned,   64, kInt64,             "numpy.int64",                   0, kLong,    9,  7, "I64"}},
    {{kUInt8,             "uint8",              Kind::kUnsigned,  8, kUInt8,             "numpy.uint8",                   1, "B",      4,  2, "U8"}},
    {{kUInt16,            "uint16",             Kind::kUnsigned, 16, kUInt16,            "numpy.uint16",                  1, "H",     17,  4, "U16"}},
    {{kUInt32,            "uint32",             Kind::kUnsigned, 32, kUInt32,            "numpy.uint32",                  1, "I",     22, 12, "U32"}},
    {{kUInt64,            "uint64",             Kind::kUnsigned, 64, kUInt64,            "numpy.uint64",                  1, kULong,  23, 13, "U64"}},
    {{kFloat16,           "float16",            Kind::kFloat,    16, kFloat16,           "numpy.float16",                 2, "e",     19, 10, "F16"},
     {.format = {16, 10, 15, 0x7BFF, kIeee}}},
    {{kFloat32,           "float32",            Kind::kFloat,    32, kFloat32,           "numpy.float32",                 2, "f",      1,  1, "F32"}},
    {{kFloat64,           "float64",            Kind::kFloat,    64, kFloat64,           "numpy.float64",                 2, "d",      2, 11, "F64"}},
    {{kComplex64,         "complex64",          Kind::kComplex,  64, kComplex64,         "numpy.complex64",               5, "Zf",     8, 14, "C64"},
     {.part = kFloat32}},
    {{kComplex128,        "complex128",         Kind::kComplex, 128, kComplex128,        "numpy.complex128",              5, "Zd",    18, 15, nullptr},
     {.part = kFloat64}},
    {{kBfloat16,          "bfloat16",           Kind::kFloat,    16, kBfloat16,          "ml_dtypes.bfloat16",            4, nullptr, 14, 16, "BF16"},
     {.format = {16, 7, 127, 0x7F7F, kIeee}}},
    {{kFloat8E3M4,        "float8_e3m4",        Kind::kFloat,     8, kFloat8E3M4,        "ml_dtypes.float8_e3m4",         7, nullptr, -1, -1, nullptr},
     {.format = {8, 4, 3, 0x6F, kIeee}}},
    {{kFloat8E4M3,        "float8_e4m3",        Kind::kFloat,     8, kFloat8E4M3,        "ml_dtypes.float8_e4m3",         8, nullptr, -1, -1, nullptr},
     {.format = {8, 3, 7, 0x77, kIeee}}},
    {{kFloat8E4M3B11Fnuz, "float8_e4m3b11fnuz", Kind::kFloat,     8, kFloat8E4M3B11Fnuz, "ml_dtypes.float8_e4m3b11fnuz",  9, nullptr, 27, -1, nullptr},
     {.format = {8, 3, 11, 0x7F, kNanAtMinusZero}}},
    {{kFloat8E4M3Fn,      "float8_e4m3fn",      Kind::kFloat,     8, kFloat8E4M3Fn,      "ml_dtypes.float8_e4m3fn",      10, nullptr, 25, 17, "F8_E4M3"},
     {.format = {8, 3, 7, 0x7E, kNanOnly}}},
    {{kFloat8E4M3Fnuz,    "float8_e4m3fnuz",    Kind::kFloat,     8, kFloat8E4M3Fnuz,    "ml_dtypes.float8_e4m3fnuz",    11, nullptr, 26, 18, "F8_E4M3FNUZ"},
     {.format = {8, 3, 8, 0x7F, kNanAtMinusZero}}},
    {{kFloat8E5M2,        "float8_e5m2",        Kind::kFloat,     8, kFloat8E5M2,        "ml_dtypes.float8_e5m2",        12, nullptr, 24, 19, "F8_E5M2"},
     {.format = {8, 2, 15, 0x7B, kIeee}}},
    {{kFloat8E5M2Fnuz,    "float8_e5m2fnuz",    Kind::kFloat,     8, kFloat8E5M2Fnuz,    "ml_dtypes.float8_e5m2fnuz",    13, nullptr, 28, 20, "F8_E5M2FNUZ"},
     {.format = {8, 2, 16, 0x7F, kNanAtMinusZero}}},
    {{kFloat8E8M0Fnu,     "float8_e8m0fnu",     Kind::kFloat,     8, kFloat8E8M0Fnu,     "ml_dtypes.float8_e8m0fnu",     14, nullptr, -1, 24, "F8_E8M0"},
     {.format = {8, 0, 127, 0xFE, kExponentOnly}, .onnxruntime = 26}},
    {{kFloat6E2M3Fn,      "float6_e2m3fn",      Kind::kFloat,     6, kFloat6E2M3Fn,      "ml_dtypes.float6_e2m3fn",      15, nullptr, -1, 27, "F6_E2M3"},
     {.format = {6, 3, 1, 0x1F, kNone}}},
    {{kFloat6E3M2Fn,      "float6_e3m2fn",      Kind::kFloat,     6, kFloat6E3M2Fn,      "ml_dtypes.float6_e3m2fn",      16, nullptr, -1, 28, "F6_E3M2"},
     {.format = {6, 2, 3, 0x1F, kNone}}},
    {{kFloat4E2M1Fn,      "float4_e2m1fn",      Kind::kFloat,     4, kFloat4E2M1Fn,      "ml_dtypes.float4_e2m1fn",      17, nullptr, 33, 23, "F4"},
     {.format = {4, 1, 1, 0x7, kNone}, .dlpack_pairs = true}},
    {{kInt2,              "int2",               Kind::kSigned,    2, kInt2,              "ml_dtypes.int2",                0, nullptr, 31, 26, nullptr},
     {.onnxruntime = 25}},
    {{kInt4,              "int4",               Kind::kSigned,    4, kInt4,              "ml_dtypes.int4",                0, nullptr, 29, 22, nullptr}},
    {{kUInt2,             "uint2",              Kind::kUnsigned,  2, kUInt2,             "ml_dtypes.uint2",               1, nullptr, 32, 25, nullptr},
     {.onnxruntime = 24}},
    {{kUInt4,             "uint4",              Kind::kUnsigned,  4, kUInt4,             "ml_dtypes.uint4",               1, nullptr, 30, 21, nullptr}},
    {{kQInt8,             "qint8",              Kind::kSigned,    8, kInt8,              "numpy.int8",                    0, "b",     11,  3, "I8"}},
    {{kQUInt8,            "quint8",             Kind::kUnsigned,  8, kUInt8,             "numpy.uint8",                   1, "B",     12,  2, "U8"}},
    {{kQInt16,            "qint16",             Kind::kSigned,   16, kInt16,             "numpy.int16",                   0, "h",     15,  5, "I16"}},
    {{kQUInt16,           "quint16",            Kind::kUnsigned, 16, kUInt16,            "numpy.uint16",                  1, "H",     16,  4, "U16"}},
    {{kQInt32,            "qint32",             Kind::kSigned,   32, kInt32,             "numpy.int32",                   0, "i",     13,  6, "I32"}},
    {{kString,            "string",             Kind::kOpaque,  128, kString,            "numpy.object_",                -1, nullptr,  7,  8, nullptr}},
    {{kResource,          "resource",           Kind::kOpaque,    8, kResource,          "numpy.void",                   -1, nullptr, 20, -1, nullptr}},
    {{kInt1,              "int1",               Kind::kSigned,    1, kInt1,              "ml_dtypes.int1",                0, nullptr, -1, -1, nullptr}},
    {{kUInt1,             "uint1",              Kind::kUnsigned,  1, kUInt1,             "ml_dtypes.uint1",               1, nullptr, -1, -1, nullptr}},
    {{kComplex32,         "complex32",          Kind::kComplex,  32, kComplex32,         "ml_dtypes.complex32",           5, nullptr, -1, -1, nullptr},
     {.part = kFloat16}},
    {{kBcomplex32,        "bcomplex32",         Kind::kComplex,  32, kBcomplex32,        "ml_dtypes.bcomplex32",         18, nullptr, -1, -1, nullptr},
     {.part = kBfloat16, .dlpack_minor = 4, .torch_carrier = kInt32}},
    {{kFloat8E5M3Fnu,     "float8_e5m3fnu",     Kind::kFloat,     8, kFloat8E5M3Fnu,     "ml_dtypes.float8_e5m3fnu",     -1, nullptr, -1, -1, nullptr},
     {.format = {8, 3, 15, 0xFE, kUnsigned}, .torch_carrier = kUInt8}},
    {{kFloat80,           "float80",            Kind::kFloat,   128, kFloat80,           "numpy.longdouble",             -1, kX87 ? "g" : nullptr, -1, -1, nullptr}},
    {{kComplex160,        "complex160",         Kind::kComplex, 256, kComplex160,        "numpy.clongdouble",            -1, kX87 ? "Zg" : nullptr, -1, -1, nullptr},
     {.part = kFloat80}},
    {{kBinary128,         "binary128",          Kind::kFloat,   128, kBinary128,         "numpy.longdouble",             -1, kQuad ? "g" : nullptr, -1, -1, nullptr}},
    {{kComplexBinary128,  "complex_binary128",  Kind::kComplex, 256, kComplexBinary128,  "numpy.clongdouble",            -1, kQuad ? "Zg" : nullptr, -1, -1, nullptr},
     {.part = kBinary128}},
  });
  // clang-format on
}

inline constexpr auto kDTypeRows = MakeDTypeRows();
inline constexpr size_t kDTypeCount = kDTypeRows.size();

// The public halves of the rows, side by side.
inline constexpr auto kDTypeTable = [] {
  std::array<DTypeInfo, kDTypeCount> table = {};
  for (size_t i = 0; i < kDTypeCount; ++i) table[i] = kDTypeRows[i].info;
  return table;
}();

// The dtypes of described.h have the numbers from kFirstDescribed on. A slot is
// filled once, before its number is given out.
inline constexpr size_t kFirstDescribed = 256;
inline constexpr size_t kMaxDescribed = size_t{1} << 18;
NDBRIDGE_HIDDEN extern std::atomic<const DTypeInfo*> described[kMaxDescribed];

constexpr bool IsInTable(DType dtype) {
  return static_cast<size_t>(dtype) < kDTypeCount;
}

// Null unless `dtype` is one that described.h has made.
inline const DTypeInfo* FindDescribed(DType dtype) {
  const size_t slot = static_cast<size_t>(dtype) - kFirstDescribed;
  return slot < kMaxDescribed ? described[slot].load(std::memory_order_acquire)
                              : nullptr;
}

inline bool IsKnown(DType dtype) {
  return IsInTable(dtype) || FindDescribed(dtype) != nullptr;
}

inline constexpr DTypeDetails kNoDetails = {};

constexpr const DTypeDetails& DetailsOf(DType dtype) {
  return IsInTable(dtype) ? kDTypeRows[static_cast<size_t>(dtype)].details
                          : kNoDetails;
}

}  // namespace internal

// Returns the description of `dtype`, which must be an enumerator of DType, or
// have come from this binary's runtime.
constexpr const DTypeInfo& Info(DType dtype) {
  const auto number = static_cast<size_t>(dtype);
  if (internal::IsInTable(dtype)) [[likely]]
    return internal::kDTypeTable[number];
  // The remainder changes nothing, but shows a compiler that it is in bounds.
  const size_t slot =
      (number - internal::kFirstDescribed) % internal::kMaxDescribed;
  return *internal::described[slot].load(std::memory_order_relaxed);
}

// Returns the descriptions of the enumerators of DType, in their order.
constexpr absl::Span<const DTypeInfo> AllDTypes() {
  return {internal::kDTypeTable.data(), internal::kDTypeCount};
}

// These functions find a dtype by its name or number, and return nullopt if
// there is none. If a system spells a quantized type and its storage type
// alike, they return the storage type. DTypeFromName also takes the names of
// described.h, such as "datetime64[ns]".
std::optional<DType> DTypeFromName(std::string_view name);
std::optional<DType> DTypeFromDLPack(int code, int bits);
std::optional<DType> DTypeFromTensorFlow(int data_type);
std::optional<DType> DTypeFromOnnx(int data_type);
std::optional<DType> DTypeFromSafetensors(std::string_view name);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_DTYPE_H_
