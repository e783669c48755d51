// The C interface of ndbridge: one table of functions, `ndb_api`.
//
// A module includes <Python.h> and then this header, and calls ndb_import()
// once to get the table. It links no library. docs/c.md has a whole example,
// and docs/glossary.md explains ndbridge's own words. In this file, "the
// runtime" is the compiled part of ndbridge, and an "entry" is a function in
// the table. These rules hold for every entry:
//
// Errors. An entry that returns `ndb_error*` returns NULL on success. On
// failure it leaves its outputs unchanged, and the caller owns the error and
// must pass it to `error_raise` or `error_free`. An entry that returns
// `PyObject*` returns a new reference, or NULL with a Python exception set. A
// NULL or malformed argument is reported as an error like any other.
//
// Ownership. An entry borrows its arguments for the call, unless its comment
// says that it "takes over" an argument, which the caller must then not free. A
// tensor that an entry stores in `result` is a new reference, which the caller
// must pass to `release`. A process can have several tables, so give a tensor
// or an error only to the table that made it.
//
// Threads. Each group of entries says whether it needs the GIL. An entry that
// needs the GIL may run any Python code, so do not hold a lock across the call.
//
// Structs. Most structs begin with `struct_size`, which the caller must set,
// even when the struct is an output. Zero is the default of every other field:
//
//   ndb_require require = {sizeof require, .dtype = NDB_FLOAT32};
//
// Later versions add fields and entries only at the end, and a struct without
// `struct_size` never changes. The runtime accepts a struct that is larger than
// the version it knows, provided that the extra bytes are zero.
//
// Readiness. A tensor can exist before its values do, for example while a GPU
// computes them. Its elements are "defined" once the values have arrived, and
// the entry `wait` blocks until then.

#ifndef NDBRIDGE_C_API_H_
#define NDBRIDGE_C_API_H_

#include <stddef.h>
#include <stdint.h>

// The release that this header belongs to.
#define NDB_VERSION_MAJOR 0
#define NDB_VERSION_MINOR 3
#define NDB_VERSION_PATCH 0
#define NDB_VERSION "0.3.0"

// The version of the table. It goes up whenever an entry or a field is added.
#define NDB_API_VERSION 2

// The oldest version of the table that ndb_import() accepts. Define it lower to
// run with older runtimes. Your module must then check `api->version` before it
// uses an entry that was added later.
#ifndef NDB_MIN_API_VERSION
#define NDB_MIN_API_VERSION NDB_API_VERSION
#endif

// The name of the capsule in which the Python package keeps its table.
#define NDB_CAPSULE_NAME "ndbridge._core._C_API"

// The most axes that a tensor may have.
#define NDB_MAX_RANK 64

// The most arrays that one kernel, or one call of `begin_runs`, may take.
#define NDB_MAX_OPERANDS 16

// The bit for `dtype` in a set of dtypes. Join bits with `|` to make a set.
#define NDB_DTYPE_BIT(dtype) (UINT64_C(1) << (dtype))

// Stands for an omitted start, stop or step in an ndb_index, as in `x[1:]`.
#define NDB_OPEN INT64_MIN

// Wherever this header takes a CUDA stream, you may pass a CUstream or
// cudaStream_t, 1 for the legacy default stream, or 0 for the current stream.
// The current stream is the one that the tensor's producer names. If the
// producer names none, it is torch's current stream, or else the legacy one.
//
// By default, a tensor on a GPU follows "stream order": its memory goes back to
// its owner as soon as you drop it, and streams wait for each other to make
// that safe. You must therefore use the tensor only on streams that ndbridge
// has been told of, and keep those streams valid until the tensor has been
// released. If you cannot, add NDB_AND_ANY_STREAM to the stream. The release
// then waits for all work on the device, and 0 means the legacy default stream.
// docs/cuda.md explains both rules.
#define NDB_AND_ANY_STREAM (~(UINTPTR_MAX >> 1))

// The number of elements in the `dims` array that you pass to `borrow`.
#define NDB_BORROW_DIMS 16

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

typedef struct _object PyObject;
struct DLManagedTensor;
struct DLManagedTensorVersioned;

// A counted reference to memory and its layout. The layout never changes.
typedef struct ndb_tensor ndb_tensor;
// A failure, with a kind and a message.
typedef struct ndb_error ndb_error;
// The state of one argument between `load_argument` and `end_argument`.
typedef struct ndb_argument ndb_argument;
// A parsed signature of a function on arrays. `kernel_new` makes one.
typedef struct ndb_kernel ndb_kernel;
// An iterator over the elements of several views. `begin_runs` makes one.
typedef struct ndb_runs ndb_runs;
// A counted reference to immutable quantized weights in a block format.
typedef struct ndb_blocks ndb_blocks;
// A counted reference to a Python callable.
typedef struct ndb_callback ndb_callback;
// A kernel with a name and a function. `operator_new` makes one.
typedef struct ndb_operator ndb_operator;

// The element types, which docs/dtypes.md describes. A later runtime may have
// more of them, so structs and entries hold a dtype as a plain integer.
// Records, times and fixed strings get their numbers from `dtype_from_name` and
// `record_dtype`. Such a number is valid for ever, but only with the table that
// gave it, and cannot be in a set of dtypes.
enum ndb_dtype {
  NDB_ANY_DTYPE = 0,
  // Generated from the dtype table by tools/generate.py.
  NDB_BOOL = 1,
  NDB_INT8 = 2,
  NDB_INT16 = 3,
  NDB_INT32 = 4,
  NDB_INT64 = 5,
  NDB_UINT8 = 6,
  NDB_UINT16 = 7,
  NDB_UINT32 = 8,
  NDB_UINT64 = 9,
  NDB_FLOAT16 = 10,
  NDB_FLOAT32 = 11,
  NDB_FLOAT64 = 12,
  NDB_COMPLEX64 = 13,
  NDB_COMPLEX128 = 14,
  NDB_BFLOAT16 = 15,
  NDB_FLOAT8_E3M4 = 16,
  NDB_FLOAT8_E4M3 = 17,
  NDB_FLOAT8_E4M3B11FNUZ = 18,
  NDB_FLOAT8_E4M3FN = 19,
  NDB_FLOAT8_E4M3FNUZ = 20,
  NDB_FLOAT8_E5M2 = 21,
  NDB_FLOAT8_E5M2FNUZ = 22,
  NDB_FLOAT8_E8M0FNU = 23,
  NDB_FLOAT6_E2M3FN = 24,
  NDB_FLOAT6_E3M2FN = 25,
  NDB_FLOAT4_E2M1FN = 26,
  NDB_INT2 = 27,
  NDB_INT4 = 28,
  NDB_UINT2 = 29,
  NDB_UINT4 = 30,
  NDB_QINT8 = 31,
  NDB_QUINT8 = 32,
  NDB_QINT16 = 33,
  NDB_QUINT16 = 34,
  NDB_QINT32 = 35,
  NDB_STRING = 36,
  NDB_RESOURCE = 37,
  NDB_INT1 = 38,
  NDB_UINT1 = 39,
  NDB_COMPLEX32 = 40,
  NDB_BCOMPLEX32 = 41,
  NDB_FLOAT8_E5M3FNU = 42,
  NDB_FLOAT80 = 43,
  NDB_COMPLEX160 = 44,
  NDB_BINARY128 = 45,
  NDB_COMPLEX_BINARY128 = 46,
  // End of the generated part.
};

// The dtypes of this compiler's `long double` and `long double _Complex`. MSVC
// lacks this macro, and <float.h> can be empty on macOS after <math.h>.
#if !defined(__LDBL_MANT_DIG__) || __LDBL_MANT_DIG__ == 53
#define NDB_LONG_DOUBLE NDB_FLOAT64
#define NDB_COMPLEX_LONG_DOUBLE NDB_COMPLEX128
#elif __LDBL_MANT_DIG__ == 64
#define NDB_LONG_DOUBLE NDB_FLOAT80
#define NDB_COMPLEX_LONG_DOUBLE NDB_COMPLEX160
#elif __LDBL_MANT_DIG__ == 113
#define NDB_LONG_DOUBLE NDB_BINARY128
#define NDB_COMPLEX_LONG_DOUBLE NDB_COMPLEX_BINARY128
#endif

