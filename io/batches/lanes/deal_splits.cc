// Splits go in the order of the data to the lane that has the fewest records so far, and are cut to
// fill it up to the next round. So all lanes move through the data together, and end together.
#include <algorithm>
#include <bit>
#include <cmath>

#include "io/batches/lanes/lane_plan.h"
#include "kernels/runtime/host_device.h"

namespace shoal {
namespace {

constexpr int64_t kLeastBytesForLanes = 64'000'000;
constexpr int64_t kLeastAutoLanes = 16;
constexpr int64_t kMostAutoLanes = 128;
constexpr int64_t kBytesPerAutoLane = 1'000'000'000;
constexpr int64_t kMostOpenBytes = 2'000'000'000;
// Opening a split costs a few reads. Smaller ones are only for the sake of having a few rounds.
constexpr int64_t kUsualSplitBytes = 32'000'000;
constexpr int64_t kLeastSplitBytes = 8'000'000;
constexpr int64_t kLeastRounds = 4;
constexpr int64_t kMostCuts = 1 << 14;

int64_t ChooseLanes(int64_t bytes, int64_t working_bytes) {
  if (bytes < kLeastBytesForLanes) return 1;
  int64_t lanes = std::clamp<int64_t>(std::bit_floor<uint64_t>(bytes / kBytesPerAutoLane),
                                      kLeastAutoLanes, kMostAutoLanes);
  while (lanes > 1 && lanes * working_bytes > kMostOpenBytes) lanes /= 2;
  return lanes;
}

int64_t ChooseRounds(int64_t bytes, int64_t lanes) {
  const int64_t rounds = std::max(CeilDiv(bytes, lanes * kUsualSplitBytes),
                                  std::min(kLeastRounds, bytes / (lanes * kLeastSplitBytes)));
  return std::clamp<int64_t>(rounds, 1, kMostCuts / lanes);
}

class Dealer {
 public:
  Dealer(int64_t lanes, int64_t round_records, bool contiguous, std::vector<Split>& splits)
      : loads_(lanes), round_(round_records), contiguous_(contiguous), splits_(splits) {
    for (const Split& split : splits) loads_[split.lane] += split.records;
  }

  void Deal(int32_t number, const FileSurvey& file) {
    const double units_per_record = static_cast<double>(file.extent) / std::max(file.records, 1L);
    const auto cut_at = [&](int64_t record) { return std::llround(record * units_per_record); };
    int64_t dealt = 0;
    do {
      const int32_t lane = NextLane();
      const int64_t end = EndOfSplit(file, dealt, dealt + Room(lane));
      splits_.push_back({number, lane, cut_at(dealt), end - dealt});
      loads_[lane] += end - dealt;
      total_ += end - dealt;
      dealt = end;
    } while (dealt < file.records);
  }

 private:
  // A lane that is this near to the end of a round has ended it.
  int64_t slack() const { return round_ / 256; }

  int32_t NextLane() const {
    if (contiguous_) return std::min((total_ + slack()) / round_, std::ssize(loads_) - 1);
    // Odd rounds go backwards, so that no lane always gets the earliest rows.
    const auto least = std::ranges::min_element(loads_);
    if ((*least + slack()) / round_ % 2 == 0) return least - loads_.begin();
    return loads_.rend() - std::min_element(loads_.rbegin(), loads_.rend()) - 1;
  }

  int64_t Room(int32_t lane) const {
    const int64_t load = contiguous_ ? total_ : loads_[lane];
    return ((load + slack()) / round_ + 1) * round_ - load;
  }

  // The record near `wanted`, and after `begin`, at which the file can be cut or ends.
  int64_t EndOfSplit(const FileSurvey& file, int64_t begin, int64_t wanted) const {
    if (loads_.size() == 1 || wanted + slack() >= file.records) return file.records;
    if (!file.cuts) return wanted;
    const auto after = std::ranges::lower_bound(*file.cuts, wanted);
    const int64_t later = after == file.cuts->end() ? file.records : *after;
    const int64_t earlier = after == file.cuts->begin() ? 0 : after[-1];
    return earlier > begin && wanted - earlier < later - wanted ? earlier : later;
  }

  std::vector<int64_t> loads_;  // The records of each lane.
  int64_t total_ = 0;
  const int64_t round_;
  const bool contiguous_;
  std::vector<Split>& splits_;
};

// Numbers the lanes that have got records in their order, and gives empty files to the first.
void DropEmptyLanes(LanePlan& plan) {
  std::vector<int32_t> numbers(plan.lanes);
  for (const Split& split : plan.splits) numbers[split.lane] |= split.records > 0 ? 1 : 0;
  int32_t count = 0;
  for (int32_t& number : numbers) number = number == 0 ? 0 : count++;
  for (Split& split : plan.splits) split.lane = numbers[split.lane];
  plan.lanes = std::max(count, 1);
}

}  // namespace

FilePart LanePlan::PartOf(size_t split) const {
  FilePart part = {.begin = splits[split].begin};
  for (size_t i = split + 1; i < splits.size() && splits[i].file == splits[split].file; ++i) {
    part.later_cuts.push_back(splits[i].begin);
  }
  return part;
}

bool LanePlan::Continues(const LanePlan& other) const {
  const auto alike = [](const Split& a, const Split& b) {
    return a.file == b.file && a.lane == b.lane;
  };
  const bool starts_alike =
      std::ranges::mismatch(splits, other.splits, alike).in2 == other.splits.end();
  return lanes == other.lanes && (lanes == 1 || starts_alike);
}

int LanePlan::MostOpenFiles(int wanted) const {
  return std::clamp<int64_t>(kMostOpenBytes / (working_bytes + 1), 1, wanted);
}

LanePlan DealSplits(std::span<const FileSurvey> files, const LaneRequest& request) {
  LanePlan plan = request.base != nullptr ? *request.base : LanePlan();
  plan.file_bytes.clear();
  plan.sides.clear();
  int64_t bytes = 0;
  int64_t records = 0;
  for (const FileSurvey& file : files) {
    plan.file_bytes.push_back(file.bytes);
    plan.working_bytes = std::max(plan.working_bytes, file.working_bytes);
    bytes += file.bytes;
    records += file.records;
  }
  if (request.base == nullptr) {
    plan.lanes = request.lanes.value_or(ChooseLanes(bytes, plan.working_bytes));
  }
  std::erase_if(plan.splits, [&](const Split& split) {
    return plan.lanes == 1 || split.file >= std::ssize(files);
  });
  const int64_t rounds = request.contiguous ? 1 : ChooseRounds(bytes, plan.lanes);
  Dealer dealer(plan.lanes, std::max<int64_t>(1, CeilDiv(records, plan.lanes * rounds)),
                request.contiguous, plan.splits);
  const int32_t first = plan.splits.empty() ? 0 : plan.splits.back().file + 1;
  for (int32_t file = first; file < std::ssize(files); ++file) dealer.Deal(file, files[file]);
  if (first == 0) DropEmptyLanes(plan);
  return plan;
}

}  // namespace shoal
