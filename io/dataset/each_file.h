// Takes a short look at each of many files.
#pragma once

#include <algorithm>
#include <deque>
#include <future>
#include <string>
#include <vector>

#include "io/files/input_file.h"

namespace shoal {

// Calls `use(i, look(files[i]))` for each file in order, until that fails. An object store is slow
// to answer, so there `look` runs on other threads, for many files at once.
template <typename Look, typename Use>
absl::Status LookAtEachFile(const std::vector<std::string>& files, const Look& look,
                            const Use& use) {
  constexpr size_t kFilesAtOnce = 16;
  std::deque<std::future<decltype(look(files[0]))>> looks;
  for (size_t i = 0; i < files.size(); ++i, looks.pop_front()) {
    while (looks.size() < std::min(kFilesAtOnce, files.size() - i)) {
      const std::string& path = files[i + looks.size()];
      const auto launch =
          IsRemote(path) ? std::launch::async | std::launch::deferred : std::launch::deferred;
      looks.push_back(std::async(launch, [&] { return look(path); }));
    }
    SHOAL_RETURN_IF_ERROR(use(i, looks.front().get()));
  }
  return absl::OkStatus();
}

// 0 for a file that cannot be opened, which its reader reports.
inline std::vector<int64_t> BytesOfEachFile(const std::vector<std::string>& files) {
  std::vector<int64_t> bytes;
  LookAtEachFile(files, StatInputFile, [&](size_t /*place*/, const auto& stat) {
    bytes.push_back(stat.ok() ? stat->bytes : 0);
    return absl::OkStatus();
  }).IgnoreError();
  return bytes;
}

}  // namespace shoal
