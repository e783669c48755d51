#include "ndbridge/worker/internal/remote_hosts.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/internal/c_readers.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/c_structs.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/worker/internal/host_calls.h"
#include "ndbridge/worker/internal/host_waits.h"
#include "ndbridge/worker/internal/remote_code.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

// A definition crosses as the tuple (name, doc, parameters or None). Each of
// those is (name, kind, dtype, require's bytes, shape, the name of the required
// dtype or ""), and then any default.
absl::StatusOr<Value> DescriptionOf(const HostDefinition& definition) {
  if (!definition.run)
    return ValueError("host function '", definition.name, "' is empty");
  if (!definition.parameters.has_value())
    return Tuple{definition.name, definition.doc, nullptr};
  List parameters;
  for (const HostParameter& each : *definition.parameters) {
    if (each.kind == NDB_IS_OBJECT) {
      return ValueError("parameter '", each.name, "' of ", definition.name,
                        "() takes an Object, but only values can leave a "
                        "worker's process");
    }
    const DType required = DTypeNumbered(each.require.dtype);
    Tuple fields = {each.name,
                    int64_t{each.kind},
                    int64_t{each.dtype},
                    std::string(reinterpret_cast<const char*>(&each.require),
                                sizeof each.require),
                    List(each.shape.begin(), each.shape.end()),
                    std::string(IsKnown(required) ? Info(required).name : "")};
    if (each.fallback.has_value()) fields.push_back(*each.fallback);
    parameters.emplace_back(std::move(fields));
  }
  return Tuple{definition.name, definition.doc, std::move(parameters)};
}

absl::StatusOr<Tuple> ItemsIn(const Value& value, size_t least) {
  const Tuple* fields = std::get_if<Tuple>(&value);
  if (fields != nullptr && fields->size() >= least) return *fields;
  return absl::DataLossError("a definition is malformed");
}

absl::StatusOr<HostParameter> ParameterFrom(const Value& description) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Tuple fields, ItemsIn(description, 6));
  HostParameter parameter;
  NDBRIDGE_ASSIGN_OR_RETURN(parameter.name, fields[0].As<std::string>());
  NDBRIDGE_ASSIGN_OR_RETURN(parameter.kind, fields[1].As<int32_t>());
  NDBRIDGE_ASSIGN_OR_RETURN(parameter.dtype, fields[2].As<int32_t>());
  NDBRIDGE_ASSIGN_OR_RETURN(const auto bytes, fields[3].As<std::string>());
  bytes.copy(reinterpret_cast<char*>(&parameter.require), sizeof(ndb_require));
  NDBRIDGE_ASSIGN_OR_RETURN(const List shape, fields[4].As<List>());
  for (const Value& length : shape) {
    NDBRIDGE_ASSIGN_OR_RETURN(parameter.shape.emplace_back(),
                              length.As<int64_t>());
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const auto required, fields[5].As<std::string>());
  if (!required.empty()) {
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ParseDTypeName(required));
    parameter.require.dtype = NumberOf(dtype);
  }
  if (fields.size() > 6) parameter.fallback = fields[6];
  return parameter;
}

// The worker has converted the argument already, but the host's code relies on
// it, and crossing may have changed its layout.
absl::StatusOr<Value> ArgumentFor(const HostParameter& parameter, Value given) {
  NDBRIDGE_RETURN_IF_ERROR(CheckKind(parameter.kind, parameter.dtype));
  NDBRIDGE_ASSIGN_OR_RETURN(
      Value value,
      ValueAsKind(std::move(given), parameter.kind, parameter.dtype));
  if (parameter.kind != NDB_IS_TENSOR) return value;
  ndb_require needs = parameter.require;
  if (!parameter.shape.empty()) needs.shape = parameter.shape.data();
  if (needs.copy == NDB_COPY_NEVER) needs.copy = NDB_COPY_IF_NEEDED;
  NDBRIDGE_ASSIGN_OR_RETURN(const c::FullRequire full, c::ReadRequire(&needs));
  return Conform(std::get<Tensor>(value), full.require);
}

absl::StatusOr<ObjectLike> RunDefinition(const HostDefinition& definition,
                                         Tuple given) {
  const auto& parameters = definition.parameters;
  if (parameters.has_value() && parameters->size() != given.size())
    return TypeError(definition.name, "() got a wrong number of arguments");
  std::vector<ObjectLike> arguments;
  arguments.reserve(given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    absl::StatusOr<Value> value = std::move(given[i]);
    if (parameters.has_value()) {
      value = ArgumentFor((*parameters)[i], *std::move(value));
      if (!value.ok()) {
        return TypeError(definition.name, "() argument '",
                         (*parameters)[i].name,
                         "': ", value.status().message());
      }
    }
    arguments.emplace_back(*std::move(value));
  }
  return CatchHostExceptions(definition.name,
                             [&] { return definition.run(arguments); });
}

