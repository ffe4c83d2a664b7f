#include "io/dataset/in_parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <new>
#include <system_error>
#include <vector>

#include "io/formats/limits.h"

namespace shoal {

absl::Status RunInParallel(size_t count, int threads,
                           absl::FunctionRef<absl::Status(size_t, absl::FunctionRef<void()>)> task,
                           absl::FunctionRef<void()> on_progress) {
  std::vector<absl::Status> results(count);
  std::atomic<size_t> next = 0;
  std::atomic<bool> has_advanced = false;
  const auto work = [&](absl::FunctionRef<void()> advance) {
    for (size_t i = next++; i < count; i = next++) {
      try {
        results[i] = task(i, advance);
      } catch (const std::bad_alloc&) {
        results[i] = ReaderOutOfMemory();
      }
      if (!results[i].ok()) next = count;
    }
  };
  std::vector<std::future<void>> workers;
  try {
    while (workers.size() < std::min<size_t>(threads, count)) {
      workers.push_back(
          std::async(std::launch::async, [&] { work([&] { has_advanced = true; }); }));
    }
  } catch (const std::system_error&) {  // The threads that did start do all the work.
    if (workers.empty()) work(on_progress);
  }
  for (std::future<void>& worker : workers) {
    while (worker.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      if (has_advanced.exchange(false)) on_progress();
    }
    worker.get();
  }
  for (const absl::Status& result : results) SHOAL_RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

}  // namespace shoal
