#include "ndbridge/embed/worker.h"

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/worker/internal/paths.h"
#include "ndbridge/worker/internal/pool.h"
#include "ndbridge/worker/internal/remotes.h"
#include "ndbridge/worker/internal/wire.h"

namespace ndbridge::inline v1 {
namespace {

using internal::Command;

template <class Step>
auto WithCrew(const internal::Crew* crew, Step step) -> decltype(step()) {
  if (crew == nullptr) return internal::ValueError("the Worker was moved from");
  return internal::CatchNoMemory(step);
}

// What is wrong with a path is for the worker to say.
std::string ResolvedPath(const std::string& path) {
  std::string absolute = internal::AbsolutePath(path);
  if (path.find('\0') != std::string::npos) return absolute;
  std::error_code error;
  const auto real =
      std::filesystem::weakly_canonical(internal::PathOf(absolute), error);
  return error ? absolute : internal::TextOf(real);
}

}  // namespace

Worker::Worker(std::shared_ptr<internal::Crew> crew, int seat)
    : crew_(std::move(crew)), seat_(seat) {}

absl::StatusOr<Worker> Worker::Start(const WorkerOptions& options) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Worker> {
    NDBRIDGE_ASSIGN_OR_RETURN(auto crew, internal::Crew::Start(1, options));
    return Worker(std::move(crew), 0);
  });
}

Worker::~Worker() { Shutdown().IgnoreError(); }

absl::StatusOr<Function> Worker::FunctionFromModule(
    const std::string& module, const std::string& name) const {
  return WithCrew(crew_.get(), [&] {
    return internal::MakeModuleFunction({crew_, seat_}, module, name);
  });
}

absl::StatusOr<Function> Worker::FunctionFromScript(
    const std::string& path, const std::string& name) const {
  return WithCrew(crew_.get(), [&] {
    return internal::MakeScriptFunction({crew_, seat_}, ResolvedPath(path),
                                        name);
  });
}

absl::StatusOr<Script> Worker::LoadScript(const std::string& path,
                                          const CallOptions& options) const {
  return WithCrew(crew_.get(), [&] {
    return internal::MakeRemoteScript({crew_, seat_},
                                      internal::AbsolutePath(path), options);
  });
}

absl::StatusOr<Object> Worker::Import(const std::string& module) const {
  return WithCrew(crew_.get(), [&] {
    return internal::MakeRemoteObject({crew_, seat_}, Command::kImport, module);
  });
}

absl::StatusOr<Object> Worker::ObjectFromBytes(std::string_view bytes) const {
  NDBRIDGE_RETURN_IF_ERROR(internal::CheckMessageLength(bytes.size()));
  return WithCrew(crew_.get(), [&] {
    return internal::MakeRemoteObject({crew_, seat_}, Command::kFromBytes,
                                      bytes);
  });
}

int64_t Worker::process_id() const {
  return crew_ != nullptr ? crew_->ProcessIdAt(seat_) : 0;
}

absl::Status Worker::Shutdown() {
  if (crew_ == nullptr) return absl::OkStatus();
  return internal::CatchNoMemory([&] { return crew_->Shutdown(); });
}

absl::StatusOr<WorkerPool> WorkerPool::Start(int size,
                                             const WorkerOptions& options) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<WorkerPool> {
    NDBRIDGE_ASSIGN_OR_RETURN(const auto crew,
                              internal::Crew::Start(size, options));
    WorkerPool pool(Worker(crew, internal::kAnySeat));
    for (int seat = 0; seat < size; ++seat)
      pool.each_.push_back(Worker(crew, seat));
    return pool;
  });
}

}  // namespace ndbridge::inline v1
