#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_WINDOWS

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cwchar>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/children.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/platform/internal/windows/api.h"
#include "ndbridge/platform/internal/windows/pipe_channel.h"

namespace ndbridge::inline v1::internal {
namespace {

// Lists the handles that a child inherits besides its standard streams.
constexpr char kHandlesVariable[] = "NDBRIDGE_PARENT_HANDLES";

// Our end, and one for a child to inherit. Only a named pipe can time out.
std::pair<OwnedHandle, OwnedHandle> NewPipe(DWORD their_flags = 0) {
  std::random_device random;
  const std::string name =
      absl::StrCat(R"(\\.\pipe\ndbridge-)", random(), "-", random());
  OwnedHandle ours = Owned(CreateNamedPipeA(
      name.c_str(),
      PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | FILE_FLAG_FIRST_PIPE_INSTANCE,
      PIPE_TYPE_BYTE | PIPE_REJECT_REMOTE_CLIENTS, 1, kPipeBytes, kPipeBytes, 0,
      nullptr));
  SECURITY_ATTRIBUTES inherited = {sizeof inherited, nullptr, TRUE};
  OwnedHandle theirs =
      Owned(CreateFileA(name.c_str(), GENERIC_READ | GENERIC_WRITE, 0,
                        &inherited, OPEN_EXISTING, their_flags, nullptr));
  return {std::move(ours), std::move(theirs)};
}

struct ViewCloser {
  void operator()(char* data) const { UnmapViewOfFile(data); }
};
using MappedView = std::unique_ptr<char, ViewCloser>;

// Null without a section, or without the memory.
MappedView ViewOf(HANDLE section) {
  return MappedView(static_cast<char*>(MapViewOfFile(
      section, FILE_MAP_READ | FILE_MAP_WRITE, 0, 0, kChildMemoryBytes)));
}

OwnedHandle CopyOfStandard(DWORD which, BOOL inherited) {
  HANDLE copy = nullptr;
  if (HANDLE standard = GetStdHandle(which); standard != INVALID_HANDLE_VALUE) {
    DuplicateHandle(GetCurrentProcess(), standard, GetCurrentProcess(), &copy,
                    0, inherited, DUPLICATE_SAME_ACCESS);
  }
  return OwnedHandle(copy);
}

// The system ends the job's processes when its last handle closes, which is at
// the latest when this process ends.
OwnedHandle NewJob() {
  OwnedHandle job(CreateJobObjectW(nullptr, nullptr));
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {};
  limits.BasicLimitInformation.LimitFlags =
      JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE |
      JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
  if (SetInformationJobObject(job.get(), JobObjectExtendedLimitInformation,
                              &limits, sizeof limits) == 0) {
    job.reset();
  }
  return job;
}

// The C runtime splits it into the same arguments again.
std::wstring CommandLine(const std::vector<std::string>& arguments) {
  std::wstring line;
  for (const std::string& argument : arguments) {
    line += line.empty() ? L"\"" : L" \"";
    size_t slashes = 0;
    const std::wstring wide = PathOf(argument);
    for (const wchar_t character : wide) {
      if (character == L'"') line.append(slashes + 1, L'\\');
      slashes = character == L'\\' ? slashes + 1 : 0;
      line += character;
    }
    line.append(slashes, L'\\');
    line += L'"';
  }
  return line;
}

std::wstring EnvironmentBlock(const Environment& environment) {
  std::wstring block;
  for (const auto& [name, value] : environment) {
    block += PathOf(absl::StrCat(name, "=", value)).native();
    block += L'\0';
  }
  return block + L'\0';
}

class WindowsChild final : public Child {
 public:
  WindowsChild(OwnedHandle channel, OwnedHandle side, OwnedHandle alarm,
               OwnedHandle errors, HANDLE section)
      : channel_(std::move(channel)),
        side_(std::move(side)),
        alarm_(std::move(alarm)),
        errors_(std::move(errors)),
        memory_(ViewOf(section)) {}

