// The driver's entry points for memory and copies.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tests/gpu/double/entries.h"
#include "tests/platform/system.h"

namespace cuda_double {
namespace {

template <class Pointer>
CUresult AllocateNow(Block::Kind kind, size_t bytes, Pointer* out) {
  RETURN_IF_FAILED(CheckUnsafe());
  char* address = NewBlock(kind, Current()->device, bytes);
  if (address == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  MakeUsable(address);
  *out = reinterpret_cast<Pointer>(address);
  return CUDA_SUCCESS;
}

CUresult FreeNow(const void* address) {
  RETURN_IF_FAILED(CheckUnsafe());
  if (BlockAt(static_cast<const char*>(address)).kind == Block::kPinned &&
      IsSet("CUDA_DOUBLE_AWKWARD")) {
    for (int device = 0; device < kDevices; ++device) Await(AllWork(device));
  }
  FreeBlock(static_cast<const char*>(address));
  return CUDA_SUCCESS;
}

// A graph's memory keeps its address, and can be used between its two nodes.
CUresult AllocateInOrder(CUdeviceptr* out, size_t bytes, const Pool& pool,
                         CUstream stream) {
  Graph* graph = CapturedGraph(On(stream));
  if (graph == nullptr) RETURN_IF_FAILED(CheckUnsafe());
  char* address =
      NewBlock(Block::kDevice, pool.device, bytes, graph != nullptr, &pool);
  if (address == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  if (graph != nullptr) graph->unfreed.insert(address);
  *out = reinterpret_cast<CUdeviceptr>(address);
  return Enqueue(On(stream), [address] { MakeUsable(address); });
}

CUresult FreeInOrder(const char* address, CUstream stream) {
  Graph* graph = CapturedGraph(On(stream));
  if (BlockAt(address).in_graph) {
    if (graph == nullptr || graph->unfreed.erase(address) == 0)
      NoteFreed(address);
    return Enqueue(On(stream), [address] { MakeUsable(address, false); });
  }
  if (graph != nullptr)
    Violation("a captured free of other memory than a graph's");
  RETURN_IF_FAILED(CheckUnsafe());
  return Enqueue(On(stream), [address] { FreeBlock(address); });
}

CUresult Register(char* address, size_t bytes, unsigned flags) {
  RETURN_IF_FAILED(CheckUnsafe());
  const bool read_only = (flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0;
  if (read_only && IsSet("CUDA_DOUBLE_AWKWARD"))
    return CUDA_ERROR_NOT_SUPPORTED;
  if (!read_only && !ndbridge::test::IsWritable(address))
    return CUDA_ERROR_INVALID_VALUE;
  return RegisterBlock(address, bytes, read_only)
             ? CUDA_SUCCESS
             : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

// A copy that begins in pinned memory must end in the same registration, and
// must not write to one that is read-only.
bool Allows(const char* address, size_t bytes, bool writes) {
  const Block block = BlockAt(address);
  return block.kind != Block::kPinned ||
         (address + bytes <= block.start + block.bytes &&
          !(writes && block.read_only));
}

void Describe(const Block& block, CUpointer_attribute name, void* value) {
  if (name == CU_POINTER_ATTRIBUTE_IS_MANAGED) {
    *static_cast<int*>(value) = block.kind == Block::kManaged ? 1 : 0;
  } else if (name == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) {
    *static_cast<CUdeviceptr*>(value) =
        reinterpret_cast<CUdeviceptr>(block.start);
  } else if (name == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
    *static_cast<int*>(value) = block.device;
  } else if (name == CU_POINTER_ATTRIBUTE_MEMORY_TYPE &&
             block.kind != Block::kPageable) {
    *static_cast<int*>(value) = block.kind == Block::kPinned
                                    ? CU_MEMORYTYPE_HOST
                                    : CU_MEMORYTYPE_DEVICE;
  }
}

bool ArePeers(const char* to, const char* from) {
  const Block a = BlockAt(to);
  const Block b = BlockAt(from);
  return a.kind == Block::kDevice && b.kind == Block::kDevice &&
         a.device != b.device;
}

// For a CUDA_MEMCPY2D, or one plane of a 3D copy. cuda.h lets only the first
// refuse a pitch within a device.
template <class Description>
CUresult CopyRows(const Description& c, CUstream stream) {
  constexpr bool kPlain = std::is_same_v<Description, CUDA_MEMCPY2D>;
  constexpr bool kPeers = std::is_same_v<Description, CUDA_MEMCPY3D_PEER>;
  if constexpr (!kPlain) {
    if (c.Depth != 1) Violation("the double copies only one plane");
    if (c.srcHeight < c.Height || c.dstHeight < c.Height)
      return CUDA_ERROR_INVALID_VALUE;
  }
  char* to = c.dstMemoryType == CU_MEMORYTYPE_HOST
                 ? static_cast<char*>(c.dstHost)
                 : At(c.dstDevice);
  const char* from = c.srcMemoryType == CU_MEMORYTYPE_HOST
                         ? static_cast<const char*>(c.srcHost)
                         : At(c.srcDevice);
  const bool within = BlockAt(to).kind == Block::kDevice &&
                      BlockAt(from).kind == Block::kDevice;
  if (c.WidthInBytes > c.srcPitch || c.WidthInBytes > c.dstPitch ||
      c.srcPitch > INT32_MAX || c.dstPitch > INT32_MAX ||
      ArePeers(to, from) != kPeers ||
      !Allows(to, (c.Height - 1) * c.dstPitch + c.WidthInBytes, true) ||
      !Allows(from, (c.Height - 1) * c.srcPitch + c.WidthInBytes, false) ||
      (kPlain && within && (c.srcPitch | c.dstPitch) % 512 != 0 &&
       IsSet("CUDA_DOUBLE_AWKWARD"))) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return Enqueue(On(stream), [=] {
    for (size_t row = 0; row < c.Height; ++row)
      CopyBytes(to + row * c.dstPitch, from + row * c.srcPitch, c.WidthInBytes);
  });
}

void AddCopies(Table& table) {
  ENTRY(MemcpyAsync, 4000, kHandles,
        [](CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
          if (ArePeers(At(to), At(from)) || !Allows(At(to), bytes, true) ||
              !Allows(At(from), bytes, false))
            return CUDA_ERROR_INVALID_VALUE;
          return Enqueue(On(stream),
                         [=] { CopyBytes(At(to), At(from), bytes); });
        });
  ENTRY(MemcpyPeerAsync, 4000, kHandles,
        [](CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes,
           CUstream stream) {
          return Enqueue(On(stream),
                         [=] { CopyBytes(At(to), At(from), bytes); });
        });
  ENTRY(Memcpy2DAsync, 3020, kHandles,
        [](const CUDA_MEMCPY2D* copy, CUstream stream) {
          return CopyRows(*copy, stream);
        });
  ENTRY(Memcpy3DAsync, 3020, kHandles,
        [](const CUDA_MEMCPY3D* copy, CUstream stream) {
          return CopyRows(*copy, stream);
        });
  ENTRY(Memcpy3DPeerAsync, 4000, kHandles,
        [](const CUDA_MEMCPY3D_PEER* copy, CUstream stream) {
          return CopyRows(*copy, stream);
        });
}

}  // namespace

void AddMemoryEntries(Table& table) {
  ENTRY(MemPoolCreate, 11020, kContext,
        [](CUmemoryPool* out, const CUmemPoolProps* properties) {
          *out =
              reinterpret_cast<CUmemoryPool>(new Pool{properties->location.id});
          return CheckUnsafe();
        });
  ENTRY(MemPoolSetAccess, 11020, kInit,
        [](CUmemoryPool handle, const CUmemAccessDesc* map, size_t count) {
          Pool& pool = *reinterpret_cast<Pool*>(handle);
          if (IsSet("CUDA_DOUBLE_AWKWARD"))
            Violation("a pool is opened to a device that cannot reach it");
          for (size_t i = 0; i < count; ++i) {
            pool.open_to[map[i].location.id] =
                map[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
          }
          return CheckUnsafe();
        });
  ENTRY(MemAllocFromPoolAsync, 11020, kHandles,
        [](CUdeviceptr* out, size_t bytes, CUmemoryPool pool, CUstream stream) {
          return AllocateInOrder(out, bytes, *reinterpret_cast<Pool*>(pool),
                                 stream);
        });
  ENTRY(MemFreeAsync, 11020, kHandles, [](CUdeviceptr at, CUstream stream) {
    return FreeInOrder(At(at), stream);
  });
  ENTRY(MemAlloc, 3020, kContext, [](CUdeviceptr* out, size_t bytes) {
    return AllocateNow(Block::kDevice, bytes, out);
  });
  ENTRY(MemAllocManaged, 6000, kContext,
        [](CUdeviceptr* out, size_t bytes, unsigned) {
          return AllocateNow(Block::kManaged, bytes, out);
        });
  ENTRY(MemHostAlloc, 2020, kContext, [](void** out, size_t bytes, unsigned) {
    return AllocateNow(Block::kPinned, bytes, out);
  });
  ENTRY(MemHostRegister, 6050, kContext,
        [](void* at, size_t bytes, unsigned flags) {
          return Register(static_cast<char*>(at), bytes, flags);
        });
  ENTRY(MemFree, 3020, kContext,
        [](CUdeviceptr at) { return FreeNow(At(at)); });
  ENTRY(MemFreeHost, 2000, kContext, [](void* at) { return FreeNow(at); });
  ENTRY(MemHostUnregister, 4000, kContext,
        [](void* at) { return FreeNow(at); });
  ENTRY(PointerGetAttributes, 7000, kInit,
        [](unsigned count, CUpointer_attribute* names, void** values,
           CUdeviceptr address) {
          for (unsigned i = 0; i < count; ++i)
            Describe(BlockAt(At(address)), names[i], values[i]);
        });
  ENTRY(PointerGetAttribute, 4000, kContext,
        [](void* value, CUpointer_attribute name, CUdeviceptr address) {
          const Block block = BlockAt(At(address));
          if (block.kind == Block::kPageable) return CUDA_ERROR_INVALID_VALUE;
          // cuda.h does not list this one for cuPointerGetAttributes.
          if (name == CU_POINTER_ATTRIBUTE_ACCESS_FLAGS) {
            *static_cast<unsigned*>(value) =
                block.read_only ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ
                                : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;
          }
          Describe(block, name, value);
          return CUDA_SUCCESS;
        });
  AddCopies(table);
}

}  // namespace cuda_double