// The host would never see a write to the copy that a script gets of memory
// that is not shared. That is harmless only if the host cannot reach the
// memory any more.
absl::Status RefuseWritesToCopies(Value& value) {
  const auto visit = []<class T>(T& held) -> absl::Status {
    if constexpr (std::is_same_v<T, Tensor>) {
      if (!held.view().writable || held.shared()) return absl::OkStatus();
      const TensorRep& rep = *TensorAccess::Get(held);
      if (rep.references != 1 || rep.tracing == Tracing::kNever) {
        NDBRIDGE_ASSIGN_OR_RETURN(held, ReadOnly(held));
      }
    } else if constexpr (std::is_same_v<T, Dict>) {
      for (auto& entry : held)
        NDBRIDGE_RETURN_IF_ERROR(RefuseWritesToCopies(entry.second));
    } else if constexpr (std::is_base_of_v<std::vector<Value>, T>) {
      for (Value& item : held)
        NDBRIDGE_RETURN_IF_ERROR(RefuseWritesToCopies(item));
    }
    return absl::OkStatus();
  };
  return std::visit(visit, static_cast<ValueVariant&>(value));
}

absl::Status OfferTo(const Slots& workers, const std::string& module,
                     std::vector<HostDefinition> definitions, bool may_join) {
  return WithSlots(workers, [&](const Slots& slots) -> absl::Status {
    ProcessPool& pool = *slots.pool;
    RemoteHosts& hosts = pool.hosts();
    NDBRIDGE_RETURN_IF_ERROR(pool.CheckMayWait(slots.slot));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const size_t offer,
        hosts.Add(slots.slot, module, std::move(definitions), may_join));
    const auto tell_each = [&]() -> absl::Status {
      const bool all = slots.slot == kAnySlot;
      const int end = all ? pool.size() : slots.slot + 1;
      for (int slot = all ? 0 : slots.slot; slot < end; ++slot) {
        const auto turn = pool.TakeTurn(slot, {}, Use::kLoad);
        if (all && turn.status() == ProcessPool::RemovedError()) break;
        NDBRIDGE_RETURN_IF_ERROR(turn.status());
        NDBRIDGE_RETURN_IF_ERROR(turn->process().TellOffers({}));
      }
      return absl::OkStatus();
    };
    return hosts.Settle(offer, CatchNoMemory(tell_each));
  });
}

template <class Workers>
absl::Status OfferOne(const Workers& workers, const std::string& module,
                      HostDefinition& definition) {
  return CatchNoMemory([&] {
    std::vector<HostDefinition> one;
    one.push_back(std::move(definition));
    return OfferTo(Slots::Of(workers), module, std::move(one),
                   /*may_join=*/true);
  });
}

}  // namespace

absl::StatusOr<std::vector<HostDefinition>> ReadDefinitions(
    absl::Span<const Value> values) {
  std::vector<HostDefinition> definitions;
  for (const Value& description : values) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Tuple fields, ItemsIn(description, 3));
    HostDefinition& definition = definitions.emplace_back();
    NDBRIDGE_ASSIGN_OR_RETURN(definition.name, fields[0].As<std::string>());
    NDBRIDGE_ASSIGN_OR_RETURN(definition.doc, fields[1].As<std::string>());
    const List* described = std::get_if<List>(&fields[2]);
    if (described == nullptr) continue;
    auto& parameters = definition.parameters.emplace();
    for (const Value& each : *described) {
      NDBRIDGE_ASSIGN_OR_RETURN(parameters.emplace_back(), ParameterFrom(each));
    }
  }
  return definitions;
}

absl::StatusOr<size_t> RemoteHosts::Add(int slot, const std::string& module,
                                        std::vector<HostDefinition> definitions,
                                        bool may_join) {
  const auto offer = std::make_shared<Offer>(
      Offer{slot, module, std::move(definitions), {module}});
  for (const HostDefinition& definition : offer->definitions) {
    NDBRIDGE_ASSIGN_OR_RETURN(offer->description.emplace_back(),
                              DescriptionOf(definition));
  }
  const auto has_module = [&](const Entry& entry) {
    return entry.offer != nullptr && entry.offer->module == module &&
           SlotsMeet(entry.offer->slot, slot);
  };
  const MutexLock lock(mutex_);
  // A worker always joins, because it may get an offer twice.
  if (!may_join && std::ranges::any_of(entries_, has_module)) {
    return absl::AlreadyExistsError(
        absl::StrCat("module '", module, "' exists already"));
  }
  entries_.push_back({offer});
  return count_++;
}

std::shared_ptr<const RemoteHosts::Offer> RemoteHosts::Find(size_t offer,
                                                            int slot) {
  const MutexLock lock(mutex_);
  if (offer >= entries_.size()) return nullptr;
  const auto& found = entries_[offer].offer;
  return found != nullptr && SlotsMeet(found->slot, slot) ? found : nullptr;
}

