// A part of ndb.h: quantized weights that are stored in small blocks, each with
// its own scale. docs/blocks.md describes the formats.
//
// Each function fails as the corresponding entry in c_api.h does. All may be
// called on any thread, except BlocksFromPython and BlocksToPython.

#ifndef NDBRIDGE_NDB_BLOCKS_H_
#define NDBRIDGE_NDB_BLOCKS_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>

#include "ndbridge/ndb/internal/handle.h"
#include "ndbridge/ndb/internal/with_python.h"
#include "ndbridge/ndb/layout.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"

NDBRIDGE_BEGIN_NAMESPACE

// One of the named tensors in which a format is stored, written as
// `{"scales", scales}`. It holds a reference to the tensor, and borrows the
// name, which is a literal as a rule.
struct BlockPart {
  BlockPart(const char* called, Tensor part)
      : name(called), tensor(std::move(part)) {}

  const char* name;
  Tensor tensor;
};

namespace internal {

// A copy of a list of parts, which can therefore outlive the list's braces.
struct PartList {
  // No format has so many, so a list that is cut short here is still refused.
  static constexpr int32_t kRoom = 16;

  PartList() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  PartList(std::initializer_list<BlockPart> list) { Add(list); }
  template <class Container, class = typename Container::value_type>
  PartList(const Container& list) {
    Add(list);
  }
  // NOLINTEND(google-explicit-constructor)

  template <class List>
  void Add(const List& list) {
    for (const BlockPart& part : list) {
      if (count == kRoom) break;
      parts[count] = {part.name, part.tensor.get()};
      held[count++] = part.tensor;
    }
  }

  ndb_block_part parts[kRoom] = {};
  Tensor held[kRoom];  // What `parts` points to.
  int32_t count = 0;
};

inline ndb_blocks_spec Recipe(const char* format, const PartList& parts,
                              const Dims& block_shape, int32_t dtype) {
  return {sizeof(ndb_blocks_spec), format,      nullptr,
          block_shape.data(),      parts.parts, 0,
          block_shape.size(),      parts.count, dtype};
}

}  // namespace internal

// A counted reference to immutable weights in a block format. It consists of
// the format's name, the shape of the decoded values, and a few ordinary
// tensors called parts. Like a Tensor, it may be null, and may be copied and
// destroyed on any thread.
class BlockTensor
    : private internal::Handle<ndb_blocks, &ndb_api::blocks_retain,
                               &ndb_api::blocks_release> {
 public:
  // Makes a BlockTensor from parts that are already encoded, which you may pass
  // in braces or in a container. It shares their memory, unless a part is
  // misaligned or not in C order. `shape` is that of the decoded values. Give
  // `block_shape` for the formats that do not fix the shape of a block.
  static Result<BlockTensor> Make(const char* format, const Dims& shape,
                                  const internal::PartList& parts,
                                  const Dims& block_shape = {}) {
    ndb_blocks_spec spec =
        internal::Recipe(format, parts, block_shape, NDB_ANY_DTYPE);
    spec.shape = shape.data();
    spec.rank = shape.size();
    return internal::MakeBy<BlockTensor>(Api(), &ndb_api::blocks_new, &spec);
  }

  // Makes a null BlockTensor.
  BlockTensor() = default;
  // Takes over the reference `handle`, which came from `api` and may be null.
  BlockTensor(const ndb_api* api, ndb_blocks* handle) : Handle(api, handle) {}

  // True unless this BlockTensor is null.
  using Handle::operator bool;

  // For calling the C table directly. `api()` returns the table, and `get()`
  // returns the handle as a borrowed reference. `release()` gives the reference
  // to the caller, and leaves this object null.
  using Handle::api;
  using Handle::get;
  using Handle::release;

  // Returns the format, the shape and the parts. The pointers in the result are
  // valid while any copy of this object lives. For a null BlockTensor, every
  // field but `struct_size` is zero.
  ndb_blocks_spec spec() const& {
    ndb_blocks_spec result = {};
    result.struct_size = sizeof result;
    if (*this) api_->blocks_spec(handle_, &result);
    return result;
  }
  ndb_blocks_spec spec() const&& = delete;

  // Returns the part called `name`, or a null Tensor if there is no such part.
  Tensor part(const char* name) const {
    const ndb_blocks_spec all = spec();
    for (int32_t i = 0; i < all.part_count; ++i) {
      if (std::strcmp(all.parts[i].name, name) == 0)
        return {api_, api_->retain(all.parts[i].tensor)};
    }
    return {};
  }

  // Returns the slice `[start:stop]` of the first axis. It copies only for the
  // formats whose names end in ".t", and fails if it would cut through a block.
  Result<BlockTensor> Rows(int64_t start, int64_t stop) const {
    return internal::MakeBy<BlockTensor>(api(), &ndb_api::blocks_rows, handle_,
                                         start, stop);
  }
};

