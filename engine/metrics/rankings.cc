#include "engine/metrics/rankings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

#include "engine/cluster/in_step.h"
#include "kernels/runtime/batch.h"
#include "kernels/runtime/random.h"

namespace shoal {
namespace {

constexpr int64_t kNdcgDepth = 10;

// The sum of 1 / log2(place + 1) over the first places, as far as NDCG looks.
double DiscountOfFirst(int64_t places) {
  static const auto sums = [] {
    std::array<double, kNdcgDepth + 1> running = {};
    for (int place = 1; place <= kNdcgDepth; ++place) {
      running[place] = running[place - 1] + 1 / std::log2(place + 1);
    }
    return running;
  }();
  return sums[std::min(places, kNdcgDepth)];
}

// One ranking, whose rows come from the highest score down.
class RankingTally {
 public:
  explicit RankingTally(const RankedRow& first) : group_(first.group), part_(first.part) {}

  bool Has(const RankedRow& row) const { return row.group == group_ && row.part == part_; }

  void Add(const RankedRow& row) {
    if (row.score != tie_.score) CloseTie();
    const double positive = double{row.weight} * row.label;
    tie_ = {row.score, tie_.rows + 1, tie_.labels + row.label, tie_.positive + positive,
            tie_.negative + (row.weight - positive)};
    if (row.label <= best_labels_.back()) return;
    best_labels_.back() = row.label;
    std::rotate(
        std::upper_bound(best_labels_.begin(), best_labels_.end() - 1, row.label, std::greater<>()),
        best_labels_.end() - 1, best_labels_.end());
  }

  void Finish(std::span<TaskSums> sums) {
    CloseTie();
    if (group_ == kNoGroup) {
      sums[part_].curve = curve_;
      return;
    }
    GroupSums& groups = sums[part_].groups;
    if (const std::optional<double> auc = curve_.Auc()) {
      groups.auc += *auc * (curve_.positives + curve_.negatives);
      groups.auc_weight += curve_.positives + curve_.negatives;
    }
    double ideal = 0;
    for (int i = 0; i < kNdcgDepth && best_labels_[i] > 0; ++i) {
      ideal += best_labels_[i] * (DiscountOfFirst(i + 1) - DiscountOfFirst(i));
    }
    if (ideal == 0) return;
    groups.ndcg += gain_ / ideal;
    ++groups.ndcg_groups;
  }

 private:
  // The latest rows, which have one score.
  struct Tie {
    float score = 0;
    int64_t rows = 0;
    double labels = 0;
    double positive = 0;
    double negative = 0;
  };

  // Each place of a tie gains the tie's mean label.
  void CloseTie() {
    if (tie_.rows == 0) return;
    curve_.Add(tie_.positive, tie_.negative);
    gain_ += tie_.labels / static_cast<double>(tie_.rows) *
             (DiscountOfFirst(places_ + tie_.rows) - DiscountOfFirst(places_));
    places_ += tie_.rows;
    tie_ = {};
  }

  uint64_t group_;
  uint32_t part_;
  Tie tie_;
  CurveSums curve_;
  int64_t places_ = 0;
  double gain_ = 0;
  std::array<float, kNdcgDepth> best_labels_ = {};  // The highest first.
};

// Returns the rows of all ranks whose rankings belong to this one.
std::vector<RankedRow> SendToOwners(const World& world, std::span<const RankedRow> rows) {
  constexpr int64_t kRowBytes = sizeof(RankedRow);
  const auto owner = [&](const RankedRow& row) {
    return RandomBits(row.group, row.part) % world.size();
  };
  std::vector<int64_t> sent(world.size());
  for (const RankedRow& row : rows) sent[owner(row)] += kRowBytes;
  std::vector<int64_t> ends(world.size());
  std::exclusive_scan(sent.begin(), sent.end(), ends.begin(), int64_t{0});
  std::vector<RankedRow> by_owner(rows.size());
  for (const RankedRow& row : rows) by_owner[(ends[owner(row)] += kRowBytes) / kRowBytes - 1] = row;

  const std::vector<int64_t> one_count(world.size(), sizeof(int64_t));
  std::vector<int64_t> received(world.size());
  world.AllToAll({sent.data(), one_count}, {received.data(), one_count});
  std::vector<RankedRow> own(std::reduce(received.begin(), received.end()) / kRowBytes);
  world.AllToAll({by_owner.data(), sent}, {own.data(), received});
  return own;
}

}  // namespace

absl::Status Rankings::Add(std::span<const RankedRow> rows) {
  const Wait wait(world_, "the disk");
  return world_.Agree(world_.size() == 1 ? sorter_.Add(rows)
                                         : sorter_.Add(SendToOwners(world_, rows)));
}

absl::Status Rankings::Finish(double timeout_s, std::span<TaskSums> sums) {
  constexpr int64_t kRowsPerProgress = 1 << 14;
  return WorkInStep(world_, timeout_s, [&](const OnProgress& on_progress) {
    std::optional<RankingTally> ranking;
    int64_t rows = 0;
    SHOAL_RETURN_IF_ERROR(sorter_.Finish([&](const RankedRow& row) {
      if (rows++ % kRowsPerProgress == 0) on_progress();
      if (!ranking || !ranking->Has(row)) {
        if (ranking) ranking->Finish(sums);
        ranking.emplace(row);
      }
      ranking->Add(row);
    }));
    if (ranking) ranking->Finish(sums);
    return absl::OkStatus();
  });
}

}  // namespace shoal
