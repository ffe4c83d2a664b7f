#include "io/dataset/file_watch.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <new>
#include <system_error>

#include "io/dataset/file_identity.h"

namespace shoal {

absl::StatusOr<std::unique_ptr<FileWatch>> FileWatch::Start(
    const std::vector<DataFile>& files) try {
  auto watch = std::make_unique<FileWatch>();
  for (const DataFile& file : files) {
    watch->files_.push_back(
        {.path = file.path, .bytes = file.bytes, .modified_us = file.modified_us});
  }
  watch->thread_ =
      std::jthread([self = watch.get()](const std::stop_token& stop) { self->Watch(stop); });
  return watch;
} catch (const std::system_error& failure) {
  return absl::ResourceExhaustedError(
      Cat("cannot start a thread to read the data: ", failure.what()));
}

void FileWatch::Watch(const std::stop_token& stop) try {
  using Clock = std::chrono::steady_clock;
  constexpr Clock::duration kLeastRest = std::chrono::seconds(1);
  constexpr int kRestPerLook = 100;  // Spares the server of a file system with many files.
  std::mutex mutex;
  std::unique_lock lock(mutex);
  for (Clock::duration rest = kLeastRest;
       !stopped_.wait_for(lock, stop, rest, [&] { return stop.stop_requested(); });) {
    const Clock::time_point start = Clock::now();
    for (size_t i = 0; i < files_.size() && !stop.stop_requested(); ++i) {
      if (UpdateStamp(files_[i])) alarm_ = true;
    }
    rest = std::max(kLeastRest, kRestPerLook * (Clock::now() - start));
  }
} catch (const std::bad_alloc&) {  // The end of the pass looks at the files again.
}

}  // namespace shoal
