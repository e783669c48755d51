// A process has one Python, so this checks what comes before and after it too.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <random>
#include <string>

#include "tests/cpp/headers/support.h"

namespace headers_test {
namespace {

const std::filesystem::path& Folder() {
  static const std::filesystem::path kFolder =
      ::testing::TempDir() + "headers" + std::to_string(std::random_device()());
  return kFolder;
}

const ndb::Interpreter* here = nullptr;
const ndb::Worker* worker = nullptr;

class Pythons : public ::testing::Environment {
 public:
  void SetUp() override {
    std::filesystem::create_directories(Folder());
    const ndb::Value early = "made too soon";
    EXPECT_THAT(ndb::Function()(),
                Fails(NDB_CODE_FAILED_PRECONDITION, "start Python first"));
    ndb::PythonOptions options;
    options.python = (Folder() / "missing").string();
    const ndb::Error missing = ndb::Interpreter::Start(options).error();
    EXPECT_THAT(ndb::Error(missing),
                Fails(NDB_CODE_FAILED_PRECONDITION, "missing"));
    options.python = WORKER_PYTHON;
    options.argv = {"host", ""};
    options.module_paths = {Folder().string()};
    options.output = [held = held_](ndb::OutputStream stream,
                                    std::string_view text) {
      Printed() += stream == ndb::OutputStream::kStderr ? "!" : "";
      Printed() += text;
    };
    here = &interpreter_.emplace(ndb::Interpreter::Start(options).value());
    worker = &worker_.emplace(ndb::Worker::Start(WorkersOptions()).value());
    EXPECT_THAT(here->ObjectFrom(early),
                Fails(NDB_CODE_INVALID_ARGUMENT, "before Python was started"));
  }

  void TearDown() override {
    const auto ones = here->FunctionFromModule("numpy", "ones").value();
    const auto remote = worker->Import("math").value();
    const auto kept = ones(3).value().As<ndb::Array<const double>>().value();
    EXPECT_THAT(here->Shutdown(), Succeeds());
    EXPECT_THAT(ones(3), Fails(NDB_CODE_FAILED_PRECONDITION, ""));
    EXPECT_THAT(ndb::Interpreter::Start(),
                Fails(NDB_CODE_FAILED_PRECONDITION, ""));
    EXPECT_EQ(kept.data()[2], 1);
    EXPECT_THAT(remote.Attribute("pi"), Succeeds());
    worker_.reset();
    EXPECT_THAT(remote.Attribute("pi"),
                Fails(NDB_CODE_FAILED_PRECONDITION, ""));
    interpreter_.reset();
    EXPECT_TRUE(Eventually([&] { return held_.use_count() == 1; }));
    std::filesystem::remove_all(Folder());
  }

 private:
  const std::shared_ptr<int> held_ = std::make_shared<int>();  // By `output`.
  std::optional<ndb::Interpreter> interpreter_;
  std::optional<ndb::Worker> worker_;
};

}  // namespace

ndb::PythonOptions WorkersOptions() {
  ndb::PythonOptions options;
  if (const std::string preload = WORKER_PRELOAD; !preload.empty()) {
    const char* given = std::getenv("TSAN_OPTIONS");
    options.environment = {
        {"LD_PRELOAD", preload},
        {"ASAN_OPTIONS", "detect_leaks=0:handle_segv=0"},
        {"TSAN_OPTIONS",
         std::string(given != nullptr ? given : "") +
             ":handle_segv=0:die_after_fork=0:halt_on_error=1"}};
  }
  return options;
}

const ndb::Interpreter& Here() { return *here; }

std::string& Printed() {
  static std::string printed;
  return printed;
}

std::string WriteFile(const std::string& name, const std::string& text) {
  std::ofstream(Folder() / name) << text;
  return (Folder() / name).string();
}

const ndb::Python& Anywhere::python() {
  if (InWorker()) return *worker;
  return *here;
}

INSTANTIATE_TEST_SUITE_P(In, Anywhere, ::testing::Bool(), [](const auto& each) {
  return each.param ? "Worker" : "Process";
});

}  // namespace headers_test

// A thread that outlives Python leaks the record of its state, on purpose.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char*
__lsan_default_suppressions() {
  return "leak:KeepThreadState\n";
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

int main(int argc, char** argv) {
  ::testing::InitGoogleMock(&argc, argv);
  ::testing::AddGlobalTestEnvironment(new headers_test::Pythons);
  return RUN_ALL_TESTS();
}
