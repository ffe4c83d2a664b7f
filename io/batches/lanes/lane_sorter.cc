#include "io/batches/lanes/lane_sorter.h"

#include <span>

namespace shoal {

absl::Status LaneSorter::Add(int64_t lane, std::string_view result) {
  constexpr size_t kMostInMemory = 1 << 20;
  if (lane == 0) return sink_(result);
  Waiting& waiting = lanes_[lane];
  waiting.latest += result;
  return waiting.latest.size() < kMostInMemory ? absl::OkStatus() : Spill(waiting);
}

absl::Status LaneSorter::Spill(Waiting& lane) {
  SHOAL_ASSIGN_OR_RETURN(const int64_t offset, file_.Append(std::as_bytes(std::span(lane.latest))));
  lane.spilled.emplace_back(offset, lane.latest.size());
  lane.latest.clear();
  return absl::OkStatus();
}

absl::Status LaneSorter::Finish(absl::FunctionRef<void()> on_progress) {
  std::string results;
  for (const auto& [number, lane] : lanes_) {
    for (const auto& [offset, size] : lane.spilled) {
      results.resize(size);
      SHOAL_RETURN_IF_ERROR(file_.Read(offset, std::as_writable_bytes(std::span(results))));
      SHOAL_RETURN_IF_ERROR(sink_(results));
      on_progress();
    }
    SHOAL_RETURN_IF_ERROR(sink_(lane.latest));
  }
  return absl::OkStatus();
}

}  // namespace shoal
