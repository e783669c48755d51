// A part of ndb/host.h: which Python to start, and how.

#ifndef NDBRIDGE_NDB_HOST_OPTIONS_H_
#define NDBRIDGE_NDB_HOST_OPTIONS_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndbridge/ndb/internal/catching.h"
#include "ndbridge/ndb/internal/host_table.h"
#include "ndbridge/ndb/result.h"

NDBRIDGE_BEGIN_NAMESPACE

enum class OutputStream : uint8_t { kStdout = 1, kStderr = 2 };

// What happens when a script in this process calls `signal.signal`: it raises a
// ValueError, succeeds but installs nothing, or replaces the host's handler.
enum class SignalHandlers : uint8_t { kRefuse, kIgnore, kInstall };

namespace internal {
class OptionsForTable;
}  // namespace internal

// Holds a copy of any function of an OutputStream and a std::string_view, as a
// std::function would. It is thread-compatible.
class OutputFunction {
 public:
  OutputFunction() = default;
  template <class Function,
            std::enable_if_t<
                std::is_invocable_v<Function&, OutputStream, std::string_view>,
                int> = 0>
  OutputFunction(Function function)  // NOLINT(google-explicit-constructor)
      : held_(new Holder<Function>(std::move(function))) {}
  OutputFunction(const OutputFunction& other)
      : held_(other.held_ != nullptr ? other.held_->Copy() : nullptr) {}
  OutputFunction& operator=(OutputFunction other) {
    std::swap(held_, other.held_);
    return *this;
  }
  ~OutputFunction() { delete held_; }

 private:
  friend class internal::OptionsForTable;

  struct Held {
    virtual ~Held() = default;
    virtual Held* Copy() const = 0;
    virtual void Call(OutputStream stream, std::string_view text) = 0;
  };
  template <class Function>
  struct Holder final : Held {
    explicit Holder(Function given) : function(std::move(given)) {}
    Held* Copy() const override { return new Holder(function); }
    void Call(OutputStream stream, std::string_view text) override {
      function(stream, text);
    }

    Function function;
  };

  Held* held_ = nullptr;
};

// Environment variables, written as `{{"NAME", "value"}}`.
using Variables = std::vector<std::pair<std::string, std::string>>;

// Options of Interpreter::Start, Worker::Start and WorkerPool::Start. This is a
// plain value. ndb_python_options in host.h has the details of each field. Text
// is UTF-8, and a limit that is not set has its default.
struct PythonOptions {
  // Which Python to use. Set one of these three at most. By default it is that
  // of the variable VIRTUAL_ENV, or else the one on PATH.
  std::string virtual_env = {};  // A virtual or conda environment.
  std::string python = {};       // The program.
  std::string home = {};         // A whole Python that you ship.

  // Ignores VIRTUAL_ENV, Python's own variables, and the user's site-packages.
  bool isolated = false;
  // Folders to search for modules, before those of the environment.
  std::vector<std::string> module_paths = {};
  std::vector<std::string> argv = {};  // The value of `sys.argv`.
  // Receives what scripts write to `sys.stdout` and `sys.stderr`, on one thread
  // at a time, until Shutdown has returned.
  OutputFunction output = {};
  std::optional<std::chrono::milliseconds> shutdown_limit = {};

  // Only for an Interpreter.
  bool ignore_sigpipe = true;
  SignalHandlers signal_handlers = SignalHandlers::kRefuse;

  // Only for workers. Worker `i` gets `environment`, and item `i` of the next
  // field, counting round again if there are more workers than items.
  Variables environment = {};
  std::vector<Variables> environment_of_each = {};
  std::optional<int64_t> max_queued = {};
  std::optional<int64_t> max_concurrent = {};
  // A worker is replaced after that many calls, or bytes. 0 stands for never.
  int64_t max_calls = 0;
  int64_t max_memory = 0;
  std::optional<std::chrono::milliseconds> grace = {};
  std::optional<std::chrono::milliseconds> start_limit = {};
};

