// Puts results that come from contiguous lanes side by side back in the order of the data. Those of
// the first lane pass at once. The others wait, past a megabyte each in a temporary file.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/files/temporary_file.h"
#include "kernels/runtime/status.h"

namespace shoal {

class LaneSorter {
 public:
  // The sink gets one or more whole results at a time.
  explicit LaneSorter(std::function<absl::Status(std::string_view)> sink)
      : sink_(std::move(sink)) {}

  absl::Status Add(int64_t lane, std::string_view result);
  absl::Status Finish(absl::FunctionRef<void()> on_progress);

 private:
  struct Waiting {
    std::vector<std::pair<int64_t, size_t>> spilled;  // Offsets and sizes in the file.
    std::string latest;
  };

  absl::Status Spill(Waiting& lane);

  const std::function<absl::Status(std::string_view)> sink_;
  std::map<int64_t, Waiting> lanes_;
  TemporaryFile file_;
};

}  // namespace shoal