  // `standard` has its three streams, of which the last may be null.
  absl::Status Run(const std::vector<std::string>& arguments,
                   Environment environment, HANDLE (&standard)[3],
                   std::vector<HANDLE> inherited) {
    std::string& list = environment[kHandlesVariable] = "";
    for (HANDLE handle : inherited)
      absl::StrAppend(&list, reinterpret_cast<uintptr_t>(handle), " ");
    inherited.insert(inherited.end(), standard,
                     standard + (standard[2] != nullptr ? 3 : 2));
    std::wstring line = CommandLine(arguments);
    std::wstring block = EnvironmentBlock(environment);
    SIZE_T bytes = 0;
    InitializeProcThreadAttributeList(nullptr, 1, 0, &bytes);
    std::vector<char> room(bytes);
    STARTUPINFOEXW startup = {};
    startup.StartupInfo.cb = sizeof startup;
    startup.StartupInfo.dwFlags = STARTF_USESTDHANDLES;
    startup.StartupInfo.hStdInput = standard[0];
    startup.StartupInfo.hStdError = standard[1];
    startup.StartupInfo.hStdOutput = standard[2];
    startup.lpAttributeList =
        reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(room.data());
    if (!channel_.ok() || !side_.ok() || !alarm_.ok() || !errors_.ok() ||
        !memory_ || !woken_ || !job_ ||
        std::ranges::count(inherited, nullptr) != 0 ||
        InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0,
                                          &bytes) == 0) {
      return absl::ResourceExhaustedError("cannot prepare a child process: " +
                                          LastErrorText());
    }
    // It inherits no other handle.
    UpdateProcThreadAttribute(
        startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
        inherited.data(), inherited.size() * sizeof(HANDLE), nullptr, nullptr);
    PROCESS_INFORMATION made = {};
    const bool started =
        CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE,
                       CREATE_SUSPENDED | CREATE_NEW_PROCESS_GROUP |
                           CREATE_UNICODE_ENVIRONMENT |
                           EXTENDED_STARTUPINFO_PRESENT |
                           (GetConsoleCP() == 0 ? CREATE_NO_WINDOW : 0),
                       block.data(), nullptr, &startup.StartupInfo, &made) != 0;
    process_.reset(made.hProcess);
    const OwnedHandle thread(made.hThread);
    absl::Status status;
    if (!started || AssignProcessToJobObject(job_.get(), made.hProcess) == 0) {
      status = absl::NotFoundError(
          absl::StrCat("cannot run '", arguments[0], "': ", LastErrorText()));
      if (started) TerminateProcess(made.hProcess, 1);
    } else {
      ResumeThread(made.hThread);
    }
    DeleteProcThreadAttributeList(startup.lpAttributeList);
    return status;
  }

  Channel& channel() override { return channel_; }
  Channel& side_channel() override { return side_; }
  Channel& alarm() override { return alarm_; }
  char* memory() override { return memory_.get(); }

  size_t ReadErrors(char* data, size_t size,
                    std::chrono::milliseconds wait) override {
    const std::array<HANDLE, 2> others = {process_.get(), woken_.get()};
    const ptrdiff_t count = errors_.ReadUnless(others, data, size, wait);
    if (count >= 0) return count;
    WaitForMultipleObjects(2, others.data(), FALSE, WaitTime(wait));
    return 0;
  }

  void Wake() override { SetEvent(woken_.get()); }

  void Terminate() override { Kill(); }
  void Kill() override { TerminateJobObject(job_.get(), 1); }

  std::optional<std::string> Ending() override {
    if (WaitForSingleObject(process_.get(), 0) != WAIT_OBJECT_0)
      return std::nullopt;
    DWORD code = 0;
    GetExitCodeProcess(process_.get(), &code);
    Kill();
    if (code < 0xC0000000) return absl::StrCat("exited with code ", code);
    return absl::StrCat(
        "was ended by exception 0x", absl::Hex(code),
        code == EXCEPTION_ACCESS_VIOLATION ? " (access violation)" : "");
  }

 private:
  PipeChannel channel_;
  PipeChannel side_;
  PipeChannel alarm_;
  PipeChannel errors_;
  const MappedView memory_;
  OwnedHandle woken_{CreateEventW(nullptr, FALSE, FALSE, nullptr)};
  OwnedHandle job_ = NewJob();
  OwnedHandle process_;
};

// The next handle that kHandlesVariable lists, or null. No program that this
// process runs inherits it.
OwnedHandle TakeInherited(char*& list) {
  const auto handle = reinterpret_cast<HANDLE>(std::strtoull(list, &list, 10));
  return OwnedHandle(SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) != 0
                         ? handle
                         : nullptr);
}