// The families of dtypes. A cast is allowed within one kind, or to a kind that
// is further down this list, as far as NDB_KIND_COMPLEX. Signed integers may
// also become unsigned. An integer that does not fit is an error.
enum ndb_dtype_kind {
  NDB_KIND_BOOL = 0,
  NDB_KIND_UNSIGNED = 1,
  NDB_KIND_SIGNED = 2,
  NDB_KIND_FLOAT = 3,
  NDB_KIND_COMPLEX = 4,
  NDB_KIND_OPAQUE = 5,  // Strings and resources.
  // An int64 that counts the unit in the dtype's name. INT64_MIN is NaT.
  NDB_KIND_DATETIME = 6,
  NDB_KIND_TIMEDELTA = 7,
  NDB_KIND_RECORD = 8,
  NDB_KIND_CHARACTERS = 9,  // A fixed number of characters or raw bytes.
};

// Where memory is. The numbers are those of DLPack's DLDeviceType, and ndbridge
// passes DLPack's other device types through unchanged.
enum ndb_device_type {
  NDB_CPU = 1,
  NDB_CUDA = 2,
  NDB_CUDA_HOST = 3,  // Pinned CPU memory, which a GPU can access directly.
  NDB_CUDA_MANAGED = 13,
};

// How elements are arranged in memory.
enum ndb_order {
  NDB_ANY_ORDER = 0,  // Any strides.
  NDB_C_ORDER = 1,    // Contiguous, with the last axis varying fastest.
  NDB_F_ORDER = 2,    // Contiguous, with the first axis varying fastest.
};

// Whether an import or an export may copy the elements.
enum ndb_copy {
  NDB_COPY_IF_NEEDED = 0,
  NDB_COPY_NEVER = 1,  // Fail with NDB_COPY_REQUIRED_ERROR instead.
  NDB_COPY_ALWAYS = 2,
};

// Why a tensor is a copy of its source, or why a refused copy was needed. Most
// reasons name the property in which the source fell short.
enum ndb_copy_reason {
  NDB_REASON_NONE = 0,       // The tensor shares its source's memory.
  NDB_REASON_REQUESTED = 1,  // The caller asked for NDB_COPY_ALWAYS.
  NDB_REASON_DTYPE = 2,
  NDB_REASON_ORDER = 3,
  NDB_REASON_ALIGNMENT = 4,
  NDB_REASON_BYTE_ORDER = 5,
  NDB_REASON_PACKING = 6,
  NDB_REASON_READ_ONLY = 7,
  NDB_REASON_DEVICE = 8,
  NDB_REASON_STRINGS = 9,    // Strings and resources are always copied.
  NDB_REASON_SEQUENCE = 10,  // The source, such as a list, had no buffer.
  NDB_REASON_SHARED = 11,    // The source was not in shared memory.
};

// What went wrong. A kind that ends in _ERROR is raised as the Python exception
// of that name: NDB_VALUE_ERROR as ValueError, for example.
enum ndb_error_kind {
  NDB_NO_ERROR = 0,
  NDB_VALUE_ERROR = 1,
  NDB_TYPE_ERROR = 2,
  NDB_BUFFER_ERROR = 3,
  NDB_OVERFLOW_ERROR = 4,
  NDB_MEMORY_ERROR = 5,
  // This is also the kind of a Python exception that fits no other kind.
  NDB_RUNTIME_ERROR = 6,
  // A copy was needed, but was not allowed. `error_copy_reason` says why.
  NDB_COPY_REQUIRED_ERROR = 7,
  // Python raised KeyboardInterrupt or SystemExit. Do not retry or fall back to
  // something else: raise the error, so that the program can stop.
  NDB_INTERRUPT = 8,
  NDB_INDEX_ERROR = 9,
  // A callback ran out of time or was cancelled, as its ndb_call_options allow.
  // Both kinds are raised as RuntimeError.
  NDB_DEADLINE_EXCEEDED = 10,
  NDB_CANCELLED = 11,
};

// The modes of TensorFlow's QuantizeV2, for `quantization_from_range`.
enum ndb_range_mode {
  NDB_RANGE_MIN_FIRST = 0,
  NDB_RANGE_SCALED = 1,
  NDB_RANGE_SCALED_NARROW = 2,
};

// A device. A zeroed ndb_device means the CPU, except in an ndb_require, where
// it means any device.
typedef struct ndb_device {
  int32_t type;   // An ndb_device_type.
  int32_t index;  // Which device of that type. It is 0 for the CPU.
} ndb_device;

// A string of `size` bytes. It may contain NULs, and need not end in one.
typedef struct ndb_string {
  const char* data;
  size_t size;
} ndb_string;

enum ndb_view_flags {
  // The elements are the stored values of a tensor that has a scale. An entry
  // that would take them for real values refuses the view.
  NDB_VIEW_SCALED = 1,
};

// Describes elements in memory. A view owns nothing that it points to.
typedef struct ndb_view {
  size_t struct_size;
  void* data;  // The first element. It may be NULL if there are no elements.
  const int64_t* shape;  // The length of each axis.
  // The stride of each axis in bytes, which may be zero or negative. A caller
  // may pass NULL to mean C order. The runtime always fills the strides in.
  const int64_t* byte_strides;
  int32_t rank;  // The number of axes.
  int32_t dtype;
  int32_t writable;
  // Nonzero if elements of fewer than 8 bits share bytes, with the first
  // element in the lowest bits. Packed data is always in C order, and its
  // strides count elements instead of bytes.
  int32_t packed;
  ndb_device device;
  uint64_t flags;  // A combination of ndb_view_flags.
} ndb_view;

// Set ndb_require.rank to NDB_SCALAR to require a tensor with no axes. A rank
// of 0 cannot say that, because it is the default and means any rank.
enum ndb_require_rank { NDB_SCALAR = -1 };

// Flags for ndb_require.flags.
enum ndb_require_flags {
  // Elements of fewer than 8 bits must share bytes (packed), or must each have
  // a byte of their own (padded). Larger dtypes ignore both flags.
  NDB_REQUIRE_PACKED = 1,
  NDB_REQUIRE_PADDED = 2,
  // Fail if the object is not already on `device`, instead of copying it there.
  // This flag is for `from_python`, `borrow` and `load_argument`.
  NDB_REQUIRE_SAME_DEVICE = 4,
  // Relaxes `order`, so that only the fastest axis must be contiguous. There
  // may be gaps between the rows, as there are in a region of an image.
  NDB_REQUIRE_ANY_PITCH = 8,
  // This has no effect, because an import always holds torch's memory.
  NDB_REQUIRE_LOCK_STORAGE = 16,
  // The elements must be in shared memory, which is CPU memory that other
  // processes can map.
  NDB_REQUIRE_SHARED = 32,
  // A copy from a GPU to the CPU goes to pinned memory, and the call may return
  // before the copy is complete. Call `wait` before you read the result. An
  // upload may return before it has read a pinned source, so call `wait` on the
  // result before you write to that.
  NDB_REQUIRE_NON_BLOCKING = 64,
  // Your code applies the tensor's scale, if it has one. Without this flag, a
  // tensor with a scale is refused where `dtype` or `dtypes` asks for a dtype
  // that is not quantized, such as NDB_INT8. `borrow` also refuses it where no
  // dtype is named.
  NDB_REQUIRE_ACCEPT_SCALE = 128,
};

// What your code needs of a tensor. ndbridge shares the source's memory if the
// source meets the requirement, and otherwise makes a copy that does. The
// default accepts any tensor whose elements are aligned and in native byte
// order.
typedef struct ndb_require {
  size_t struct_size;
  // Another dtype is cast to this one, if ndb_dtype_kind allows that.
  int32_t dtype;
  int32_t order;  // An ndb_order.
  // Set this if you will write to the tensor. Writes to a copy would not reach
  // the source, so ndbridge then refuses to copy, unless `copy` is
  // NDB_COPY_ALWAYS.
  int32_t writable;
  int32_t copy;  // An ndb_copy.
  // The default accepts any device, so set NDB_CPU if the CPU will read the
  // elements.
  ndb_device device;
  // `shape` is NULL, or points to `rank` lengths, in which -1 stands for any
  // length. A `rank` of 0 accepts any rank. A tensor with the wrong rank or
  // length is an error, because no copy could fix it.
  const int64_t* shape;
  int32_t rank;
  uint32_t flags;  // A combination of ndb_require_flags.
  // The alignment of the first element in bytes: a power of two up to 2 MiB.
  size_t alignment;
  // The CUDA stream on which you will use the result, if the result is on a
  // GPU. Zero means the current stream, here and in the other structs.
  uintptr_t stream;
  // A set of acceptable dtypes, made with NDB_DTYPE_BIT. A tensor of another
  // dtype is cast to the narrowest member that holds its values exactly. If
  // there is no such member, it is cast to the widest one of the nearest kind.
  uint64_t dtypes;
  // A rank outside this range is an error. A `max_rank` of 0 sets no limit.
  int32_t min_rank;
  int32_t max_rank;
} ndb_require;

