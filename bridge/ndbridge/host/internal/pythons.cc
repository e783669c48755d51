// The entries that start and end Python, and those for pools.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ndbridge/c/internal/structs.h"
#include "ndbridge/host/internal/handles.h"
#include "ndbridge/platform/internal/environments.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/paths.h"

namespace ndbridge::inline v1::internal::c {
namespace {

constinit std::atomic<const std::string*> default_python =
    nullptr;  // It leaks.

std::string TextOrEmpty(const char* text) {
  return text != nullptr ? text : "";
}

std::vector<std::string> ReadTexts(const char* const* list) {
  std::vector<std::string> texts;
  for (; list != nullptr && *list != nullptr; ++list) texts.emplace_back(*list);
  return texts;
}

absl::StatusOr<std::map<std::string, std::string>> ReadVariables(
    const char* const* list) {
  std::map<std::string, std::string> variables;
  for (const std::string& item : ReadTexts(list)) {
    const size_t equals = item.find('=');
    if (equals == std::string::npos)
      return ValueError("the variable '", item, "' is not NAME=value");
    variables[item.substr(0, equals)] = item.substr(equals + 1);
  }
  return variables;
}

// Leaves `option` at its default for 0.
template <class T>
absl::Status ReadLimit(int64_t given, const char* name, T& option) {
  if (given < NDB_ZERO) return ValueError("`", name, "` is negative");
  const int64_t most = sizeof(T) < sizeof given ? INT_MAX : INT64_MAX;
  if (given != 0) option = T(std::clamp<int64_t>(given, 0, most));
  return absl::OkStatus();
}

// Reads what InterpreterOptions and WorkerOptions have in common.
template <class Options>
absl::StatusOr<ndb_python_options> ReadPythonOptions(
    const ndb_python_options* given, Options& options) {
  NDBRIDGE_ASSIGN_OR_RETURN(const ndb_python_options c,
                            ReadStruct(given, "options"));
  UsersContext context(c.release_output, c.output_context);
  if (c.output != nullptr) {
    options.output = [output = c.output, kept = std::make_shared<UsersContext>(
                                             std::move(context))](
                         OutputStream stream, std::string_view text) {
      output(kept->get(), stream == OutputStream::kStdout ? 1 : 2, text.data(),
             text.size());
    };
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckFlags(
      c.flags, NDB_PYTHON_ISOLATED | NDB_PYTHON_KEEP_SIGPIPE, "options"));
  if (c.signal_handlers < 0 || c.signal_handlers > NDB_SIGNALS_INSTALL)
    return ValueError("`signal_handlers` cannot be ", c.signal_handlers);
  options.virtual_env = TextOrEmpty(c.virtual_env);
  options.python = TextOrEmpty(c.python);
  if (const std::string* python = default_python;
      python != nullptr && options.virtual_env.empty() &&
      options.python.empty() && TextOrEmpty(c.home).empty()) {
    options.python = *python;
  }
  options.isolated = (c.flags & NDB_PYTHON_ISOLATED) != 0;
  options.module_paths = ReadTexts(c.module_paths);
  options.argv = ReadTexts(c.argv);
  NDBRIDGE_RETURN_IF_ERROR(ReadLimit(c.shutdown_limit_ms, "shutdown_limit_ms",
                                     options.shutdown_limit));
  return c;
}

absl::Status StartHere(const ndb_python_options* given, ndb_handle** result) {
  InterpreterOptions options;
  NDBRIDGE_ASSIGN_OR_RETURN(const auto c, ReadPythonOptions(given, options));
  NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
  if ((c.environment != nullptr && *c.environment != nullptr) ||
      (c.environment_of_each != nullptr && *c.environment_of_each != nullptr)) {
    return ValueError(
        "only a worker can have environment variables of its own");
  }
  options.home = TextOrEmpty(c.home);
  options.ignore_sigpipe = (c.flags & NDB_PYTHON_KEEP_SIGPIPE) == 0;
  static_assert(NDB_SIGNALS_INSTALL ==
                static_cast<int>(SignalHandlers::kInstall));
  options.signal_handlers = static_cast<SignalHandlers>(c.signal_handlers);
  NDBRIDGE_ASSIGN_OR_RETURN(Interpreter python, Interpreter::Start(options));
  *result = new ndb_handle{
      HostedPython{std::make_unique<Interpreter>(std::move(python))}};
  return absl::OkStatus();
}

absl::Status StartInWorkers(const ndb_python_options* given, int32_t size,
                            ndb_handle** result) {
  WorkerOptions options;
  NDBRIDGE_ASSIGN_OR_RETURN(const auto c, ReadPythonOptions(given, options));
  NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
  if (const std::string home = TextOrEmpty(c.home); !home.empty()) {
    if (!options.python.empty() || !options.virtual_env.empty())
      return ValueError("give only one of `virtual_env`, `python` and `home`");
    const auto folder = ProgramFile().parent_path() / PathOf(home);
    options.python = TextOf(folder / InterpreterIn(folder));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(options.environment, ReadVariables(c.environment));
  for (const auto* each = c.environment_of_each;
       each != nullptr && *each != nullptr; ++each) {
    NDBRIDGE_ASSIGN_OR_RETURN(options.environment_of_each.emplace_back(),
                              ReadVariables(*each));
  }
  for (const absl::Status& status :
       {ReadLimit(c.max_queued, "max_queued", options.max_queued),
        ReadLimit(c.max_concurrent, "max_concurrent", options.max_concurrent),
        ReadLimit(c.max_calls, "max_calls", options.max_calls),
        ReadLimit(c.max_memory, "max_memory", options.max_memory),
        ReadLimit(c.grace_ms, "grace_ms", options.grace),
        ReadLimit(c.start_limit_ms, "start_limit_ms", options.start_limit)}) {
    NDBRIDGE_RETURN_IF_ERROR(status);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(WorkerPool pool, WorkerPool::Start(size, options));
  *result = new ndb_handle{
      HostedPython{.pool = std::make_shared<WorkerPool>(std::move(pool))}};
  return absl::OkStatus();
}

absl::StatusOr<WorkerPool*> PoolOf(const ndb_handle* workers) {
  NDBRIDGE_ASSIGN_OR_RETURN(const HostedPython* hosted,
                            HeldBy<HostedPython>(workers, "workers"));
  if (hosted->pool != nullptr && hosted->worker == nullptr)
    return hosted->pool.get();
  return ValueError("this needs a whole pool, as `start_workers` gives it");
}

// The body of an entry, from a function of the pool and the options.
template <class Step>
ndb_error* PoolEntry(const ndb_handle* workers, const ndb_call_options* given,
                     Step step) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(WorkerPool* const pool, PoolOf(workers));
    NDBRIDGE_ASSIGN_OR_RETURN(const CallOptions options,
                              ReadCallOptions(given));
    return step(*pool, options);
  });
}

ndb_error* ShutDown(ndb_handle* python) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(const HostedPython* hosted,
                              HeldBy<HostedPython>(python, "python"));
    if (hosted->pool != nullptr) {
      NDBRIDGE_ASSIGN_OR_RETURN(WorkerPool* const pool, PoolOf(python));
      return pool->Shutdown();
    }
    if (python->shutting_down.exchange(true))
      return RuntimeError("Python is being shut down already");
    absl::Status status = hosted->interpreter->Shutdown();
    python->shutting_down = false;
    return status;
  });
}