class WindowsParent final : public Parent {
 public:
  WindowsParent(OwnedHandle pipe, char* handles)
      : channel_(std::move(pipe)),
        side_(TakeInherited(handles)),
        alarm_(TakeInherited(handles)),
        section_(TakeInherited(handles)) {}

  bool HasResources() const {
    return channel_.ok() &&
           (!section_ || (side_.ok() && alarm_.ok() && memory_));
  }

  Channel& channel() override { return channel_; }
  Channel& side_channel() override { return side_; }
  char* memory() override { return memory_.get(); }

  // When the parent ends, its job ends this process.
  void AwaitAlarm() override {
    if (char bytes[64]; alarm_.Read(bytes, sizeof bytes, Channel::kForever) < 0)
      Sleep(INFINITE);
  }

  void WakeMainThread() override {}
  int wake_signal() const override { return 0; }

 private:
  PipeChannel channel_;
  PipeChannel side_;
  PipeChannel alarm_;
  const OwnedHandle section_;
  const MappedView memory_ = ViewOf(section_.get());
};

}  // namespace

// There is no way to ask whether this would block.
size_t WriteToErrorOutput(const char* data, size_t size,
                          std::chrono::milliseconds /*wait*/) {
  std::fwrite(data, 1, size, stderr);
  return size;
}

// Names are compared without regard to case, so they are given in capitals.
std::string VariableName(const std::string& name) {
  return absl::AsciiStrToUpper(name);
}

Environment CurrentEnvironment() {
  Environment variables;
  const std::unique_ptr<wchar_t, decltype(&FreeEnvironmentStringsW)> block(
      GetEnvironmentStringsW(), FreeEnvironmentStringsW);
  for (const wchar_t* each = block.get(); each != nullptr && *each != 0;
       each += std::wcslen(each) + 1) {
    const std::string text = TextOf(each);
    if (const size_t sign = text.find('=', 1); sign != std::string::npos) {
      variables.emplace(VariableName(text.substr(0, sign)),
                        text.substr(sign + 1));
    }
  }
  return variables;
}

absl::StatusOr<std::unique_ptr<Parent>> Parent::Open() {
  OwnedHandle pipe = CopyOfStandard(STD_INPUT_HANDLE, FALSE);
  if (GetFileType(pipe.get()) != FILE_TYPE_PIPE)
    return absl::FailedPreconditionError("only a host can start a worker");
  char handles[80] = {};
  GetEnvironmentVariableA(kHandlesVariable, handles, sizeof handles);
  SetEnvironmentVariableA(kHandlesVariable, nullptr);
  auto parent = std::make_unique<WindowsParent>(std::move(pipe), handles);
  if (!parent->HasResources())
    return absl::ResourceExhaustedError("cannot open the channels to the host");
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  return parent;
}

absl::StatusOr<std::unique_ptr<Child>> Child::Start(
    const std::vector<std::string>& arguments, const Environment& environment) {
  auto [our_channel, its_channel] = NewPipe();
  auto [our_side, its_side] = NewPipe(FILE_FLAG_OVERLAPPED);
  auto [our_alarm, its_alarm] = NewPipe(FILE_FLAG_OVERLAPPED);
  SECURITY_ATTRIBUTES inherited = {sizeof inherited, nullptr, TRUE};
  const OwnedHandle section(CreateFileMappingW(INVALID_HANDLE_VALUE, &inherited,
                                               PAGE_READWRITE | SEC_COMMIT, 0,
                                               kChildMemoryBytes, nullptr));
  auto [our_errors, its_errors] = NewPipe();
  const OwnedHandle output = CopyOfStandard(STD_OUTPUT_HANDLE, TRUE);
  HANDLE standard[] = {its_channel.get(), its_errors.get(), output.get()};
  auto child = std::make_unique<WindowsChild>(
      std::move(our_channel), std::move(our_side), std::move(our_alarm),
      std::move(our_errors), section.get());
  if (absl::Status status =
          child->Run(arguments, environment, standard,
                     {its_side.get(), its_alarm.get(), section.get()});
      !status.ok()) {
    return status;
  }
  return child;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WINDOWS