// The scale of a quantized tensor, which says what its stored integers mean.
// Each stands for the real value `(stored - zero_point) * scale`.
typedef struct ndb_quantization {
  size_t struct_size;
  // The number of scales and of zero points. It is 1 for a single scale. If
  // `has_axis` is set, there is one scale for each index along `axis`.
  size_t count;
  const float* scales;
  const int32_t* zero_points;  // NULL means that every zero point is 0.
  int32_t has_axis;
  int32_t axis;
} ndb_quantization;

// The facts about one dtype, and its names in other systems. Where a system
// lacks the dtype, its field is NULL or -1. The strings are never freed.
typedef struct ndb_dtype_info {
  size_t struct_size;
  const char* name;  // Such as "float32".
  int32_t kind;      // An ndb_dtype_kind.
  int32_t bits;      // The bits of one element when it is packed.
  int32_t itemsize;  // The bytes of one element when it is not packed.
  // For a quantized dtype, the integer dtype that stores it. For any other
  // dtype, that dtype itself.
  int32_t storage;
  const char* numpy;        // The name of NumPy's scalar type, with its module.
  const char* buffer;       // The format string in Python's buffer protocol.
  const char* safetensors;  // The name in a safetensors file.
  int32_t alignment;        // The bytes to which an element must be aligned.
  int32_t dlpack;           // DLDataTypeCode.
  int32_t tensorflow;       // TF_DataType.
  int32_t onnx;             // TensorProto.DataType.
} ndb_dtype_info;

// One field of a record. Write it as
// `{"mass", offsetof(Particle, mass), NDB_FLOAT32}`.
typedef struct ndb_field {
  const char* name;
  int64_t offset;  // In bytes, from the start of the record.
  int32_t dtype;
  // A sub-array has `rank` lengths, and is in C order.
  int32_t rank;
  const int64_t* shape;
} ndb_field;

enum ndb_allocate_flags {
  NDB_ALLOCATE_SHARED = 1,  // Use memory that other processes can map.
};

// Options for `allocate` and `allocate_like`.
typedef struct ndb_allocate_options {
  size_t struct_size;
  int32_t order;   // An ndb_order. NDB_ANY_ORDER gives C order.
  int32_t packed;  // Whether elements of fewer than 8 bits share bytes.
  // In bytes: a power of two up to 2 MiB. A value below 64 is raised to 64.
  size_t alignment;
  ndb_device device;
  uintptr_t stream;  // GPU memory can be used on this stream at once.
  uint64_t flags;    // A combination of ndb_allocate_flags.
} ndb_allocate_options;

enum ndb_wrap_flags {
  // Your `release` function may block, for example to wait for a worker thread.
  // ndbridge then calls it on a thread of its own that never takes the GIL, so
  // that it cannot deadlock with Python.
  NDB_WRAP_RELEASE_MAY_BLOCK = 1,
  // The elements are defined once the work that is queued on `stream` is done.
  // Under stream order, dropping the tensor makes that stream wait for every
  // other stream that used the elements, and then calls `release` at once. It
  // is an error to give both this flag and a `wait` function.
  NDB_WRAP_READY_ON_STREAM = 2,
};

// Options for `wrap`.
typedef struct ndb_wrap_options {
  size_t struct_size;
  uint64_t flags;  // A combination of ndb_wrap_flags.
  // The tensor's scale, which `wrap` copies, or NULL.
  const ndb_quantization* quantization;
  // Set this if the elements are still being computed. The function receives
  // the `context` that you gave to `wrap`. It must block until the elements are
  // defined and return NULL, or return an error if they never will be. ndbridge
  // may call it any number of times, from any threads, and releases the GIL
  // around the call.
  ndb_error* (*wait)(void* context);
  // Optional, and only with `wait`: a recorded CUevent that completes when the
  // elements become defined.
  void* cuda_event;
  uintptr_t stream;  // The stream for NDB_WRAP_READY_ON_STREAM.
  // Optional, and only with `wait`. Without this function, ndbridge needs a
  // thread for each caller that asks to be notified. The function must arrange
  // for `ready(argument)` to be called exactly once, on any thread, when `wait`
  // would no longer block. That may be at once, and must be no later than your
  // `release` function.
  void (*when_ready)(void* context, void (*ready)(void* argument),
                     void* argument);
  // For a device whose pointers are handles, as OpenCL's are: how many bytes of
  // the view's `data` are an offset from the handle.
  uint64_t handle_offset;
  int64_t copy_reason;  // The ndb_copy_reason that the tensor reports.
} ndb_wrap_options;

enum ndb_export_flags {
  NDB_EXPORT_READ_ONLY = 1,  // The consumer may not write to the elements.
  // For `to_numpy`: export a quantized dtype as a structured dtype with one
  // field, so that importing the array gives the quantized dtype back.
  NDB_EXPORT_TAGGED = 2,
  // For `to_numpy`: if the tensor has a scale, or is in memory that the CPU
  // cannot read, return an `ndbridge.Tensor` instead of an ndarray. That keeps
  // the scale and the device, which an ndarray would lose.
  NDB_EXPORT_KEEP_ALL = 4,
  // For `to_capsule`: make the older "dltensor" capsule, which has no flags.
  NDB_EXPORT_LEGACY = 8,
  // For `to_numpy`: export strings with NumPy's StringDType, instead of as
  // `bytes` objects. A string that is not UTF-8 is then an error.
  NDB_EXPORT_TEXT = 16,
};

// Options for `to_numpy` and `to_capsule`.
typedef struct ndb_export_options {
  size_t struct_size;
  uint32_t flags;    // A combination of ndb_export_flags.
  int32_t copy;      // An ndb_copy.
  uintptr_t stream;  // For `to_capsule`: the consumer's stream.
} ndb_export_options;

enum ndb_copy_flags {
  // A value that is too large for an fp8 dtype becomes that dtype's largest
  // finite value, instead of infinity or NaN. See also ndb_rounding.
  NDB_COPY_SATURATE = 1,
  // Treats the source as if it had NDB_VIEW_SCALED, and so refuses the copy.
  NDB_COPY_SCALED = 2,
};

// How `copy_into` rounds floats to integers. Such a cast is refused unless you
// choose a rounding. A value that does not fit the integer dtype is an error.
// With NDB_COPY_SATURATE it becomes the nearest value that fits instead, and
// NaN becomes 0. You may also choose a rounding for a cast to
// NDB_FLOAT8_E8M0FNU, whose values are powers of two.
enum ndb_rounding {
  NDB_ROUND_NONE = 0,
  NDB_ROUND_NEAREST = 1,  // Ties go to the even value.
  NDB_ROUND_TRUNC = 2,    // Towards zero.
  NDB_ROUND_UP = 3,       // Only for NDB_FLOAT8_E8M0FNU.
};

// Options for `copy_into`.
typedef struct ndb_copy_options {
  size_t struct_size;
  uint32_t flags;  // A combination of ndb_copy_flags.
  int32_t round;   // An ndb_rounding.
  // A copy to or from a GPU runs after the work that is queued on this stream.
  uintptr_t stream;
} ndb_copy_options;

// Your program's own thread pool, which large copies can use in place of
// ndbridge's threads. Pass it to `set_executor`.
typedef struct ndb_executor {
  size_t struct_size;
  void* context;  // The first argument of both functions.
  // Must arrange for `task(argument)` to be called once, on any thread. Several
  // threads may call this function at once, and it must not throw. A busy pool
  // does no harm, because a copy never waits for a task that has not started.
  void (*schedule)(void* context, void (*task)(void* argument), void* argument);
  // Called once, when ndbridge will not call `schedule` again. It may be NULL.
  void (*release)(void* context);
} ndb_executor;

// Flags for `load_argument` and `end_argument`, which only binding layers such
// as ndb.h need.
enum ndb_argument_flags {
  // For `load_argument`: the argument may be copied to meet the requirement.
  NDB_ARGUMENT_CONVERT = 1,
  // For `load_argument`: the bound function might write to the tensor.
  // For `end_argument`: the function did write to it.
  NDB_ARGUMENT_WRITTEN = 2,
  // For `end_argument`: the function was called with the tensor.
  NDB_ARGUMENT_USED = 4,
};

// For `bit_cast`: whether result elements of fewer than 8 bits are packed as
// the source's are, share bytes (packed), or each have a byte (padded).
enum ndb_packing { NDB_SAME_PACKING = 0, NDB_PACKED = 1, NDB_PADDED = 2 };

