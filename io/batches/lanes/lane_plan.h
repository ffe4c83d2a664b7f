// How a data set is read side by side: its files are cut into splits, which are dealt to lanes.
// A plan follows from the data and the config, and never from the ranks, threads or memory.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/formats/file_cursor.h"

namespace shoal {

inline constexpr int64_t kMaxLanes = 4096;
// What the windows of all lanes hold together under `data.shuffle: auto`.
inline constexpr int64_t kAutoWindowBytes = 256'000'000;

// A part of a file. It ends where the file's next split begins.
struct Split {
  bool operator==(const Split&) const = default;

  int32_t file = 0;  // Among the files that NameEachDayOnce leaves.
  int32_t lane = 0;
  int64_t begin = 0;    // A cut; see FilePart.
  int64_t records = 0;  // An estimate, which decides the lanes' shares of a batch.
};

// The records of a split that lie on one side of a surveyed holdout.
struct SideOfSplit {
  int64_t records = 0;  // An estimate for text under a partition folder, and 0 only for none.
  int64_t begin = 0;    // They are all among the split's records from `begin` to before `end`.
  int64_t end = 0;
  int64_t byte = 0;  // As RecordSource::next_byte, at `begin`.
};
using SplitSides = std::array<SideOfSplit, 2>;  // The training side, and then the held-out one.

struct LanePlan {
  FilePart PartOf(size_t split) const;
  // Whether it starts with the splits of `other` in their lanes, wherever their cuts lie.
  bool Continues(const LanePlan& other) const;
  // How many of `wanted` files may be open at once, for the memory that they take.
  int MostOpenFiles(int wanted) const;

  // A checkpoint stores these three.
  int64_t lanes = 1;
  int64_t window_bytes = kAutoWindowBytes;
  std::vector<Split> splits;  // In the order of the data. Every file has one that begins at 0.

  std::vector<int64_t> file_bytes;
  int64_t working_bytes = 0;  // About the memory of the largest open file.
  int64_t row_bytes = 0;      // About what a row takes of a window.

  // A HoldoutSurvey finds these two. A checkpoint stores the time, which is the data's latest.
  std::vector<SplitSides> sides;  // By split, or empty.
  std::string latest_time;
};

struct LaneRequest {
  std::optional<int64_t> lanes;  // At most so many; by default, a number that suits the data.
  bool contiguous = false;       // Each lane is one stretch of the data, and they are in order.
  // An earlier plan, whose lanes and window stay. So do its splits, which cover the first files.
  const LanePlan* base = nullptr;
};

// Checks that each file opens and has the columns of `spec` but for the group, and that they have
// rows. Reads only a sample of each.
absl::StatusOr<LanePlan> PlanLanes(
    const DataSpec& spec, const std::vector<std::string>& files, const LaneRequest& request,
    absl::FunctionRef<void()> on_progress = [] {});

// The part of PlanLanes that reads nothing.
LanePlan DealSplits(std::span<const FileSurvey> files, const LaneRequest& request);

absl::Status NoRows(const std::vector<std::string>& files);

}  // namespace shoal
