#include "ndbridge/embed/internal/serving/serve.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "ndbridge/c_api.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/embed/internal/python_function.h"
#include "ndbridge/embed/internal/scripts.h"
#include "ndbridge/embed/internal/serving/host_link.h"
#include "ndbridge/embed/internal/serving/host_watch.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/worker/internal/messages.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::StatusOr<PyRef> ListOfNames(const Value& names) {
  NDBRIDGE_ASSIGN_OR_RETURN(const List items, names.As<List>());
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef list, Checked(PyList_New(0)));
  for (const Value& item : items) {
    NDBRIDGE_ASSIGN_OR_RETURN(const std::string name, item.As<std::string>());
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef text, NameText(name));
    NDBRIDGE_RETURN_IF_ERROR(
        CheckedCode(PyList_Append(list.get(), text.get())));
  }
  return list;
}

// It answers through the public classes, so that a worker's values and errors
// are those that the host would get in its own process.
class Server {
 public:
  Server(PyObject* prepare, HostLink& link) : prepare_(prepare), link_(link) {}

  // `request` is at its target.
  absl::StatusOr<Reply> Answer(Command command, WireReader& request,
                               const CallOptions& limits) {
    NDBRIDGE_ASSIGN_OR_RETURN(const auto target, request.Get<uint64_t>());
    if (command == Command::kObject)
      return AnswerForObject(target, request, limits);
    NDBRIDGE_ASSIGN_OR_RETURN(const size_t count, request.GetCount(1));
    absl::InlinedVector<Value, 4> values(count);
    for (Value& value : values) {
      NDBRIDGE_ASSIGN_OR_RETURN(value, request.GetValue());
    }
    return Execute(command, target, values, limits);
  }

  // The numbers are at the end, where an error in the rest cannot hide them.
  absl::Status ReleaseHandles(std::string_view request) {
    const auto last = [&](size_t bytes) {
      return WireReader(
          request.substr(request.size() - std::min(bytes, request.size())));
    };
    NDBRIDGE_ASSIGN_OR_RETURN(size_t count, last(4).Get<uint32_t>());
    for (WireReader numbers = last(4 + 8 * count); count > 0; --count) {
      NDBRIDGE_ASSIGN_OR_RETURN(const auto number, numbers.Get<uint64_t>());
      handles_.erase(number);
    }
    return absl::OkStatus();
  }

 private:
  template <class T>
  absl::StatusOr<const T*> Find(uint64_t number) const {
    const auto found = handles_.find(number);
    if (found != handles_.end() && std::holds_alternative<T>(found->second))
      return &std::get<T>(found->second);
    return absl::InternalError("the worker does not have what the host names");
  }

  template <class T>
  WireHandle Keep(T held) {
    bool is_none = false;
    if constexpr (std::is_same_v<T, Object>) is_none = held.is_none();
    handles_.emplace(++last_number_, std::move(held));
    return {last_number_, is_none};
  }

  template <class T>
  absl::StatusOr<Reply> ReplyWith(absl::StatusOr<T> held) {
    if (!held.ok()) return held.status();
    return Reply{.handles = {Keep(*std::move(held))}};
  }

  // `load` takes the sources, and completes them.
  template <class Load>
  absl::StatusOr<Reply> LoadFrom(std::string sources, Load load) {
    NDBRIDGE_ASSIGN_OR_RETURN(Reply reply, ReplyWith(load(&sources)));
    reply.value = std::move(sources);
    return reply;
  }