enum ndb_index_kind {
  NDB_INDEX_RANGE = 0,     // `start:stop:step`.
  NDB_INDEX_AT = 1,        // The single position `start`. Removes the axis.
  NDB_INDEX_NEW_AXIS = 2,  // `None`, which inserts an axis of length 1.
  NDB_INDEX_ELLIPSIS = 3,  // `...`, which stands for all remaining axes.
};

// One item of an index for `slice`. It has the same meaning as in NumPy.
typedef struct ndb_index {
  int64_t kind;  // An ndb_index_kind.
  // In a range, set any of these three to NDB_OPEN to omit it. The step cannot
  // be 0.
  int64_t start;
  int64_t stop;
  int64_t step;
} ndb_index;

// For `begin_runs`: what you will do with a view. You may combine the two.
enum ndb_access { NDB_READ = 1, NDB_WRITE = 2 };

// For `kernel_new`: flags for one array in a kernel's signature.
enum ndb_parameter_flags {
  // This output may be exactly the same elements as an input. If it overlaps an
  // input in any other way, that input is copied first.
  NDB_PARAMETER_IN_PLACE = 1,
  // All arrays that have this flag and require the same set of `dtypes` are
  // given the same dtype.
  NDB_PARAMETER_COMMON_DTYPE = 2,
  // This array must be an input. `kernel_new` fails if it comes after "->".
  NDB_PARAMETER_INPUT = 4,
  // The required order applies only to the array's named dimensions. The axes
  // that "..." stands for may have any strides.
  NDB_PARAMETER_ITEMS = 8,
};

// One array in a call of a kernel. See `begin_call`.
typedef struct ndb_operand {
  // The caller sets this, and keeps the object alive until `end_call`. For an
  // output, pass NULL or None to have a new array allocated.
  PyObject* argument;
  // `begin_call` sets the remaining fields. The call owns `tensor` and
  // `end_call` releases it, so `retain` it if you need it for longer.
  ndb_tensor* tensor;
  int64_t batch_rank;  // The number of leading axes that "..." stands for.
  void* reserved;      // For the runtime. Do not change it.
} ndb_operand;

// One parameter of an operator: an array, or a scalar.
typedef struct ndb_operator_parameter {
  // For an array, what `kernel_new` takes as its `needs` and its `flags`.
  const ndb_require* require;
  uint32_t flags;
  // Zero for an array. For a scalar it is NDB_BOOL, NDB_FLOAT64, or an integer
  // dtype of 8 bits or more, which limits the values that it accepts.
  int32_t scalar;
} ndb_operator_parameter;

// The value of a scalar. A bool or an integer is in `integer`, and a float is
// in `real`.
typedef struct ndb_scalar {
  int64_t integer;
  double real;
} ndb_scalar;

// What an operator's function receives. It is all borrowed until the function
// returns. Each list is in the order of the signature.
typedef struct ndb_operator_call {
  size_t struct_size;
  // One view for each array. It meets the array's requirement. Its "..." has
  // been broadcast, and may be only a part of what the caller passed.
  const ndb_view* const* views;
  // For each view, the number of leading axes that "..." stands for.
  const int32_t* batch_ranks;
  const ndb_scalar* scalars;
  uintptr_t stream;  // For `run_cuda`: the stream on which to queue the work.
} ndb_operator_call;

// Describes an operator. docs/operators.md gives the rules for its functions.
typedef struct ndb_operator_spec {
  size_t struct_size;
  // The operator must become the attribute `name` of the module `module`, since
  // that is where a pickle looks for it.
  const char* module;
  const char* name;
  const char* doc;  // It may be NULL.
  // Such as "x[... d], w[d], eps=1e-6 -> out[... d]".
  const char* signature;
  // One item for each of the `count` names in the signature.
  const ndb_operator_parameter* parameters;
  size_t count;
  // Computes the outputs on the CPU, and returns NULL or an error from this
  // table. Several threads may call it at once, without the GIL.
  ndb_error* (*run)(void* context, const ndb_operator_call* call);
  // NULL, or a function that queues the same work on a GPU. The tensors' device
  // is the current one.
  ndb_error* (*run_cuda)(void* context, const ndb_operator_call* call);
  void* context;  // It must stay valid for ever.
  // NULL, or the function that computes the gradients. Its signature follows
  // from this one, so it needs only the fields from `parameters` to `context`.
  // Its arrays are the inputs, the outputs' gradients, and then as outputs the
  // inputs' gradients. Only arrays that can hold floats have gradients.
  const struct ndb_operator_spec* vjp;
} ndb_operator_spec;

// One of the named tensors, such as "scales", in which a block format is
// stored.
typedef struct ndb_block_part {
  const char* name;
  ndb_tensor* tensor;
} ndb_block_part;

// Describes an ndb_blocks. docs/blocks.md lists the formats and their parts.
typedef struct ndb_blocks_spec {
  size_t struct_size;
  const char* format;  // The format's name, such as "nf4".
  // The shape of the decoded values. It has `rank` lengths.
  const int64_t* shape;
  // The shape of one block, for the formats that do not fix it. It has
  // `block_rank` lengths.
  const int64_t* block_shape;
  const ndb_block_part* parts;  // An array of `part_count` parts.
  int32_t rank;
  int32_t block_rank;
  int32_t part_count;
  // Only for `quantize_blocks`: the dtype in which the format "linear" stores
  // its values. The default is int8.
  int32_t dtype;
} ndb_blocks_spec;

// Whether a sparse matrix's entries are stored by row, or by column.
enum ndb_sparse_format { NDB_ANY_FORMAT = 0, NDB_CSR = 1, NDB_CSC = 2 };

// A sparse matrix, as three tensors of rank 1. In NDB_CSR, row `i` has the
// entries from `indptr[i]` up to `indptr[i + 1]`, and `indices` has the column
// of each. In NDB_CSC, rows and columns change places.
typedef struct ndb_sparse {
  size_t struct_size;
  int64_t rows;
  int64_t columns;
  ndb_tensor* indptr;
  ndb_tensor* indices;
  ndb_tensor* values;
  int32_t format;  // NDB_CSR or NDB_CSC.
  // In a result, the ndb_copy_reason for which any part was copied. For entries
  // that had to be sorted or summed, that is NDB_REASON_ORDER.
  int32_t copy_reason;
} ndb_sparse;

// What your code needs of a sparse matrix. The default accepts any.
typedef struct ndb_sparse_require {
  size_t struct_size;
  int32_t format;  // An ndb_sparse_format.
  int32_t dtype;   // Other values are cast, as for ndb_require.
  // From NDB_INT8 to NDB_INT64. It must be able to hold the number of rows, of
  // columns and of entries.
  int32_t index_dtype;
  // Set this if you will write to the values. They are then copied only for
  // NDB_COPY_ALWAYS. The indices may still be converted.
  int32_t writable;
  int32_t copy;        // An ndb_copy.
  int32_t same_dtype;  // Set this to refuse values that would need a cast.
} ndb_sparse_require;

// Limits on one call into Python. They cannot interrupt every kind of Python
// code: see docs/embedding.md.
typedef struct ndb_call_options {
  size_t struct_size;
  // The time that the call may take, in nanoseconds. Zero sets no limit, and a
  // negative value means that the time has already run out.
  int64_t timeout_ns;
  // NULL, or a flag that cancels the call when it becomes nonzero. A signal
  // handler may set the flag. Another thread should use an atomic store.
  const volatile int32_t* cancelled;
  // For host.h, where a call with limits runs on another thread, so that the
  // caller can leave it. Set this for code that is tied to the calling thread.
  int64_t same_thread;
} ndb_call_options;

