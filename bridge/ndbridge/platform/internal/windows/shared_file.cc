#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_WINDOWS

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/shared_file.h"
#include "ndbridge/platform/internal/windows/api.h"

namespace ndbridge::inline v1::internal {
namespace {

// The name lasts for as long as any process has a handle.
std::string SectionName(const FileSecret& secret) {
  return absl::StrCat("Local\\ndbridge-", absl::Hex(secret[0]), "-",
                      absl::Hex(secret[1]));
}

char* MapSection(HANDLE section, size_t bytes) {
  return static_cast<char*>(
      MapViewOfFile(section, FILE_MAP_READ | FILE_MAP_WRITE, 0, 0, bytes));
}

absl::Status Refused() {
  return absl::ResourceExhaustedError("the system refused: " + LastErrorText());
}

}  // namespace

absl::StatusOr<std::unique_ptr<SharedFile>> SharedFile::Create(
    const FileSecret& secret, size_t bytes) {
  std::unique_ptr<SharedFile> made(new SharedFile(secret));
  OwnedHandle section(CreateFileMappingA(
      INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE | SEC_COMMIT,
      static_cast<DWORD>(bytes >> 32), static_cast<DWORD>(bytes),
      SectionName(secret).c_str()));
  if (!section) return Refused();
  made->data_ = MapSection(section.get(), bytes);
  if (made->data_ == nullptr) return Refused();
  made->size_ = bytes;
  made->handle_ = reinterpret_cast<intptr_t>(section.release());
  return made;
}

absl::StatusOr<std::unique_ptr<SharedFile>> SharedFile::Open(
    const FileSecret& secret, size_t bytes,
    absl::Span<const uint64_t> /*lenders*/, Patience /*patience*/) {
  std::unique_ptr<SharedFile> made(new SharedFile(secret));
  OwnedHandle section(OpenFileMappingA(FILE_MAP_READ | FILE_MAP_WRITE, FALSE,
                                       SectionName(secret).c_str()));
  if (!section && GetLastError() == ERROR_ACCESS_DENIED) {
    return absl::PermissionDeniedError(
        "it belongs to another user; only processes of one user can share "
        "memory");
  }
  if (!section) {
    return GetLastError() == ERROR_FILE_NOT_FOUND
               ? absl::NotFoundError("its sender has ended")
               : Refused();
  }
  made->data_ = MapSection(section.get(), bytes);
  if (made->data_ == nullptr) {
    return GetLastError() == ERROR_NOT_ENOUGH_MEMORY
               ? Refused()
               : absl::NotFoundError("it is smaller than its sender said");
  }
  made->size_ = bytes;
  made->handle_ = reinterpret_cast<intptr_t>(section.release());
  return made;
}

SharedFile::~SharedFile() {
  if (data_ == nullptr) return;
  UnmapViewOfFile(data_);
  CloseHandle(reinterpret_cast<HANDLE>(handle_));
}

absl::StatusOr<uint64_t> SharedFile::Lend(uint64_t /*wanted*/) {
  return uint64_t{0};
}

void SharedFile::ForgetParentsLoans() {}

// Wine would grant a section of any size.
size_t AvailableMemory(const char* /*root*/) {
  MEMORYSTATUSEX status = {sizeof status};
  return GlobalMemoryStatusEx(&status) != 0 ? status.ullTotalPageFile
                                            : SIZE_MAX;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WINDOWS