  // The host asks again if its caller has left before the reply.
  absl::StatusOr<Reply> Commit(uint64_t target) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Object* prepared, Find<Object>(target));
    if (prepared->get() != nullptr)
      NDBRIDGE_RETURN_IF_ERROR(CommitReload(*prepared));
    handles_[target] = Object();
    return Reply();
  }

  absl::StatusOr<Reply> Start(absl::Span<const Value> values) {
    if (values.size() != 3 ||
        values[0].As<std::string>().value_or("") != NDB_VERSION) {
      return RuntimeError("its environment has ndbridge " NDB_VERSION
                          "; install the host's release there");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef paths, ListOfNames(values[1]));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef argv, ListOfNames(values[2]));
    NDBRIDGE_RETURN_IF_ERROR(
        Checked(PyObject_CallFunctionObjArgs(prepare_, paths.get(), argv.get(),
                                             nullptr))
            .status());
    return Reply{.value = ProcessId()};
  }

  absl::StatusOr<Reply> Call(uint64_t target, absl::Span<const Value> arguments,
                             const CallOptions& limits) {
    NDBRIDGE_ASSIGN_OR_RETURN(const auto* found, Find<Function>(target));
    const auto& function =
        static_cast<const PythonFunction&>(*RepAccess::RepOf(*found));
    PyRef coroutine;
    absl::StatusOr<Value> result =
        CallPython(limits, [&] { return function.Run(arguments, &coroutine); });
    // If the call is late already, the host cancels it.
    if (coroutine) return link_.Defer(coroutine.get());
    if (!result.ok()) return result.status();
    return Reply{.value = *std::move(result)};
  }

  absl::StatusOr<Reply> Execute(Command command, uint64_t target,
                                absl::Span<const Value> values,
                                const CallOptions& limits) {
    const auto text = [&](size_t index) {
      return index < values.size()
                 ? values[index].As<std::string>().value_or("")
                 : "";
    };
    switch (command) {
      case Command::kCall:
        return Call(target, values, limits);
      case Command::kDefine:
        NDBRIDGE_RETURN_IF_ERROR(
            DefineHostProxies(link_, static_cast<uint32_t>(target), values));
        return Reply();
      case Command::kCaptureOutput:
        NDBRIDGE_RETURN_IF_ERROR(SendOutputToHost(link_));
        return Reply();
      case Command::kStart:
        return Start(values);
      case Command::kNothing:
        return Reply();
      case Command::kImport:
        return ReplyWith(Object::Import(text(0)));
      case Command::kFromBytes:
        return ReplyWith(Object::FromBytes(text(0)));
      case Command::kModuleFunction:
        return ReplyWith(CallPython(
            limits, [&] { return Function::FromModule(text(0), text(1)); }));
      case Command::kCopySources: {
        NDBRIDGE_ASSIGN_OR_RETURN(std::string sources, CopySources(text(0)));
        return Reply{.value = std::move(sources)};
      }
      case Command::kScriptFunction:
        return LoadFrom(text(1), [&](std::string* sources) {
          return ScriptFunctionFrom(text(0), text(2), sources, limits);
        });
      case Command::kLoadScript:
        return LoadFrom(text(1), [&](std::string* sources) {
          return LoadScriptFrom(text(0), sources, limits);
        });
      case Command::kCommitReload:
        return Commit(target);
      default:
        break;
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const Script* script, Find<Script>(target));
    if (command == Command::kPrepareReload) {
      return LoadFrom(text(1), [&](std::string* sources) {
        return PrepareReload(*script, sources, limits);
      });
    }
    if (command == Command::kModule) return ReplyWith(script->Module());
    return ReplyWith(script->GetFunction(text(0)));
  }

  absl::StatusOr<ObjectLike> GetArgument(WireReader& request) const {
    NDBRIDGE_ASSIGN_OR_RETURN(const auto is_object, request.Get<uint8_t>());
    if (is_object == 0) {
      NDBRIDGE_ASSIGN_OR_RETURN(Value value, request.GetValue());
      return ObjectLike(std::move(value));
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const auto number, request.Get<uint64_t>());
    NDBRIDGE_ASSIGN_OR_RETURN(const Object* object, Find<Object>(number));
    return ObjectLike(*object);
  }

  absl::StatusOr<Reply> AnswerForObject(uint64_t target, WireReader& request,
                                        const CallOptions& limits) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Object* self, Find<Object>(target));
    NDBRIDGE_ASSIGN_OR_RETURN(const auto op, request.Get<ObjectOp>());
    std::string name;
    NDBRIDGE_ASSIGN_OR_RETURN(name, request.GetText());
    NDBRIDGE_ASSIGN_OR_RETURN(size_t count, request.GetCount(1));
    std::vector<ObjectLike> arguments(count);
    for (ObjectLike& argument : arguments) {
      NDBRIDGE_ASSIGN_OR_RETURN(argument, GetArgument(request));
    }
    NDBRIDGE_ASSIGN_OR_RETURN(count, request.GetCount(1));
    Keywords keywords(count);
    for (auto& keyword : keywords) {
      NDBRIDGE_ASSIGN_OR_RETURN(keyword.first, request.GetText());
      NDBRIDGE_ASSIGN_OR_RETURN(keyword.second, GetArgument(request));
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const ObjectLike value, GetArgument(request));
    NDBRIDGE_RETURN_IF_ERROR(
        CheckReplySize(op, RepAccess::RepOf(*self)->get()));
    NDBRIDGE_ASSIGN_OR_RETURN(
        ObjectReply result,
        RepAccess::RepOf(*self)->Do({op, &name, arguments, &keywords, &value},
                                    limits));
    Reply reply = {.value = std::move(result.value)};
    for (Object& object : result.objects)
      reply.handles.push_back(Keep(std::move(object)));
    return reply;
  }

  PyObject* prepare_;
  HostLink& link_;
  std::unordered_map<uint64_t, std::variant<Object, Function, Script>> handles_;
  uint64_t last_number_ = 0;
};

}  // namespace