// The table of functions, which ndb_import() returns. It is constant, and is
// never freed.
typedef struct ndb_api {
  size_t struct_size;
  uint32_t version;             // The runtime's NDB_API_VERSION.
  int32_t dtype_count;          // The runtime's ndb_dtypes are 1 to this.
  const char* runtime_version;  // The runtime's NDB_VERSION.

  // ---- Errors. These may be called on any thread.

  // Makes an error with a copy of `message`. `kind` may be any ndb_error_kind
  // of a failure except NDB_COPY_REQUIRED_ERROR and NDB_INTERRUPT. This entry
  // never returns NULL: a bad argument gives an NDB_VALUE_ERROR.
  ndb_error* (*error_new)(int32_t kind, const char* message);
  // Returns a copy of `error`, which the caller owns, or NULL for NULL.
  ndb_error* (*error_copy)(const ndb_error* error);
  // Takes over `error` and frees it. NULL is ignored.
  void (*error_free)(ndb_error* error);
  // Returns the error's ndb_error_kind, or NDB_NO_ERROR for NULL.
  int32_t (*error_kind)(const ndb_error* error);
  // Returns the message in UTF-8. It is valid as long as the error.
  const char* (*error_message)(const ndb_error* error);
  // For an NDB_COPY_REQUIRED_ERROR, returns the ndb_copy_reason for which the
  // copy was needed. For any other error, returns NDB_REASON_NONE.
  int32_t (*error_copy_reason)(const ndb_error* error);
  // Returns whether the error came from a Python exception of the class named
  // `type`, or of a subclass. Examples of names are "KeyError" and
  // "json.decoder.JSONDecodeError". An error that ndbridge found by itself has
  // only a kind.
  int32_t (*is_python_error)(const ndb_error* error, const char* type);
  // Returns the name that Python shows for an ndb_copy_reason, such as
  // "alignment", or NULL for an unknown reason. The string is never freed.
  const char* (*copy_reason_name)(int32_t reason);

  // ---- Dtypes and devices. These may be called on any thread.

  // Fills in `info` for `dtype`. An unknown dtype is an NDB_TYPE_ERROR.
  ndb_error* (*dtype_info)(int32_t dtype, ndb_dtype_info* info);
  // Looks up a name such as "bfloat16", "datetime64[ns]" or "char[8]". An
  // unknown name is an NDB_TYPE_ERROR.
  ndb_error* (*dtype_from_name)(const char* name, int32_t* dtype);
  // Parses a device name such as "cpu" or "cuda:0".
  ndb_error* (*device_from_name)(const char* name, ndb_device* device);
  // Writes the device's name and a NUL into the `size` bytes at `name`, or
  // fails if they do not fit. A `size` of 32 is always enough.
  ndb_error* (*device_name)(ndb_device device, char* name, size_t size);

  // ---- Tensors. These may be called on any thread. `options` may be NULL.

  // `retain` adds a reference to `tensor` and returns the tensor. `release`
  // drops a reference. Both ignore NULL and never take the GIL, so you may call
  // them under any lock, and after Python has exited.
  ndb_tensor* (*retain)(ndb_tensor* tensor);
  void (*release)(ndb_tensor* tensor);
  // Fills in `view` with the tensor's address and layout. The pointers in the
  // view are valid as long as the tensor.
  ndb_error* (*view)(const ndb_tensor* tensor, ndb_view* view);
  // Returns the ndb_copy_reason for which the call that returned this tensor
  // made a copy, or NDB_REASON_NONE if it made none.
  int32_t (*copy_reason)(const ndb_tensor* tensor);
  // Fills in `quantization` with the tensor's scale, whose pointers are valid
  // as long as the tensor. If the tensor has no scale, `count` is 0.
  ndb_error* (*quantization)(const ndb_tensor* tensor,
                             ndb_quantization* quantization);
  // Blocks until the elements are defined, or returns the error that prevents
  // that. Release the GIL first. A tensor from `from_python` is already
  // defined, unless it is on a GPU or you set NDB_REQUIRE_NON_BLOCKING.
  ndb_error* (*wait)(const ndb_tensor* tensor);
  // Returns whether anything besides this one reference refers to the tensor's
  // memory, such as an array that a callback kept. Ask before you reuse the
  // memory. If there seems to be another user, this entry takes the GIL and
  // collects recent garbage. Older garbage counts until Python collects it.
  int32_t (*in_use)(const ndb_tensor* tensor);
  // Arranges for `ready(argument)` to be called once, when `wait` would no
  // longer block. The call happens either before this entry returns or later on
  // another thread, and `ready` must not block. Keep your reference to the
  // tensor until then. If this entry fails, `ready` is never called.
  ndb_error* (*when_ready)(const ndb_tensor* tensor,
                           void (*ready)(void* argument), void* argument);
  // Returns whether the elements are in shared memory. Such a tensor is passed
  // to another process by handle, without a copy.
  int32_t (*shared)(const ndb_tensor* tensor);
  // Allocates a writable tensor. Its elements are uninitialized.
  ndb_error* (*allocate)(int32_t dtype, int32_t rank, const int64_t* shape,
                         const ndb_allocate_options* options,
                         ndb_tensor** result);
  // Makes a tensor over the caller's own memory, which `view` describes. The
  // dtype cannot be NDB_STRING: use `from_strings` for that. Unless `release`
  // is NULL, ndbridge calls `release(context)` exactly once, when it no longer
  // needs the memory. The thread that drops the last reference makes that call,
  // or this entry does if it fails. With NDB_WRAP_RELEASE_MAY_BLOCK, a thread
  // of ndbridge's makes it in both cases. If a Python object owns the memory,
  // pass a new reference to it as `context`, and `delayed_decref` as `release`.
  ndb_error* (*wrap)(const ndb_view* view, void (*release)(void* context),
                     void* context, const ndb_wrap_options* options,
                     ndb_tensor** result);
  // Makes a read-only string tensor from a copy of `count` strings, which are
  // in C order and must fill `shape` exactly.
  ndb_error* (*from_strings)(const ndb_string* strings, size_t count,
                             int32_t rank, const int64_t* shape,
                             ndb_tensor** result);
  // Stores the elements of a string tensor in `strings`, in C order. `count`
  // must be the number of elements. The bytes are valid as long as the tensor.
  // This is the only way to read strings, since their layout is private.
  ndb_error* (*read_strings)(const ndb_tensor* tensor, ndb_string* strings,
                             size_t count);

  // ---- Copies. These may be called on any thread.
  // They do not release the GIL, so release it yourself around a large copy.
  // `require` and `options` may be NULL.

  // Makes a tensor that has the values of `tensor` and meets `require`. The
  // result shares the memory if it can, and is otherwise a writable copy.
  ndb_error* (*conform)(const ndb_tensor* tensor, const ndb_require* require,
                        ndb_tensor** result);
  // Copies `source` into `destination`, casting and reordering as needed. The
  // two must have the same shape, and may overlap. A view does not know whether
  // its elements are defined, so `wait` for the source's tensor first. The copy
  // is complete on return, with one exception. If both views are on a GPU and
  // the stream follows stream order, the copy is only queued on the stream, as
  // a CUDA kernel would be.
  ndb_error* (*copy_into)(const ndb_view* destination, const ndb_view* source,
                          const ndb_copy_options* options);
  // Quantizes a tensor of floats on the CPU into a new tensor of `dtype`. Each
  // element is `clamp(round(x / scale) + zero_point)`, and the result carries a
  // copy of `quantization`.
  ndb_error* (*quantize)(const ndb_tensor* tensor, int32_t dtype,
                         const ndb_quantization* quantization,
                         ndb_tensor** result);
  // Makes a new tensor of `(stored - zero_point) * scale`, using the scale that
  // `tensor` carries. It fails if there is none. `dtype` must be a float dtype.
  ndb_error* (*dequantize)(const ndb_tensor* tensor, int32_t dtype,
                           ndb_tensor** result);
  // Computes the scale and the zero point that correspond to TensorFlow's
  // `min_range` and `max_range`. `mode` is an ndb_range_mode.
  ndb_error* (*quantization_from_range)(float min_range, float max_range,
                                        int32_t dtype, int32_t mode,
                                        float* scale, int32_t* zero_point);
  // Sets the most threads that one copy may use, from 1 to 256. The setting
  // applies to every module that uses this table.
  ndb_error* (*set_num_threads)(int32_t count);
  // Makes large copies use the threads of `executor` instead of ndbridge's own.
  // The struct is copied. Passing NULL restores ndbridge's threads, and a
  // forked child always goes back to them. If this entry fails, it does not
  // call the executor's `release`.
  ndb_error* (*set_executor)(const ndb_executor* executor);

  // ---- DLPack. These may be called on any thread.

  // These two make a tensor from a DLPack struct. They take over `managed` even
  // on failure, so do not call its deleter. A legacy struct has no flag that
  // says whether writing is allowed, so its tensor is read-only.
  ndb_error* (*from_dlpack)(struct DLManagedTensorVersioned* managed,
                            ndb_tensor** result);
  ndb_error* (*from_legacy_dlpack)(struct DLManagedTensor* managed,
                                   ndb_tensor** result);
  // These two export a tensor as a DLPack struct. They wait until the elements
  // are defined, and never copy. The caller must call the result's deleter
  // exactly once, and may do so on any thread.
  ndb_error* (*to_dlpack)(const ndb_tensor* tensor,
                          struct DLManagedTensorVersioned** result);
  ndb_error* (*to_legacy_dlpack)(const ndb_tensor* tensor,
                                 struct DLManagedTensor** result);

  // ---- Python. These need the GIL. `require` and `options` may be NULL.

  // Prepares the runtime: imports NumPy, and joins the process's queue of
  // Python references that were dropped without the GIL. ndb_import() does this
  // for you. It fails in a sub-interpreter, and once Python has been finalized,
  // even if Python was started again.
  ndb_error* (*initialize)(void);
  // Takes over `error`, sets it as the current Python exception, and returns
  // NULL. If the error came from a Python exception, the original exception
  // object is raised again.
  PyObject* (*error_raise)(ndb_error* error);
  // Clears the current Python exception, and returns it as an error.
  ndb_error* (*error_from_python)(void);
  // Imports an ndarray, a framework's tensor, a buffer or a list as a tensor
  // that meets `require`. If it can, the tensor shares the object's memory and
  // keeps that memory alive. Otherwise the tensor is a copy. Unless `view` is
  // NULL, it is filled in with the tensor's view, which saves a call.
  ndb_error* (*from_python)(PyObject* object, const ndb_require* require,
                            ndb_tensor** result, ndb_view* view);
  // A cheaper `from_python`, for when you need the elements only during one
  // call and the caller keeps `object` alive for that long. `dims` is scratch
  // space of NDB_BORROW_DIMS elements, which `view` may point into. Pass
  // `*holder` to `release` when you have finished with the view. For a plain
  // ndarray of up to 8 axes that meets `require`, nothing is allocated and
  // `*holder` is NULL, which `release` ignores.
  ndb_error* (*borrow)(PyObject* object, const ndb_require* require,
                       ndb_tensor** holder, ndb_view* view, int64_t* dims);
  // Waits until the elements are defined, and returns an ndarray that shares
  // the tensor's memory and keeps it alive. Strings, packed data and GPU memory
  // are copied, because NumPy cannot use them as they are.
  PyObject* (*to_numpy)(const ndb_tensor* tensor,
                        const ndb_export_options* options);
  // Returns an `ndbridge.Tensor`, which unlike an ndarray keeps the tensor's
  // scale. This entry never copies or waits.
  PyObject* (*to_python)(const ndb_tensor* tensor);
  // Exports `tensor` to the framework that `like` belongs to. If `like` is a
  // torch tensor, for example, so is the result. If `like` belongs to no known
  // framework, the result is an ndarray.
  PyObject* (*to_python_like)(PyObject* like, const ndb_tensor* tensor);
  // Allocates a tensor that you will return with `to_python_like`. The tensor
  // is on the device and the current stream of `like`, so `options` must not
  // name a device or a stream. The memory comes from the allocator of `like`'s
  // framework, if that framework offers one.
  ndb_error* (*allocate_like)(PyObject* like, int32_t dtype, int32_t rank,
                              const int64_t* shape,
                              const ndb_allocate_options* options,
                              ndb_tensor** result);
  // Returns a DLPack capsule, which holds a reference to the tensor.
  PyObject* (*to_capsule)(const ndb_tensor* tensor,
                          const ndb_export_options* options);
  // Returns an ndarray over the caller's own memory, as `wrap` followed by
  // `to_numpy` would, but faster. `release(context)` is called exactly once,
  // even on failure. It usually runs with the GIL held, so it must not wait for
  // another thread.
  PyObject* (*array_from_memory)(const ndb_view* view,
                                 void (*release)(void* context), void* context);
  // Waits until everything that any module has dropped has also been released,
  // and returns the number of releases that it ran or waited for. Releases also
  // happen by themselves, so call this only to be sure that they are over.
  size_t (*drain)(void);

  // ---- This one may be called on any thread, under any lock.

  // A Py_DECREF that does not need the GIL. It takes over a reference to
  // `object`, which may be NULL, and ndbridge drops it later under the GIL.
  void (*delayed_decref)(PyObject* object);

  // ---- For binding layers, such as ndb.h. These need the GIL.

  // These two do the work of `array_from_memory`, but store the memory's owner
  // inside the ndarray's base object, which saves an allocation. `begin_array`
  // returns room for `owner_size` bytes, aligned to 8 bytes, or NULL with an
  // exception set. Construct the owner there. You must then call
  // `finish_array`, which takes over the room even on failure, and returns the
  // ndarray. `release(room)` is called to destroy the owner. `flags` is 0 or
  // NDB_EXPORT_KEEP_ALL.
  void* (*begin_array)(size_t owner_size);
  PyObject* (*finish_array)(void* room, void (*release)(void* room),
                            const ndb_view* view, uint32_t flags);
  // `from_python` for an argument of an overloaded function. The binding layer
  // may still choose another overload, so this entry does not use up an object
  // that can be imported only once, such as a DLPack capsule. `flags` is a
  // combination of ndb_argument_flags. The caller of the function never sees a
  // copy, so a copy is read-only unless `require` has NDB_COPY_ALWAYS.
  ndb_error* (*load_argument)(PyObject* object, const ndb_require* require,
                              uint32_t flags, ndb_tensor** result,
                              ndb_view* view, ndb_argument** argument);
  // Takes over the `argument` that `load_argument` stored. Call it once the
  // function has returned, or another overload has been chosen. If `argument`
  // is NULL, there is nothing to do and you may skip the call.
  void (*end_argument)(ndb_argument* argument, uint32_t flags);

  // ---- Views. These may be called on any thread.
  // Each makes a tensor that shows the memory of a parent tensor in a new
  // layout. None copies or reads an element, so they work on any device. The
  // result keeps the parent's memory alive, and inherits its read-only flag,
  // readiness, device, packing and scale. If the new layout is impossible
  // without a copy, the entry fails with NDB_COPY_REQUIRED_ERROR.

  // Makes `tensor[indices]`, from `count` items. A slice of packed data must be
  // contiguous, and must start on a byte boundary. If the slice shares its last
  // byte with elements outside it, the slice is read-only.
  ndb_error* (*slice)(const ndb_tensor* tensor, const ndb_index* indices,
                      size_t count, ndb_tensor** result);
  // Gives the elements a new shape. One length may be -1, and is then computed
  // from the others. An axis that has a scale for each index cannot be split or
  // merged with another.
  ndb_error* (*reshape)(const ndb_tensor* tensor, int32_t rank,
                        const int64_t* shape, ndb_tensor** result);
  // Permutes the axes: axis `i` of the result is axis `axes[i]` of `tensor`. If
  // `axes` is NULL, the axes are reversed and `rank` is ignored.
  ndb_error* (*transpose)(const ndb_tensor* tensor, int32_t rank,
                          const int64_t* axes, ndb_tensor** result);
  // Broadcasts the tensor to `shape` by NumPy's rules. The result is read-only.
  ndb_error* (*broadcast_to)(const ndb_tensor* tensor, int32_t rank,
                             const int64_t* shape, ndb_tensor** result);
  // Reinterprets the tensor's bits as `dtype`. If the two dtypes differ in
  // size, the last axis must be contiguous, and its length changes to fit.
  // `packing` is an ndb_packing.
  ndb_error* (*bit_cast)(const ndb_tensor* tensor, int32_t dtype,
                         int32_t packing, ndb_tensor** result);
  // Makes a tensor in C order from a part of a byte buffer, such as a mapped
  // file. `bytes` must be a contiguous row of int8 or uint8. The result starts
  // `offset` bytes into that row, and must end inside it. Like the result of
  // `bit_cast`, it may be misaligned, in which case `conform` makes an aligned
  // copy.
  ndb_error* (*piece)(const ndb_tensor* bytes, int64_t offset, int32_t dtype,
                      int32_t rank, const int64_t* shape, int32_t packed,
                      ndb_tensor** result);
  // Makes a tensor of the same stored integers that carries a copy of
  // `quantization` as its scale. If `quantization` is NULL, or its `count` and
  // `has_axis` are 0, the result has no scale.
  ndb_error* (*with_quantization)(const ndb_tensor* tensor,
                                  const ndb_quantization* quantization,
                                  ndb_tensor** result);

  // ---- Runs. These may be called on any thread.
  // They let a simple loop process views of any strides. A "run" is a batch of
  // elements that is contiguous and aligned in every view.

  // Starts iterating over `count` views of CPU memory, which are broadcast
  // together. `access[i]` is NDB_READ, NDB_WRITE or both, for `views[i]`. The
  // elements must stay valid until you pass `*runs` to `end_runs`. A view that
  // you write cannot be broadcast. It may overlap another view only if the
  // other has exactly the same elements, and is only read.
  ndb_error* (*begin_runs)(const ndb_view* const* views, const uint32_t* access,
                           size_t count, ndb_runs** runs);
  // Points `data[i]` at the next run of view `i`, and returns the number of
  // elements in the run, or 0 at the end. Runs come in no particular order. A
  // run may be in a temporary buffer that is copied back later, so write every
  // element of a view whose access is NDB_WRITE alone.
  int64_t (*next_run)(ndb_runs* runs, void** data);
  // Copies the last run back if it was in a buffer, and frees `runs`. NULL is
  // ignored.
  void (*end_runs)(ndb_runs* runs);

  // ---- Kernels. These may be called on any thread.
  // A kernel is a function on arrays whose arguments ndbridge checks and
  // converts: see docs/kernels.md. `begin_call` and `end_call` take the GIL if
  // the thread does not hold it, and may run any Python code.

  // Parses a signature such as "x[... d], gain[d] -> out[... d]", which must
  // name `count` arrays. `needs[i]` is the requirement on array `i`, and
  // `flags[i]` is its ndb_parameter_flags. `needs`, any item of it, and `flags`
  // may be NULL. To change an input in place, require it to be writable.
  // Threads may share the kernel until you pass it to `kernel_free`.
  ndb_error* (*kernel_new)(const char* signature,
                           const ndb_require* const* needs,
                           const uint32_t* flags, size_t count,
                           ndb_kernel** kernel);
  // Takes over `kernel` and frees it. NULL is ignored.
  void (*kernel_free)(ndb_kernel* kernel);
  // Starts a call. `operands` has one item for each array in the signature.
  // This entry checks and converts the arguments, and allocates the outputs
  // that the caller did not pass. On success every operand has a `tensor` in
  // CPU memory: compute on those, and then call `end_call`.
  ndb_error* (*begin_call)(const ndb_kernel* kernel, ndb_operand* operands);
  // Ends a call, and releases the operands' tensors even on failure. Unless
  // `result` is NULL, it receives a new reference to the outputs: None, one
  // object, or a tuple. `extra` is NULL, or a tensor to return as one more
  // output, for a result whose shape the signature cannot state. An output that
  // was computed in a wider dtype is cast into the caller's array here, which
  // fails if an integer does not fit.
  ndb_error* (*end_call)(const ndb_kernel* kernel, ndb_operand* operands,
                         const ndb_tensor* extra, PyObject** result);

  // ---- Block formats. These may be called on any thread.
  // A block format stores weights in small blocks that each have a scale: see
  // docs/blocks.md. Each `result` is a new reference, which the caller must
  // pass to `blocks_release`.

  // Lists the formats: returns the name of format number `index`, counting from
  // 0, or NULL past the last. The string is never freed.
  const char* (*block_format)(size_t index);
  // Makes an ndb_blocks from parts that are already encoded. It shares their
  // memory, and copies only a part that is misaligned or not in C order. If a
  // part is missing, or has the wrong dtype or shape, the error names it.
  ndb_error* (*blocks_new)(const ndb_blocks_spec* spec, ndb_blocks** result);
  // These two add and drop a reference, as `retain` and `release` do.
  ndb_blocks* (*blocks_retain)(ndb_blocks* blocks);
  void (*blocks_release)(ndb_blocks* blocks);
  // Fills in `spec` with the format, the shape and the parts. Everything that
  // it points to, including the parts' tensors, is borrowed from `blocks`.
  ndb_error* (*blocks_spec)(const ndb_blocks* blocks, ndb_blocks_spec* spec);
  // Makes the slice `[start:stop]` of the first axis, without a copy. It fails
  // if the slice would cut through a block.
  ndb_error* (*blocks_rows)(const ndb_blocks* blocks, int64_t start,
                            int64_t stop, ndb_blocks** result);
  // Encodes a tensor of floats on the CPU in the format that `spec` names. The
  // shape comes from `tensor`, so `spec` needs none. List in `spec` only the
  // parts that you supply, such as fixed scales. The others are computed.
  ndb_error* (*quantize_blocks)(const ndb_tensor* tensor,
                                const ndb_blocks_spec* spec,
                                ndb_blocks** result);
  // Decodes `blocks` into `destination`, which holds floats of 16 bits or more.
  // It must have the shape of `blocks`, and may have any strides. The arguments
  // are checked before anything is written. Only a lack of memory, or a `g_idx`
  // that changes meanwhile, can leave it partly written.
  ndb_error* (*dequantize_blocks_into)(const ndb_view* destination,
                                       const ndb_blocks* blocks);

  // ---- These two need the GIL, and the ndbridge package.

  // Imports any object that `ndbridge.as_blocks` accepts.
  ndb_error* (*blocks_from_python)(PyObject* object, ndb_blocks** result);
  // Returns an `ndbridge.BlockTensor` that shares the parts of `blocks`.
  PyObject* (*blocks_to_python)(const ndb_blocks* blocks);

  // ---- Callbacks. These two need the GIL.

  // Makes a callback that holds a reference to `object`, and fails if `object`
  // is not callable. Pass `*result` to `callback_release` when you are done.
  ndb_error* (*callback_from_python)(PyObject* object, ndb_callback** result);
  // Returns a new reference to the callback's Python callable.
  PyObject* (*callback_to_python)(const ndb_callback* callback);

  // ---- These may be called on any thread, even after Python has exited.
  // docs/callbacks.md explains how to call Python from your own threads.

  // These two add and drop a reference, as `retain` and `release` do. There is
  // one difference: if the thread that drops the last reference holds the GIL,
  // the callable is released at once, which may run Python code.
  ndb_callback* (*callback_retain)(ndb_callback* callback);
  void (*callback_release)(ndb_callback* callback);
  // Takes the GIL, and calls the callable with arrays that share the memory of
  // `arguments`. It imports the `result_count` values that the callable
  // returns, and stores a new reference to each in `results`. `declared[i]` is
  // the requirement on result `i`. `declared`, any item of it, and `options`
  // may be NULL. If the callable returns an array whose dtype is not the
  // declared one, the call fails instead of casting it. If the callable raises
  // an exception, the error holds it, and `error_raise` raises the same object
  // again. Once Python is exiting, every call fails.
  ndb_error* (*callback_call)(const ndb_callback* callback,
                              ndb_tensor* const* arguments,
                              size_t argument_count,
                              const ndb_require* const* declared,
                              size_t result_count,
                              const ndb_call_options* options,
                              ndb_tensor** results);

  // ---- A GPU's streams and memory. These may be called on any thread.

  // Returns the stream on which to use the tensor, which is the stream that it
  // was last required or allocated for. If no stream has to wait for the
  // tensor, the result is 1, the legacy default stream.
  uintptr_t (*stream)(const ndb_tensor* tensor);
  // Tells ndbridge that work on `stream` also uses this GPU tensor, so that the
  // memory is not reused before that work is done. This does not make `stream`
  // wait until the elements are defined. Use `conform` for that.
  ndb_error* (*record_use)(const ndb_tensor* tensor, uintptr_t stream);
  // Tells ndbridge that the work queued on `stream` so far writes to this GPU
  // tensor. Whatever reads the tensor or its views from now on waits for that
  // work. This entry also does what `record_use` does.
  ndb_error* (*mark_written)(const ndb_tensor* tensor, uintptr_t stream);
  // Pins the memory of a CPU tensor in place, so that a GPU can access it
  // directly, and makes a tensor of the same elements. The memory stays pinned
  // until the result has been released.
  ndb_error* (*pin)(const ndb_tensor* tensor, ndb_tensor** result);
  // Blocks until every GPU tensor that has been dropped has also been released,
  // and its owner too, except those that a CUDA graph or its capture still
  // needs. Release the GIL first.
  void (*drain_cuda_releases)(void);

  // ---- Added in version 2.

  // Returns the `handle_offset` of ndb_wrap_options, which is DLPack's
  // `byte_offset`, or 0 for memory that the CPU can read. Any thread.
  uint64_t (*handle_offset)(const ndb_tensor* tensor);

  // ---- Internal to ndb.h, for a user's own tensor classes. These may be
  // called on any thread.

  // Returns whether `address` lies in the memory that the tensor spans.
  int32_t (*contains)(const ndb_tensor* tensor, const void* address);
  // Returns whether the tensor is writable, and no two elements overlap.
  int32_t (*may_write)(const ndb_tensor* tensor);
  // Makes a tensor to use in place of one whose owner has no memory of its own.
  // If the elements lie in `lender`, which `tensor` keeps alive, that is a view
  // of `lender`. If `lender` is NULL it is a read-only copy, and the entry
  // fails for elements that the CPU cannot read at once.
  ndb_error* (*replace_borrowed)(const ndb_tensor* tensor,
                                 const ndb_tensor* lender, ndb_tensor** result);
  // Checks an object that was made of another reference to `tensor`. It fails
  // if the tensor has a scale, unless `keeps_scale`. It also fails if the
  // caller has the last reference, and the `size` bytes at `pointers` hold a
  // pointer to the elements.
  ndb_error* (*check_adopted)(const ndb_tensor* tensor, const void* pointers,
                              size_t size, int32_t keeps_scale);
  // For a destructor that finds that an output was given new memory. `thread`
  // is the PyThread_get_thread_ident() of the thread that imported the output.
  // On that thread this entry takes the GIL, and Python raises a RuntimeError
  // when it next runs Python code. On any other, `sys.unraisablehook` gets it.
  void (*report_lost_write)(uint64_t thread);

  // ---- Internal to ndb.h. This one needs the GIL.

  // Makes a tensor of the same elements that also keeps `parent` alive, unless
  // ndbridge allocated or imported the memory, and so holds it already.
  ndb_error* (*keep_alive)(const ndb_tensor* tensor, PyObject* parent,
                           ndb_tensor** result);

  // ---- Garbage collection. This one needs the GIL.

  // For `tp_traverse`. If this is the callback's only reference, returns
  // `visit(callable, argument)`. Otherwise returns 0.
  int (*callback_traverse)(const ndb_callback* callback,
                           int (*visit)(PyObject* callable, void* argument),
                           void* argument);

  // ---- Operators. These may be called on any thread.
  // An operator is a kernel that also runs inside compiled models: see
  // docs/operators.md. Such a model may refer to it at any time, so an operator
  // is never freed.

  // Makes an operator from a copy of `spec`.
  ndb_error* (*operator_new)(const ndb_operator_spec* spec,
                             const ndb_operator** result);
  // Runs an operator on memory that it only borrows, and uses no Python.
  // `views` has one view for each array, outputs included, which must overlap
  // no other. `scalars` has a value for each scalar, or is NULL for their
  // defaults. On the CPU, inputs are converted if necessary, and a large call
  // uses several threads. On a GPU the work is queued on `stream`.
  ndb_error* (*operator_run)(const ndb_operator* op,
                             const ndb_view* const* views, size_t count,
                             const ndb_scalar* scalars, uintptr_t stream);

  // ---- These two need the GIL, and the table of ndb_import_package().

  // Returns a new `ndbridge.Operator` that calls `op`.
  PyObject* (*operator_to_python)(const ndb_operator* op);
  // Finds the operator that an `ndbridge.Operator` calls.
  ndb_error* (*operator_from_python)(PyObject* object,
                                     const ndb_operator** result);

  // ---- Internal to ndb.h. This one needs the GIL.

  // Returns 1 if a function may return its argument `object` in place of what
  // `to_numpy` makes of `tensor` with NDB_EXPORT_KEEP_ALL, because the tensor
  // is an unchanged import of that ndarray or `ndbridge.Tensor`. Otherwise
  // returns 0, or -1 with a Python exception set.
  int32_t (*is_unchanged)(const ndb_tensor* tensor, PyObject* object);

  // ---- Sparse matrices. This one may be called on any thread.
  // A `result` has three new references, which the caller must each pass to
  // `release`. It is canonical: its tensors are contiguous on the CPU and have
  // no spare elements, both index tensors have the same signed dtype, every
  // index is in range, and the indices of each row of NDB_CSR strictly
  // increase. `require` may be NULL. docs/sparse.md has more.

  // Checks `matrix`, and makes one that meets `require`. It shares each part
  // that it can, and never changes `matrix`. Duplicate entries are summed, and
  // elements after the last entry are ignored. A malformed matrix is an
  // NDB_VALUE_ERROR, and too small an index type an NDB_OVERFLOW_ERROR.
  ndb_error* (*conform_sparse)(const ndb_sparse* matrix,
                               const ndb_sparse_require* require,
                               ndb_sparse* result);

  // ---- These two need the GIL.

  // The same for a sparse matrix in any format of SciPy's or torch's. Unless
  // `require` has NDB_COPY_ALWAYS, the indices are read-only, and so are values
  // that it does not require to be writable. Python can still write to shared
  // indices, so ask for a copy of a matrix that you keep.
  ndb_error* (*sparse_from_python)(PyObject* object,
                                   const ndb_sparse_require* require,
                                   ndb_sparse* result);
  // Takes over the three references in `matrix`, even if its check fails, and
  // returns a `csr_array` or a `csc_array` of SciPy's. `like` is NULL, or what
  // `to_python_like` takes. If it stands for torch, the result is torch's. If
  // it is a `scipy.sparse.spmatrix`, or such a class, the result is one too.
  // Both libraries change the parts in place, so the result is a copy unless
  // all three are writable, and those were their last references.
  PyObject* (*sparse_to_python)(const ndb_sparse* matrix, PyObject* like);

  // ---- Records, which docs/records.md explains. Any thread.

  // Stores the dtype of records of `size` bytes that have these `count` fields.
  // Equal descriptions give the same dtype.
  ndb_error* (*record_dtype)(const ndb_field* fields, size_t count, size_t size,
                             int32_t* dtype);
  // Returns whether `dtype` is a record that has a field number `index`, and if
  // so fills in `field`, whose pointers are never freed.
  int32_t (*record_field)(int32_t dtype, size_t index, ndb_field* field);
  // Makes a view of one field, as the other views are made. The axes of a
  // sub-array come after the tensor's. The result may be misaligned.
  ndb_error* (*select_field)(const ndb_tensor* tensor, const char* name,
                             ndb_tensor** result);

  // ---- Checkpoints. This may be called on any thread.

  // Makes an ndb_blocks of one layer's weight, in the shape (out_features,
  // in_features). `tensors` are the layer's, named as in the file but without
  // the layer's own name. `settings` is JSON: config.json, its
  // `quantization_config`, or the attributes of a MatMulNBits node. The result
  // shares the weight's codes, and goes to `blocks_release`. A setting or a
  // tensor that is unknown, and so might change the values, is an error that
  // names it.
  ndb_error* (*layer_blocks)(const ndb_block_part* tensors, size_t count,
                             const char* settings, ndb_blocks** result);
} ndb_api;

