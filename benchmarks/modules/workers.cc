// Calls of a Worker, beside a bare socket. Round by round, it prints the
// microseconds of each row of processes.py.

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <future>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "ndbridge/embed/worker.h"

namespace nd = ndbridge;

namespace {

using Clock = std::chrono::steady_clock;

double Since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start)
      .count();
}

template <class Call>
double Median(int count, Call call, std::chrono::milliseconds pause = {}) {
  std::vector<double> times(count);
  for (double& time : times) {
    std::this_thread::sleep_for(pause);
    const auto start = Clock::now();
    call();
    time = Since(start);
  }
  std::ranges::sort(times);
  return times[count / 2];
}

// Returns a socket to a child that sends each byte back.
int StartEcho() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) std::abort();
  if (fork() != 0) return ends[0];
  close(ends[0]);
  for (char byte = 0;
       read(ends[1], &byte, 1) == 1 && write(ends[1], &byte, 1) == 1;) {
  }
  _exit(0);
}

void Echo(int socket) {
  char byte = 0;
  if (write(socket, &byte, 1) != 1 || read(socket, &byte, 1) != 1) std::abort();
}

nd::Tensor Floats(int64_t bytes, bool shared) {
  nd::Tensor tensor =
      nd::Tensor::Allocate(nd::DType::kFloat32, {bytes / 4}, {.shared = shared})
          .value();
  std::memset(tensor.view().data, 0, bytes);
  return tensor;
}

// For each call, while several threads call at once. `call` takes the number of
// its thread.
template <class Call>
double Throughput(int thread_count, int calls, Call call) {
  const auto start = Clock::now();
  std::vector<std::future<void>> threads(thread_count);
  for (int t = 0; t < thread_count; ++t) {
    threads[t] = std::async(std::launch::async, [&, t] {
      for (int i = 0; i < calls; ++i) call(t);
    });
  }
  threads.clear();
  return Since(start) / (thread_count * calls);
}

// The processor time that this process and the pool's workers use in a second
// without calls, for each worker.
double IdleTime(const nd::WorkerPool& pool) {
  std::vector<clockid_t> clocks = {CLOCK_PROCESS_CPUTIME_ID};
  for (const nd::Worker& worker : pool.workers()) {
    const auto id = static_cast<pid_t>(worker.process_id());
    if (clock_getcpuclockid(id, &clocks.emplace_back()) != 0) std::abort();
  }
  // This thread's own time does not count.
  const auto used = [&] {
    const auto read = [](clockid_t clock) {
      timespec time = {};
      clock_gettime(clock, &time);
      return 1e6 * static_cast<double>(time.tv_sec) +
             1e-3 * static_cast<double>(time.tv_nsec);
    };
    double sum = -read(CLOCK_THREAD_CPUTIME_ID);
    for (const clockid_t clock : clocks) sum += read(clock);
    return sum;
  };
  constexpr int kSeconds = 5;
  std::this_thread::sleep_for(std::chrono::seconds(1));
  const double before = used();
  std::this_thread::sleep_for(std::chrono::seconds(kSeconds));
  return std::max(used() - before, 0.0) / kSeconds /
         static_cast<double>(pool.workers().size());
}

}  // namespace

int main(int /*argc*/, char** argv) {  // NOLINT(bugprone-exception-escape)
  const int crowd = 4 * static_cast<int>(std::thread::hardware_concurrency());
  std::vector<int> sockets(crowd);
  std::ranges::generate(sockets, StartEcho);
  const nd::WorkerOptions options = {.module_paths = {argv[1]}};
  const nd::Value small = Floats(1 << 10, false);
  const nd::Value small_shared = Floats(1 << 10, true);
  const nd::Value large_shared = Floats(64 << 20, true);
  const nd::Value large = Floats(64 << 20, false);
  const nd::Value text = std::string(8 << 20, 'x');

  const nd::WorkerPool many = nd::WorkerPool::Start(crowd, options).value();
  const nd::Function any = many.FunctionFromModule("callee", "same").value();
  any(small).value();
  const double idle = IdleTime(many);

  const nd::WorkerPool pool = nd::WorkerPool::Start(2, options).value();
  const nd::Worker& worker = pool.workers()[0];
  const nd::Function same = worker.FunctionFromModule("callee", "same").value();
  const nd::Function one = worker.FunctionFromModule("callee", "spin").value();
  const nd::Function two = pool.FunctionFromModule("callee", "spin").value();
  const auto with = [&](const nd::Value& value, bool limited = false) {
    nd::CallOptions limits;
    if (limited) limits.deadline = Clock::now() + std::chrono::minutes(1);
    return [&, limits] { same.CallWith({&value, 1}, limits).value(); };
  };
  const auto bare = [&] { Echo(sockets[0]); };
  constexpr std::chrono::milliseconds kPause{1};
  for (int round = 0; round < 15; ++round) {
    for (const double time :
         {Median(2000, bare), Median(2000, with(small)),
          Median(2000, with(small, true)), Median(2000, with(small_shared)),
          Median(2000, with(large_shared)), Median(5, with(large)),
          Median(5, with(text)), Median(100, bare, kPause),
          Median(100, with(small), kPause),
          Throughput(crowd, 500, [&](int t) { Echo(sockets[t]); }),
          Throughput(crowd, 500, [&](int) { any(small).value(); }),
          Throughput(4, 10, [&](int) { one().value(); }),
          Throughput(4, 10, [&](int) { two().value(); }), idle}) {
      std::cout << time << " ";
    }
    std::cout << "\n";
  }
}
