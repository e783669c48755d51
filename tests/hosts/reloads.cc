// Scripts that are loaded again. As in scenarios.cc, each test runs in a
// process of its own.

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/embed/script.h"
#include "tests/hosts/support.h"
#include "tests/platform/system.h"

namespace ndbridge::test {
namespace {

constexpr char kServing[] = R"(
from __future__ import annotations
import sys, typing
import utils
from bare import module
from parts import piece

class Model:
    config: utils.Config

    def versions(self):
        import utils as late
        from parts.piece import sibling
        assert late is utils
        assert sys.modules[__name__].Model is Model
        hinted = typing.get_type_hints(Model)["config"].version
        return VERSION, late.VERSION, sibling(), module.VERSION, hinted

def versions():
    return Model().versions()
)";

class ScratchFolder {
 public:
  explicit ScratchFolder(const char* name)
      : path_(std::filesystem::temp_directory_path() /
              absl::StrCat("ndbridge ", name, " ", ThisProcess())) {
    create_directories(path_ / "parts");
    create_directories(path_ / "bare");
  }
  ~ScratchFolder() { remove_all(path_); }

  void Write(const char* file, const std::string& text) const {
    std::ofstream(path_ / file) << text;
  }

  // Edits come within a second and keep the size, which fools __pycache__.
  void WriteVersion(int number, const std::string& more = "") const {
    const std::string version = absl::StrCat("VERSION = ", number, "\n");
    Write("utils.py", version + "class Config: version = VERSION\n");
    Write("parts/__init__.py", version);
    Write("parts/piece.py",
          "def sibling():\n from . import VERSION\n return VERSION\n");
    Write("bare/module.py", version);
    Write("model.py", kServing + version + more);
  }

  std::string script() const { return internal::TextOf(path_ / "model.py"); }

 private:
  std::filesystem::path path_;
};

// The number of the version that answered, whose modules must all agree.
int64_t VersionIn(const Value& answer) {
  const Tuple numbers = Must(answer.As<Tuple>());
  for (const Value& number : numbers)
    EXPECT_EQ(Must(number.As<int64_t>()), Must(numbers[0].As<int64_t>()));
  return Must(numbers[0].As<int64_t>());
}

TEST(Host, ReloadsAScriptWithItsSiblings) {
  const Interpreter python = Must(Interpreter::Start());
  const ScratchFolder folder("first");
  const ScratchFolder other("second");
  folder.WriteVersion(1);
  other.WriteVersion(7);
  const Script script = Must(Script::Load(folder.script()));
  const Function theirs =
      Must(Must(Script::Load(other.script())).GetFunction("versions"));
  const Function versions = Must(script.GetFunction("versions"));
  const Object old_model = Must(Must(script.Module()).CallMethod("Model"));
  EXPECT_EQ(VersionIn(Must(versions())), 1);

  folder.WriteVersion(2);
  ASSERT_THAT(script.Reload(), IsOk());
  EXPECT_EQ(VersionIn(Must(versions())), 2);
  EXPECT_EQ(VersionIn(Must(Must(old_model.CallMethod("versions")).ToValue())),
            1);
  EXPECT_EQ(VersionIn(Must(theirs())), 7);

  const auto fails = [&](const char* more, const char* text,
                         const CallOptions& options = {}) {
    folder.WriteVersion(3, more);
    EXPECT_THAT(script.Reload(options), FailsWith(text));
    EXPECT_EQ(VersionIn(Must(versions())), 2);
  };
  fails("def broken(", "SyntaxError");
  fails("raise SystemExit(1)", "SystemExit");
  fails("del versions", "model.py has no 'versions'; the host has got that");
  fails("versions = 3", "not a callable");
  fails("while True: pass", "deadline", Within(300));
  std::filesystem::remove(internal::PathOf(folder.script()));
  EXPECT_TRUE(absl::IsNotFound(script.Reload()));
  folder.WriteVersion(4);
  ASSERT_THAT(script.Reload(), IsOk());
  EXPECT_EQ(VersionIn(Must(versions())), 4);
  EXPECT_EQ(VersionIn(Must(Must(old_model.CallMethod("versions")).ToValue())),
            1);

  EXPECT_THAT(script.GetFunction("nothing"), FailsWith("has no 'nothing'"));
  EXPECT_THAT(Script::Load("no such.py"), FailsWith("no such.py"));
  EXPECT_THAT(Script::Load(folder.script() + '\0'), FailsWith("NUL"));
  folder.WriteVersion(5);
  EXPECT_EQ(VersionIn(Must(
                Must(Function::FromScript(folder.script(), "versions"))())),
            5);
  EXPECT_EQ(VersionIn(Must(versions())), 4);
}

TEST(Host, ReloadsWhileCallsAreInFlight) {
  const Interpreter python = Must(Interpreter::Start());
  const ScratchFolder folder("busy");
  folder.WriteVersion(10);
  const Script script = Must(Script::Load(folder.script()));
  const Function versions = Must(script.GetFunction("versions"));
  const Object old_model = Must(Must(script.Module()).CallMethod("Model"));
  Must(Must(Object::Import("sys")).CallMethod("setswitchinterval", {1e-5}));
  std::atomic<bool> done = false;
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int64_t last = 0; !done;) {
        const int64_t version = VersionIn(Must(versions()));
        ASSERT_GE(version, std::exchange(last, version));
        ASSERT_EQ(
            VersionIn(Must(Must(old_model.CallMethod("versions")).ToValue())),
            10);
      }
    });
  }
  for (int version = 11; version < 31; ++version) {
    folder.WriteVersion(version, version % 4 == 0 ? "1 / 0" : "");
    EXPECT_EQ(script.Reload().ok(), version % 4 != 0);
  }
  done = true;
  EXPECT_EQ(VersionIn(Must(versions())), 30);
}

