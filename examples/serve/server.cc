// A server loop on four threads, with two stateful models from two folders.
// While it serves, one model is edited and loaded again, and gets a request
// that never returns. With --workers each model has a process of its own, and
// one also gets a request that crashes it. Any wrong answer makes the program
// fail. Ctrl-C cancels it.

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <mutex>
#include <random>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "examples/serve/models.h"
#include "ndbridge/embed/interpreter.h"

namespace serve {
namespace {

namespace fs = std::filesystem;
namespace nd = ndbridge;
using std::chrono::milliseconds;

constexpr int kThreads = 4;
constexpr int kConversations = 3;
constexpr int kRequestsPerStage = 100;

constinit nd::Cancellation stop;

nd::CallOptions Within(milliseconds limit) {
  return {nd::CallOptions::Clock::now() + limit, &stop};
}

class Server {
 public:
  // Without `workers`, the models run in this process.
  explicit Server(const nd::WorkerPool* workers) : workers_(workers) {}

  // `tally_folder` is edited.
  absl::Status Run(const fs::path& chat_folder, const fs::path& tally_folder,
                   const std::string& weights) {
    Say("loading the models\n");
    RETURN_IF_ERROR(chat_.Load(WorkerAt(0), chat_folder, weights));
    RETURN_IF_ERROR(tally_.Load(WorkerAt(1), tally_folder));
    std::vector<std::thread> threads(kThreads);
    for (std::thread& thread : threads)
      thread = std::thread([this] { Check(Loop()); });
    Check(Operate(tally_folder / "settings.py"));
    done_ = true;
    for (std::thread& thread : threads) thread.join();
    RETURN_IF_ERROR(failure_);
    RETURN_IF_ERROR(tally_.CheckTotals());
    Say(absl::StrCat(kThreads, " threads served ", kConversations,
                     " conversations and ", answered_.load(),
                     " other requests; every answer was right\n"));
    return absl::OkStatus();
  }

 private:
  const nd::Worker* WorkerAt(int index) const {
    return workers_ != nullptr ? &workers_->workers()[index] : nullptr;
  }

  // The requests are made up here, where a real server would read them.
  absl::Status Loop() {
    while (!done_) {
      const int request = next_request_++;
      if (request < kConversations - 1 || late_conversation_.exchange(false)) {
        const int number = conversations_begun_++;
        ASSIGN_OR_RETURN(said,
                         chat_.Converse(number, Within(milliseconds(600'000))));
        Say(absl::StrCat("conversation ", number, ":\n", *said));
        ++conversations_ended_;
      } else if (endless_request_.exchange(false)) {
        const absl::Status status = tally_.Hang(Within(milliseconds(500)));
        if (!absl::IsDeadlineExceeded(status)) {
          return status.ok() ? absl::InternalError("the endless call returned")
                             : status;
        }
        Say("a call that never returns was stopped at its deadline\n");
        outlived_ = true;
      } else {
        const int64_t least_gain = gain_;
        ASSIGN_OR_RETURN(
            gain, tally_.Add(request % 100, Within(milliseconds(60'000))));
        if (*gain < least_gain)
          return absl::InternalError("an old model answered");
        ++answered_;
        std::this_thread::sleep_for(milliseconds(2));
      }
    }
    return absl::OkStatus();
  }

  // What an operator does to the running server.
  absl::Status Operate(const fs::path& settings) {
    LetRequestsPass();
    std::ofstream(settings) << "GAIN = (\n";
    if (!nd::IsPythonError(tally_.Reload(), "SyntaxError"))
      return absl::InternalError("a broken edit was not refused");
    Say("a broken edit was refused, and the old model serves on\n");
    LetRequestsPass();
    std::ofstream(settings) << "GAIN = 3\n";
    RETURN_IF_ERROR(tally_.Reload());
    gain_ = 3;
    Say("the edited model was loaded under load\n");
    endless_request_ = true;
    WaitUntil([&] { return outlived_.load(); });
    late_conversation_ = true;
    LetRequestsPass();
    if (workers_ != nullptr) {
      const absl::Status status = tally_.Crash();
      if (!absl::IsUnavailable(status)) {
        return status.ok() ? absl::InternalError("the wild read returned")
                           : status;
      }
      const std::string story(status.message());
      Say(absl::StrCat("one request failed, and the rest go on: ",
                       story.substr(0, story.find(';')), "\n"));
      LetRequestsPass();
    }
    WaitUntil([&] { return conversations_ended_ == kConversations; });
    return absl::OkStatus();
  }

  template <class Condition>
  void WaitUntil(Condition condition) {
    while (!condition() && !stop.cancelled())
      std::this_thread::sleep_for(milliseconds(5));
  }
  void LetRequestsPass() {
    WaitUntil([&, goal = answered_ + kRequestsPerStage] {
      return answered_ >= goal;
    });
  }

  // The first error stops the server.
  void Check(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    failure_.Update(status);
    if (!status.ok()) stop.Cancel();
  }
  void Say(const std::string& text) {
    const std::lock_guard lock(mutex_);
    std::cout << text << std::flush;
  }

  const nd::WorkerPool* workers_;
  ChatModel chat_;
  TallyModel tally_;
  std::atomic<int64_t> gain_ = 1;
  std::atomic<int> next_request_ = 0;
  std::atomic<int> answered_ = 0;
  std::atomic<int> conversations_begun_ = 0;
  std::atomic<int> conversations_ended_ = 0;
  std::atomic<bool> late_conversation_ = false;
  std::atomic<bool> endless_request_ = false;
  std::atomic<bool> outlived_ = false;
  std::atomic<bool> done_ = false;
  std::mutex mutex_;
  absl::Status failure_;
};

absl::Status Serve(const fs::path& models, const std::string& weights,
                   const fs::path& scratch, bool in_workers) {
  std::error_code not_copied;
  fs::copy(models / "tally", scratch, not_copied);
  if (not_copied) {
    return absl::NotFoundError(
        absl::StrCat((models / "tally").string(), ": ", not_copied.message()));
  }
  const auto run = [&](const nd::WorkerPool* workers) -> absl::Status {
    // A second Ctrl-C ends the process, also while the models are loading.
    std::signal(SIGINT, [](int number) {
      stop.Cancel();
      std::signal(number, SIG_DFL);
    });
    RETURN_IF_ERROR(Server(workers).Run(models / "chat", scratch, weights));
    return stop.cancelled() ? absl::CancelledError("the server was cancelled")
                            : absl::OkStatus();
  };
  if (in_workers) {
    auto workers = nd::WorkerPool::Start(2);
    RETURN_IF_ERROR(workers.status());
    RETURN_IF_ERROR(run(&*workers));
    return workers->Shutdown();
  }
  auto python =
      nd::Interpreter::Start({.signal_handlers = nd::SignalHandlers::kIgnore});
  RETURN_IF_ERROR(python.status());
  RETURN_IF_ERROR(run(nullptr));
  return python->Shutdown();
}

}  // namespace
}  // namespace serve

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool in_workers = std::erase(arguments, "--workers") != 0;
  if (arguments.empty() || arguments.size() > 2) {
    std::cerr
        << "usage: example_server FOLDER [--workers] [WEIGHTS]\n"
           "FOLDER has the folders chat and tally. WEIGHTS names a Hugging "
           "Face model, or its folder.\n";
    return 2;
  }
  const auto scratch = std::filesystem::temp_directory_path() /
                       absl::StrCat("ndbridge-tally-", std::random_device()());
  arguments.resize(2);
  const absl::Status status =
      serve::Serve(arguments[0], arguments[1], scratch, in_workers);
  std::filesystem::remove_all(scratch);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