ndb_error* WorkerAt(const ndb_handle* workers, int32_t index,
                    ndb_handle** result) {
  return HandleEntry(result, [&]() -> absl::StatusOr<HostedPython> {
    NDBRIDGE_ASSIGN_OR_RETURN(const WorkerPool* pool, PoolOf(workers));
    NDBRIDGE_ASSIGN_OR_RETURN(const Worker* worker, pool->worker(index));
    return HostedPython{.pool = std::get<HostedPython>(workers->held).pool,
                        .worker = worker};
  });
}

int64_t ProcessIdOf(const ndb_handle* python) {
  return InPythonOf(
             python, []() -> absl::StatusOr<int64_t> { return 0; },
             [](const auto& workers) -> absl::StatusOr<int64_t> {
               NDBRIDGE_ASSIGN_OR_RETURN(const Worker* one,
                                         OnlyWorker(workers));
               return one->process_id();
             })
      .value_or(0);
}

ndb_error* ReadHealth(const ndb_handle* python, ndb_worker_health* out) {
  using Health = absl::StatusOr<WorkerHealth>;
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(CheckOutput(out, "health"));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const WorkerHealth now,
        InPythonOf(
            python, []() -> Health { return ValueError("this needs workers"); },
            [](const auto& workers) -> Health { return workers.health(); }));
    const ndb_worker_health c = {
        sizeof c,     now.size,     now.ready,
        now.running,  now.queued,   now.calls,
        now.restarts, now.replaced, NewError(now.last_failure)};
    WriteStruct(out, &c, sizeof c);
    return absl::OkStatus();
  });
}

}  // namespace

bool SetDefaultPython(const char* python) {
  if (default_python != nullptr) return true;
  if (python == nullptr) return false;
  return CatchNoMemory([&] {
           const auto* copy = new std::string(python);
           const std::string* none = nullptr;
           if (!default_python.compare_exchange_strong(none, copy)) delete copy;
           return absl::OkStatus();
         })
      .ok();
}

absl::StatusOr<const Worker*> OnlyWorker(const WorkerPool& pool) {
  const absl::Span<const Worker> each = pool.workers();
  if (each.size() == 1) return each.data();
  return ValueError("an object lives in one process, so choose one of the ",
                    each.size(), " workers of this pool");
}

void AddPythonEntries(ndb_host_api& host) {
  host.start = [](const ndb_python_options* options, ndb_handle** result) {
    return Entry([&] { return StartHere(options, result); });
  };
  host.start_workers = [](const ndb_python_options* options, int32_t size,
                          ndb_handle** result) {
    return Entry([&] { return StartInWorkers(options, size, result); });
  };
  host.shutdown = ShutDown;
  host.worker_at = WorkerAt;
  host.process_id = ProcessIdOf;
  host.health = ReadHealth;
  host.resize = [](ndb_handle* workers, int32_t size,
                   const ndb_call_options* options) {
    return PoolEntry(workers, options,
                     [&](WorkerPool& pool, const auto& limits) {
                       return pool.Resize(size, limits);
                     });
  };
  host.drain = [](ndb_handle* workers, const ndb_call_options* options) {
    return PoolEntry(workers, options,
                     [](WorkerPool& pool, const auto& limits) {
                       return pool.Drain(limits);
                     });
  };
  host.resume = [](ndb_handle* workers) {
    return PoolEntry(workers, nullptr, [](WorkerPool& pool, const auto&) {
      pool.Resume();
      return absl::OkStatus();
    });
  };
}

}  // namespace ndbridge::inline v1::internal::c
