// A thread beside a pass over the data, which looks now and then at the files' sizes and times. The
// pass never waits for it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <thread>
#include <vector>

#include "io/dataset/known_file.h"
#include "kernels/runtime/status.h"

namespace shoal {

class FileWatch {
 public:
  static absl::StatusOr<std::unique_ptr<FileWatch>> Start(const std::vector<DataFile>& files);

  // Whether a file has been touched since the last call.
  bool TakeAlarm() { return alarm_.load(std::memory_order_relaxed) && alarm_.exchange(false); }

 private:
  void Watch(const std::stop_token& stop);

  std::vector<DataFile> files_;  // The thread's own, with only their sizes and times.
  std::atomic<bool> alarm_ = false;
  // A local would have the thread allocate at once, and take room that the readers may need.
  std::condition_variable_any stopped_;
  std::jthread thread_;  // Last, so that it is joined before the rest goes.
};

}  // namespace shoal