std::vector<Value> RemoteHosts::Describe(size_t offer, int slot) {
  const auto found = Find(offer, slot);
  return found != nullptr ? found->description : std::vector<Value>();
}

void RemoteHosts::Refuse(size_t offer, const absl::Status& error) {
  const MutexLock lock(mutex_);
  if (offer < entries_.size())
    entries_[offer].refusal.Update(WithMessage(error, error.message()));
}

absl::Status RemoteHosts::Settle(size_t offer, absl::Status status) {
  std::shared_ptr<const Offer> withdrawn;  // Dropped after the lock.
  const MutexLock lock(mutex_);
  if (offer >= entries_.size()) return status;
  status.Update(std::exchange(entries_[offer].refusal, {}));
  if (!status.ok()) withdrawn = std::move(entries_[offer].offer);
  return status;
}

Reply RemoteHosts::Answer(int slot, Reply call, bool too_late) {
  Reply answer = {.notice = {Topic::kAnswer, call.notice.number}};
  answer.error = CatchNoMemory([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(answer.value,
                              Call(slot, std::move(call), too_late));
    return RefuseWritesToCopies(answer.value);
  });
  return answer;
}

absl::StatusOr<Value> RemoteHosts::Call(int slot, Reply call, bool too_late) {
  NDBRIDGE_RETURN_IF_ERROR(call.error);
  Tuple* arguments = std::get_if<Tuple>(&call.value);
  if (arguments == nullptr) return TypeError("the arguments are malformed");
  if (call.notice.offer == kOutputOffer) return Print(*arguments);
  if (too_late) {
    return absl::CancelledError(
        "the call is late, and its caller has left, so it can no longer call "
        "host functions");
  }
  const auto offer = Find(call.notice.offer, slot);
  if (offer == nullptr || call.notice.function >= offer->definitions.size())
    return RuntimeError("the host does not offer this function");
  const WaitedFor waited_for(this, slot);
  const HostDefinition& definition = offer->definitions[call.notice.function];
  NDBRIDGE_ASSIGN_OR_RETURN(const ObjectLike result,
                            RunDefinition(definition, std::move(*arguments)));
  if (const Value* value = RepAccess::ValueOf(result)) return *value;
  return TypeError(definition.name,
                   "() returned an Object, but only values can enter a "
                   "worker's process; return its ToValue() instead");
}

absl::StatusOr<Value> RemoteHosts::Print(const Tuple& arguments) {
  if (!captures_output() || arguments.size() != 2 ||
      !std::holds_alternative<bool>(arguments[0]) ||
      !std::holds_alternative<std::string>(arguments[1])) {
    return TypeError("the output is malformed");
  }
  // Any worker of the pool may come to wait for the mutex.
  const WaitedFor waited_for(this, kAnySlot);
  const MutexLock lock(output_mutex_);
  return CatchHostExceptions("output", [&]() -> absl::StatusOr<Value> {
    output_(std::get<bool>(arguments[0]) ? OutputStream::kStderr
                                         : OutputStream::kStdout,
            std::get<std::string>(arguments[1]));
    return Value();
  });
}

absl::Status RemoteHosts::Run(std::function<void()> task) {
  struct Job {
    std::shared_ptr<RemoteHosts> hosts;
    std::function<void()> task;
  };
  const auto run = [](void* argument) {
    const std::unique_ptr<Job> job(static_cast<Job*>(argument));
    std::exchange(job->task, nullptr)();
    const MutexLock lock(job->hosts->mutex_);
    --job->hosts->tasks_;
    job->hosts->changed_.notify_all();
  };
  auto job = std::make_unique<Job>(Job{shared_from_this(), std::move(task)});
  const MutexLock lock(mutex_);
  if (!RunInBackground(run, job.get()))
    return MemoryError("cannot start a thread to listen to a worker");
  job.release();  // NOLINT(bugprone-unused-return-value)
  ++tasks_;
  return absl::OkStatus();
}

void RemoteHosts::Close() {
  std::vector<Entry> entries;  // Dropped after the lock.
  const MutexLock lock(mutex_);
  while (tasks_ != 0) changed_.wait(mutex_);
  entries.swap(entries_);
}

absl::Status DefineInWorkers(const Worker& worker, const std::string& module,
                             HostDefinition definition) {
  return OfferOne(worker, module, definition);
}

absl::Status DefineInWorkers(const WorkerPool& pool, const std::string& module,
                             HostDefinition definition) {
  return OfferOne(pool, module, definition);
}

}  // namespace internal

absl::Status Worker::AddModule(
    const std::string& name,
    std::map<std::string, HostFunction> functions) const {
  return internal::CatchNoMemory([&] {
    return internal::OfferTo({pool_, slot_}, name,
                             internal::DefinitionsOf(std::move(functions)),
                             /*may_join=*/false);
  });
}

}  // namespace ndbridge::inline v1
