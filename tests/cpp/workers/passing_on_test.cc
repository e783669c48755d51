// A worker's script passes its host's shared memory on, by `multiprocessing`.

#include "tests/cpp/workers/support.h"

namespace ndbridge::test {
namespace {

TEST(PassingOn, AHostsTensorGoesByHandleFromAScriptThatKnowsNothingOfUs) {
  const Scratch folder;
  const std::string script = folder.Write("passing.py", R"(
from multiprocessing import Pipe

def fill(array):
    here, there = Pipe()
    here.send(array)
    there.recv()[:] = 5
)");
  const Worker worker = NewWorker();
  const Tensor tensor = Filled(4, 0, /*shared=*/true);
  EXPECT_THAT(Must(worker.FunctionFromScript(script, "fill"))(tensor), IsOk());
  EXPECT_TRUE(IsAll(tensor, 5));
}

}  // namespace
}  // namespace ndbridge::test
