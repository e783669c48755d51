#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "tests/gpu/double/double.h"
#include "tests/platform/system.h"

namespace cuda_double {
namespace {

namespace test = ndbridge::test;

std::mutex& mutex = *new std::mutex;
std::map<const char*, Block>& blocks = *new std::map<const char*, Block>;
size_t used[kDevices + 1] = {};  // The last is for the host.

size_t& UsedBy(Block::Kind kind, int device) {
  return used[kind == Block::kDevice ? device : kDevices];
}

auto Find(const char* address) {
  auto found = blocks.upper_bound(address);
  if (found == blocks.begin()) return blocks.end();
  --found;
  return address < found->first + found->second.bytes ? found : blocks.end();
}

char* Backing(const char* address, size_t bytes, bool pageable) {
  const auto found = Find(address);
  if (found == blocks.end() && pageable) return const_cast<char*>(address);
  if (found == blocks.end()) Violation("a copy of freed or pageable memory");
  const auto& [start, block] = *found;
  if (!block.usable) Violation("a copy before its allocation's turn");
  if (address + bytes > start + block.bytes) Violation("a copy out of bounds");
  return block.backing + (address - start);
}

}  // namespace

void Violation(const char* what) {
  std::fprintf(stderr, "CUDA double: %s\n", what);
  std::abort();
}

char* NewBlock(Block::Kind kind, int device, size_t bytes, bool in_graph,
               const Pool* pool) {
  const std::lock_guard lock(mutex);
  if (bytes == 0) Violation("an allocation of no bytes");
  const bool on_device = kind == Block::kDevice;
  if (bytes > kDeviceBytes - UsedBy(kind, device)) return nullptr;
  UsedBy(kind, device) += bytes;
  char* backing = test::ReservePages(bytes);
  test::OpenPages(backing, bytes);
  test::KeepPagesFromChildren(backing, bytes);
  std::memset(backing, 0xCD, std::min<size_t>(bytes, 1 << 16));
  char* address = on_device ? test::ReservePages(bytes) : backing;
  blocks[address] = {.kind = kind,
                     .device = device,
                     .bytes = bytes,
                     .backing = backing,
                     .in_graph = in_graph,
                     .start = address,
                     .pool = pool};
  return address;
}

bool RegisterBlock(char* address, size_t bytes, bool read_only) {
  const std::lock_guard lock(mutex);
  if (Find(address) != blocks.end() ||
      blocks.lower_bound(address) != blocks.lower_bound(address + bytes))
    return false;
  blocks[address] = {.kind = Block::kPinned,
                     .bytes = bytes,
                     .backing = address,
                     .usable = true,
                     .registered = true,
                     .read_only = read_only,
                     .start = address};
  return true;
}

void MakeUsable(const char* address, bool usable) {
  const std::lock_guard lock(mutex);
  blocks.at(address).usable = usable;
}

// The addresses stay reserved, so that no late use finds another block.
void FreeBlock(const char* address) {
  const std::lock_guard lock(mutex);
  const auto node = blocks.extract(address);
  if (node.empty()) Violation("a free of memory that is not allocated");
  const Block& block = node.mapped();
  if (!block.usable) Violation("a free before its allocation's turn");
  if (block.registered) return;
  UsedBy(block.kind, block.device) -= block.bytes;
  test::ClosePages(block.backing, block.bytes);
}

Block BlockAt(const char* address) {
  const std::lock_guard lock(mutex);
  const auto found = Find(address);
  return found != blocks.end() ? found->second : Block();
}

void CopyBytes(char* to, const char* from, size_t bytes, bool pageable) {
  const std::lock_guard lock(mutex);
  std::memcpy(Backing(to, bytes, pageable), Backing(from, bytes, pageable),
              bytes);
}

}  // namespace cuda_double