namespace internal {

// PythonOptions as the table takes them. It borrows from the options.
class OptionsForTable {
 public:
  explicit OptionsForTable(const PythonOptions& options) : options_(options) {
    c_.struct_size = sizeof c_;
    c_.virtual_env = Text(options.virtual_env);
    c_.python = Text(options.python);
    c_.home = Text(options.home);
    c_.flags = (options.isolated ? NDB_PYTHON_ISOLATED : 0) |
               (options.ignore_sigpipe ? 0 : NDB_PYTHON_KEEP_SIGPIPE);
    c_.signal_handlers = static_cast<int32_t>(options.signal_handlers);
    c_.shutdown_limit_ms = Limit(options.shutdown_limit);
    c_.max_queued = Limit(options.max_queued);
    c_.max_concurrent = Limit(options.max_concurrent);
    c_.max_calls = Limit(options.max_calls);
    c_.max_memory = Limit(options.max_memory);
    c_.grace_ms = Limit(options.grace);
    c_.start_limit_ms = Limit(options.start_limit);
    size_t variables = options.environment.size();
    for (const Variables& each : options.environment_of_each)
      variables += each.size();
    const size_t lists = options.environment_of_each.size();
    next_variable_ = variables_.Allocate(variables);
    next_text_ = texts_.Allocate(options.module_paths.size() +
                                 options.argv.size() + variables + lists + 3);
    const char* const** next_list = lists_.Allocate(lists + 1);
    c_.module_paths = Add(options.module_paths);
    c_.argv = Add(options.argv);
    c_.environment = Add(options.environment);
    for (const Variables& each : options.environment_of_each)
      *next_list++ = Add(each);
    c_.environment_of_each = lists_.data();
  }
  OptionsForTable(const OptionsForTable&) = delete;

  // Loads the table that these options choose.
  Error Load() const {
    if (problem_ == nullptr) return LoadHost(&c_);
    return Host() != nullptr ? Error(NDB_VALUE_ERROR, problem_)
                             : LoadError(problem_);
  }

  // For one entry that starts Python, which takes the output function over.
  const ndb_python_options* Give() {
    if (options_.output.held_ == nullptr) return &c_;
    using Held = OutputFunction::Held;
    c_.output_context = options_.output.held_->Copy();
    c_.release_output = [](void* held) { delete static_cast<Held*>(held); };
    c_.output = [](void* held, int32_t stream, const char* text, size_t size) {
      const Error thrown = CatchAll([&] {
        static_cast<Held*>(held)->Call(static_cast<OutputStream>(stream),
                                       {text, size});
        return Error();
      });
      if (!thrown.ok())
        std::fprintf(stderr, "ndbridge: output threw: %s\n", thrown.message());
    };
    return &c_;
  }

 private:
  static int64_t Limit(std::optional<int64_t> given) {
    if (!given.has_value()) return 0;
    return *given > 0 ? *given : *given == 0 ? NDB_ZERO : INT64_MIN;
  }
  static int64_t Limit(std::optional<std::chrono::milliseconds> given) {
    if (!given.has_value()) return 0;
    return given->count() > 0 ? given->count() : NDB_ZERO;
  }

  const char* Text(const std::string& text) {
    if (CText(text).get() == nullptr) problem_ = "an option has a NUL in it";
    return text.empty() ? nullptr : text.c_str();
  }
  const char* Item(const std::string& text) {
    return Text(text) != nullptr ? text.c_str() : "";
  }
  const char* Item(const std::pair<std::string, std::string>& variable) {
    if (variable.first.find('=') != std::string::npos)
      problem_ = "the name of a variable cannot have '=' in it";
    next_variable_->append(variable.first).append("=").append(variable.second);
    return Item(*next_variable_++);
  }

  template <class T>
  const char* const* Add(const std::vector<T>& items) {
    const char* const* first = next_text_;
    for (const T& item : items) *next_text_++ = Item(item);
    ++next_text_;
    return first;
  }

  const PythonOptions& options_;
  ndb_python_options c_ = {};
  const char* problem_ = nullptr;
  Buffer<std::string> variables_;
  std::string* next_variable_;
  Buffer<const char*> texts_;
  const char** next_text_;
  Buffer<const char* const*> lists_;
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_HOST_OPTIONS_H_