// Returns the table of the runtime that is linked into this binary. The
// function exists only if you link the CMake target ndbridge::runtime, which
// defines NDB_LINKED. It may be called on any thread.
const ndb_api* ndb_linked_api(void);

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // NDBRIDGE_C_API_H_

// The two functions below are defined only if this header is included after
// <Python.h>. They need the GIL, and on failure they return NULL with a Python
// exception set.
#if defined(Py_PYTHON_H) && !defined(NDBRIDGE_C_API_IMPORT_H_)
#define NDBRIDGE_C_API_IMPORT_H_

// NOLINTBEGIN(google-readability-casting, modernize-use-nullptr)

// Returns the table of the installed ndbridge package, even if this binary
// links a runtime of its own. Raises ImportError if the package is missing or
// too old.
static inline const ndb_api* ndb_import_package(void) {
  const ndb_api* api = NULL;
  PyObject* installed = NULL;
  PyObject* core = PyImport_ImportModule("ndbridge._core");
  if (core == NULL) return NULL;
  if (PyObject_HasAttrString(core, "_C_API")) {
    api = (const ndb_api*)PyCapsule_Import(NDB_CAPSULE_NAME, 0);
  }
  if (api != NULL && api->version >= NDB_MIN_API_VERSION) {
    Py_DECREF(core);
    return api;
  }
  if (PyErr_Occurred() == NULL) {
    installed = PyObject_GetAttrString(core, "__version__");
  }
  if (installed != NULL) {
    PyErr_Format(
        PyExc_ImportError,
        "this module was built on ndbridge %s and needs version %d of its C "
        "API, but the installed ndbridge %S has version %d; upgrade ndbridge",
        NDB_VERSION, NDB_MIN_API_VERSION, installed,
        api != NULL ? (int)api->version : 0);
    Py_DECREF(installed);
  }
  Py_DECREF(core);
  return NULL;
}

// Returns the table that your module should use: that of the linked runtime if
// there is one, and otherwise that of the installed package. Call it once, when
// the module is initialized.
static inline const ndb_api* ndb_import(void) {
#ifdef NDB_LINKED
  const ndb_api* api = ndb_linked_api();
  ndb_error* error = api->initialize();
  if (error == NULL) return api;
  api->error_raise(error);
  return NULL;
#else
  return ndb_import_package();
#endif
}

// NOLINTEND(google-readability-casting, modernize-use-nullptr)

#endif  // NDBRIDGE_C_API_IMPORT_H_