TEST(Host, OldVersionsOfAScriptAreFreed) {
  const Interpreter python = Must(Interpreter::Start());
  const Object sys = Must(Object::Import("sys"));
  const Object alive = Must(Models().Attribute("Model.alive"));
  const ScratchFolder folder("freed");
  folder.WriteVersion(1, "utils.weights = sys.modules['models'].Model('big')");
  const auto sizes = [&] {
    return std::pair(Must(Must(sys.Attribute("modules")).Length()),
                     Must(Must(sys.Attribute("path")).Length()));
  };
  {
    const Script script = Must(Script::Load(folder.script()));
    const auto before = sizes();
    for (int i = 0; i < 5; ++i) ASSERT_THAT(script.Reload(), IsOk());
    EXPECT_LE(Must(alive.Length()), 3);
    Must(Must(Object::Import("gc")).CallMethod("collect"));
    EXPECT_EQ(sizes(), before);
  }
  while (Must(alive.Length()) != 0)
    Must(Must(Object::Import("gc")).CallMethod("collect"));
}

TEST(Host, AScriptsVersionsPickle) {
  const Interpreter python = Must(Interpreter::Start());
  const ScratchFolder folder("pickles");
  const ScratchFolder other("more pickles");
  // The first is a pickle that plain Python wrote.
  const std::string more = R"(
import multiprocessing, pickle, pkgutil
def by_plain_name(rounds):
    for _ in range(rounds):
        assert pickle.loads(b"cutils\nConfig\n.") is utils.Config
        assert pickle.loads(b"cparts.piece\nsibling\n.") is piece.sibling
    assert pkgutil.resolve_name("utils:Config") is utils.Config
if multiprocessing.parent_process() is None:
    by_plain_name(1)
def dump(): return pickle.dumps(utils.Config())
def load(data): return pickle.loads(data).version
def in_a_child():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(versions).get(50)
)";
  folder.WriteVersion(1, more);
  other.WriteVersion(7, more);
  const Script script = Must(Script::Load(folder.script()));
  {
    const Script theirs = Must(Script::Load(other.script()));
    Must(Must(Object::Import("sys")).CallMethod("setswitchinterval", {1e-5}));
    const auto unpickle = [](const Script& which) {
      EXPECT_THAT(Must(which.Module()).CallMethod("by_plain_name", {2000}),
                  IsOk());
    };
    const std::jthread first(unpickle, script);
    const std::jthread second(unpickle, theirs);
  }
  const Object old_module = Must(script.Module());
  const Object state = Must(old_module.CallMethod("dump"));
  folder.WriteVersion(2, more);
  ASSERT_THAT(script.Reload(), IsOk());
  const auto load = [&] {
    return Get<int64_t>(Must(script.Module()).CallMethod("load", {state}));
  };
  // A pickle gets the current class, although the old one is still alive.
  EXPECT_EQ(load(), 2);
  EXPECT_EQ(VersionIn(Must(Must(script.GetFunction("in_a_child"))())), 2);
}

}  // namespace
}  // namespace ndbridge::test
