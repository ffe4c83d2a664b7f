// The runs of a batch against a map from each row to its positions.
#include "kernels/tables/row_groups.h"

#include <bit>
#include <map>
#include <numeric>

#include "tests/support/device_test.h"

namespace shoal {
namespace {

class RowGroupsTest : public DeviceTest {
 protected:
  // The first, a middle and the last table get no ids.
  static constexpr int64_t kRows[] = {5, 3, 7, 5'000'000, 1000, 2};
  static constexpr int32_t kTableOfFeature[] = {4, 1, 3, 4};
  static constexpr int32_t kTables = std::size(kRows);
  static constexpr int32_t kFeatures = std::size(kTableOfFeature);
  static constexpr int32_t kSamples = 50;

  template <typename T>
  T* Zeros(int64_t count) {
    return Upload(std::vector<T>(count + 1));
  }

  // An id's weight is its position, so an occurrence shows where it came from.
  GroupByRow Draw(int32_t count) {
    std::vector<TableView> tables;
    int64_t total_rows = 0;
    for (const int64_t rows : kRows) {
      tables.push_back({.rows = rows, .first_key = total_rows, .sums_gradients = true});
      total_rows += rows;
    }
    std::vector<FeatureView> features;
    for (const int32_t table : kTableOfFeature) features.push_back({.table = table});
    std::vector<int32_t> offsets = {0, count};
    while (offsets.size() <= size_t{kFeatures} * kSamples) {
      offsets.push_back(static_cast<int32_t>(RandomBetween(0, count)));
    }
    std::ranges::sort(offsets);
    std::vector<int64_t> ids(count + 1);
    std::vector<float> weights(count + 1);
    std::iota(weights.begin(), weights.end(), 0.0F);
    positions_.clear();
    for (int32_t bag = 0; bag < kFeatures * kSamples; ++bag) {
      const int32_t table = kTableOfFeature[bag / kSamples];
      for (int32_t i = offsets[bag]; i < offsets[bag + 1]; ++i) {
        ids[i] = RandomBetween(0, kRows[table] - 1) >> RandomBetween(0, 12);
        positions_[{table, ids[i]}].push_back(weights[i]);
      }
    }
    const Bags bags = {Upload(tables), Upload(features), kTables,        kFeatures,
                       kSamples,       Upload(offsets),  Upload(weights)};
    return {.resolved = {.bags = bags,
                         .ids = Upload(ids),
                         .id_count = count,
                         .position_bits = static_cast<int>(std::bit_width(ids.size())),
                         .total_rows = total_rows,
                         .refs = Zeros<TaggedAddress>(count),
                         .bag_of = Zeros<int32_t>(count),
                         .keys = Zeros<uint64_t>(count),
                         .bad_mark = Zeros<int32_t>(1),
                         .tasks = Zeros<LookupTask>(std::ssize(offsets)),
                         .task_counts = Zeros<int32_t>(1)},
            .spare_keys = Zeros<uint64_t>(count),
            .run_starts = Zeros<int32_t>(count),
            .groups = {.occurrences = Zeros<Occurrence>(count),
                       .runs = Zeros<shoal::Run>(count),
                       .first_run = Upload(std::vector<int32_t>(kTables + 1, -1)),
                       .pieces = Zeros<Piece>(MaxPieces(count)),
                       .piece_count = Zeros<int32_t>(1)}};
  }

  void Check(int32_t count) {
    const GroupByRow op = Draw(count);
    stream().Launch(op.resolved);
    stream().Launch(op);
    const auto first_runs = Download(op.groups.first_run, kTables + 1);
    for (int32_t table = 0; table <= kTables; ++table) {
      EXPECT_EQ(first_runs[table],
                std::distance(positions_.begin(), positions_.lower_bound({table, 0})));
    }
    const auto runs = Download(op.groups.runs, std::ssize(positions_));
    const auto occurrences = Download(op.groups.occurrences, count);
    const auto pieces = Download(op.groups.pieces, MaxPieces(count));
    auto run = runs.begin();
    int32_t first = 0;
    for (const auto& [row, positions] : positions_) {
      ASSERT_EQ(std::pair(run->row.tag(), run->row.address()), row);
      ASSERT_EQ(run->length, std::ssize(positions));
      if (run->length <= kPieceSize) {
        ASSERT_EQ(run->source, first);
      } else {
        for (int32_t i = 0; i * kPieceSize < run->length; ++i) {
          ASSERT_EQ(pieces.at(run->source + i).first, first + i * kPieceSize);
        }
      }
      for (const float position : positions) ASSERT_EQ(occurrences[first++].scale, position);
      ++run;
    }
  }

  std::map<std::pair<int32_t, int64_t>, std::vector<float>> positions_;  // By table and row.
};
SHOAL_ON_EACH_DEVICE(RowGroupsTest);

// With the last count, a warp of a GPU takes several steps, and a run spans many warps.
TEST_P(RowGroupsTest, EachRowHasOneRunInTheOrderOfItsPositions) {
  for (const int32_t count : {0, 1, 2, 127, 128, 129, 1024, 1025, 5000, 1'200'000}) {
    SCOPED_TRACE(count);
    Check(count);
    FreeUploads();
  }
}

}  // namespace
}  // namespace shoal