// Returns the weight of one layer of a checkpoint, in the shape (out_features,
// in_features), and shares its codes. Pass the layer's tensors in braces or in
// a container. `settings` is JSON, such as the text of config.json. An unknown
// setting or tensor is an error that names it.
inline Result<BlockTensor> LayerBlocks(const internal::PartList& tensors,
                                       const char* settings) {
  return internal::MakeBy<BlockTensor>(
      Api(), &ndb_api::layer_blocks, &tensors.parts[0],
      static_cast<size_t>(tensors.count), settings);
}

// Options for QuantizeBlocks.
struct BlockOptions {
  // The dtype in which the format "linear" stores its values. The default is
  // int8.
  int32_t dtype = NDB_ANY_DTYPE;
  // The shape of one block, for the formats "linear" and "nf4".
  Dims block_shape = {};
  // Parts that you supply, such as fixed scales, instead of having them
  // computed. Give them in braces or in a container.
  internal::PartList parts = {};
};

// Encodes a tensor of floats on the CPU as a new BlockTensor in `format`.
inline Result<BlockTensor> QuantizeBlocks(const Tensor& tensor,
                                          const char* format,
                                          const BlockOptions& options = {}) {
  const ndb_blocks_spec spec = internal::Recipe(
      format, options.parts, options.block_shape, options.dtype);
  return internal::MakeBy<BlockTensor>(tensor.api(), &ndb_api::quantize_blocks,
                                       tensor.get(), &spec);
}

// Decodes `blocks` into `destination`, which holds floats of 16 bits or more.
// It must have the shape of `blocks`, and may have any strides. The
// arguments are checked before anything is written. Only a lack of memory, or a
// `g_idx` that changes meanwhile, can leave it partly written.
inline Error DequantizeBlocksInto(const ndb_view& destination,
                                  const BlockTensor& blocks) {
  return internal::CallEntry(blocks.api(), &ndb_api::dequantize_blocks_into,
                             &destination, blocks.get());
}

// Decodes `blocks` into a new tensor of the float type `dtype`.
inline Result<Tensor> DequantizeBlocks(const BlockTensor& blocks,
                                       int32_t dtype = NDB_FLOAT32) {
  const ndb_blocks_spec spec = blocks.spec();
  Result<Tensor> result = internal::MakeBy<Tensor>(
      blocks.api(), &ndb_api::allocate, dtype, spec.rank, spec.shape, nullptr);
  if (!result) return result;
  if (Error error = DequantizeBlocksInto(result->view(), blocks); !error.ok())
    return error;
  return result;
}

// Imports any object that `ndbridge.as_blocks` accepts. It needs the GIL.
inline Result<BlockTensor> BlocksFromPython(PyObject* object) {
  return internal::MakeBy<BlockTensor>(Api(), &ndb_api::blocks_from_python,
                                       object);
}

// Returns a new reference to an `ndbridge.BlockTensor`, or null with a Python
// exception set. It needs the GIL.
inline PyObject* BlocksToPython(const BlockTensor& blocks) {
  return blocks.api() != nullptr ? blocks.api()->blocks_to_python(blocks.get())
                                 : internal::NotImported().Raise();
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_BLOCKS_H_
