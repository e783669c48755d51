// Workers and pools.

#include <memory>
#include <string>

#include "tests/cpp/headers/support.h"

namespace headers_test {
namespace {

std::string VariableAt(const ndb::WorkerPool& pool, int index,
                       const char* name) {
  const ndb::Worker worker = pool.worker(index).value();
  const auto read =
      worker.FunctionFromScript(HEADERS_SCRIPT, "variable").value();
  return read(name).value().As<std::string>().value();
}

TEST(Pool, IsResizedDrainedAndWatched) {
  ndb::PythonOptions options = WorkersOptions();
  options.environment.emplace_back("COMMON", "a=b");
  options.environment_of_each = {{{"GPU", "0"}}, {{"GPU", "1"}}};
  const ndb::WorkerPool pool = ndb::WorkerPool::Start(1, options).value();
  const ndb::Function quit = pool.FunctionFromModule("os", "_exit").value();
  const ndb::Function root = pool.FunctionFromModule("math", "isqrt").value();
  EXPECT_THAT(pool.Import("math"), Succeeds());
  ASSERT_THAT(pool.Resize(2), Succeeds());
  EXPECT_THAT(pool.Import("math"),
              Fails(NDB_CODE_INVALID_ARGUMENT, "choose one"));
  EXPECT_EQ(VariableAt(pool, 0, "GPU") + VariableAt(pool, 1, "GPU"), "01");
  EXPECT_EQ(VariableAt(pool, 1, "COMMON"), "a=b");
  EXPECT_THAT(pool.worker(2), Fails(NDB_CODE_INVALID_ARGUMENT, ""));
  EXPECT_GT(pool.worker(1).value().process_id(), 0);
  EXPECT_THAT(pool.worker(1).value().Shutdown(),
              Fails(NDB_CODE_INVALID_ARGUMENT, "whole pool"));

  EXPECT_THAT(pool.health().last_failure, Succeeds());
  EXPECT_THAT(quit(3), Fails(NDB_CODE_UNAVAILABLE, "code 3"));
  EXPECT_TRUE(Eventually([&] { return pool.health().restarts == 1; }));
  EXPECT_THAT(pool.health().last_failure,
              Fails(NDB_CODE_UNAVAILABLE, "code 3"));
  EXPECT_EQ(pool.health().size, 2);

  EXPECT_THAT(pool.Drain(), Succeeds());
  EXPECT_THAT(root(4), Fails(NDB_CODE_UNAVAILABLE, ""));
  EXPECT_THAT(pool.Resume(), Succeeds());
  EXPECT_EQ(root(4).value().As<int>().value(), 2);
  EXPECT_THAT(pool.Shutdown(), Succeeds());
  EXPECT_THAT(root(4), Fails(NDB_CODE_FAILED_PRECONDITION, "shut down"));
}

TEST(Pool, TakesItsLimitsAndOutputFromItsOptions) {
  const auto printed = std::make_shared<std::string>();
  {
    ndb::PythonOptions options = WorkersOptions();
    options.max_calls = 2;
    options.output = [printed](ndb::OutputStream, std::string_view text) {
      *printed += text;
    };
    const ndb::Worker worker = ndb::Worker::Start(options).value();
    const auto print = worker.FunctionFromModule("builtins", "print").value();
    for (int i = 0; i < 3; ++i) EXPECT_THAT(print(i), Succeeds());
    EXPECT_EQ(*printed, "0\n1\n2\n");
    EXPECT_EQ(worker.health().replaced, 1);
  }
  EXPECT_TRUE(Eventually([&] { return printed.use_count() == 1; }));
}

TEST(Pool, RefusesWrongOptions) {
  const auto refusal = [](auto change) {
    ndb::PythonOptions options;
    change(options);
    return ndb::Worker::Start(options).error();
  };
  EXPECT_THAT(refusal([](auto& options) { options.max_queued = -1; }),
              Fails(NDB_CODE_INVALID_ARGUMENT, "`max_queued` is negative"));
  EXPECT_THAT(refusal([](auto& options) { options.max_calls = -1; }),
              Fails(NDB_CODE_INVALID_ARGUMENT, "`max_calls` is negative"));
  EXPECT_THAT(refusal([](auto& options) { options.argv = {{'a', '\0'}}; }),
              Fails(NDB_CODE_INVALID_ARGUMENT, "NUL"));
  EXPECT_THAT(
      refusal([](auto& options) { options.environment = {{"A=B", ""}}; }),
      Fails(NDB_CODE_INVALID_ARGUMENT, "'='"));
  ndb::PythonOptions options;
  options.environment = {{"A", "b"}};
  EXPECT_THAT(ndb::Interpreter::Start(options),
              Fails(NDB_CODE_INVALID_ARGUMENT, "only a worker"));
}

}  // namespace
}  // namespace headers_test