void ReleaseTensorsNow(Value& value) {
  std::visit(
      []<class T>(T& held) {
        if constexpr (std::is_same_v<T, Tensor>) {
          ReleaseNow(std::move(held));
        } else if constexpr (std::is_same_v<T, Dict>) {
          for (auto& entry : held) ReleaseTensorsNow(entry.second);
        } else if constexpr (std::is_base_of_v<std::vector<Value>, T>) {
          for (Value& item : held) ReleaseTensorsNow(item);
        }
      },
      static_cast<ValueVariant&>(value));
}

absl::Status ServeHost(PyObject* prepare) {
  NDBRIDGE_RETURN_IF_ERROR(OpenGateToHost(InterpreterOptions().shutdown_limit));
  NDBRIDGE_ASSIGN_OR_RETURN(HostWatch* const host, HostWatch::Start());
  static HostLink& link = *new HostLink(*host);
  results_are_replies = true;
  Server server(prepare, link);
  std::string buffer;
  for (std::optional<WireWriter> sent;;) {
    std::string_view body;
    bool interrupted = false;
    const absl::Status received = WithoutGil([&]() -> absl::Status {
      size_t done = 0;
      NDBRIDGE_ASSIGN_OR_RETURN(
          body, ReceiveMessage(host->channel(), buffer, done, WithoutLimit,
                               &interrupted));
      return absl::OkStatus();
    });
    // The host has died. Meanwhile the watch ends this process together with
    // its children, which an exit would leave running.
    if (absl::IsAborted(received))
      std::this_thread::sleep_for(std::chrono::seconds(2));
    NDBRIDGE_RETURN_IF_ERROR(received);
    sent.reset();  // The host has what the last reply lent it.
    WireReader request(body);
    NDBRIDGE_ASSIGN_OR_RETURN(const auto first, request.Get<uint8_t>());
    const auto command = static_cast<Command>(first & ~kMayBeInterrupted);
    const bool limited = (first & kMayBeInterrupted) != 0;
    if (command == Command::kQuit) return absl::OkStatus();
    NDBRIDGE_RETURN_IF_ERROR(server.ReleaseHandles(body));
    const CallOptions limits =
        limited ? host->BeginCall(interrupted) : CallOptions();
    link.SetTurn(&limits);
    absl::StatusOr<Reply> reply =
        CatchNoMemory([&] { return server.Answer(command, request, limits); });
    link.SetTurn(nullptr);
    // A script has forked, and this is the child, which must not answer too.
    if (link.is_forked()) std::_Exit(0);
    if (limited) host->EndCall();
    if (!reply.ok()) reply = Reply{reply.status()};
    WithoutGil([&] {
      return SendMessage(host->channel(), sent.emplace(MessageFor(*reply)),
                         WithoutLimit);
    }).IgnoreError();
    ReleaseTensorsNow(reply->value);
  }
}

}  // namespace ndbridge::inline v1::internal
