// The pointer through which a torch storage owns its memory, c10::DataPtr.
//
// This is private to torch. It is used because torch has no public way to keep
// memory that a storage gives up: its own exports hold the storage, which frees
// the memory on `resize_` or `share_memory_`. No symbol or header of torch is
// needed, so it works alike on every system. The fields are found by comparing
// a new storage with what torch says of it.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_STORAGE_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_STORAGE_H_

#include <Python.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"

namespace ndbridge::inline v1::internal {

// When torch gives up the memory, it calls the deleter with the context, unless
// that is null. It may do so on any thread, so the fields are read atomically.
class DataPointer {
 public:
  using Deleter = void (*)(void* context);

  // Positions, in words.
  struct Layout {
    size_t storage;  // Of the c10::StorageImpl's address in its Python object.
    size_t data;     // This and the rest, in the c10::StorageImpl.
    size_t context;
    size_t deleter;
    size_t device;
  };

  // Empty if this torch's storages are laid out in an unknown way. `type` is
  // torch.UntypedStorage. Needs the GIL.
  static absl::StatusOr<std::optional<Layout>> FindLayout(PyObject* type);

  // Borrows `storage`, an instance of that type, and `layout`.
  DataPointer(PyObject* storage, const Layout& layout)
      : words_(reinterpret_cast<Word* const*>(storage)[layout.storage]),
        layout_(layout) {}

  void* data() const { return words_[layout_.data]; }
  void* context() const { return words_[layout_.context]; }
  Deleter deleter() const {
    return reinterpret_cast<Deleter>(words_[layout_.deleter].load());
  }
  bool on_cpu() const {
    return *reinterpret_cast<const int8_t*>(&words_[layout_.device]) == 0;
  }

  // Each returns false, and changes nothing, unless the field is `from`.
  bool ReplaceContext(void* from, void* to) const {
    return words_[layout_.context].compare_exchange_strong(from, to);
  }
  bool ReplaceDeleter(Deleter from, Deleter to) const {
    void* expected = reinterpret_cast<void*>(from);
    return words_[layout_.deleter].compare_exchange_strong(
        expected, reinterpret_cast<void*>(to));
  }

 private:
  using Word = std::atomic<void*>;

  Word* words_;
  const Layout& layout_;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_STORAGE_H_
