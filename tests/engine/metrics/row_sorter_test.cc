#include "engine/metrics/row_sorter.h"

#include <algorithm>
#include <random>
#include <tuple>

#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

TEST(RowSorterTest, GivesOneOrderInAnyAmountOfMemory) {
  using Key = std::tuple<uint64_t, uint32_t, float, float, float>;
  const auto key_of = [](const RankedRow& row) {
    return Key{row.group, row.part, -row.score, row.label, row.weight};
  };
  std::mt19937 random(1);
  const auto draw = [&](int count) { return static_cast<uint32_t>(random() % count); };
  std::vector<RankedRow> rows(1200);
  std::vector<Key> expected;
  for (RankedRow& row : rows) {
    row = {draw(7), draw(3), draw(9) - 4.0F, draw(2) * 1.0F, draw(3) * 0.5F};
    expected.push_back(key_of(row));
  }
  std::ranges::sort(expected);
  // With 7 rows there are more runs than rows in memory, and 600 fills the last run exactly.
  for (const size_t most_in_memory : {7, 100, 600, 1199, 1200, 5000}) {
    RowSorter sorter(most_in_memory);
    for (size_t i = 0; i < rows.size(); i += 150) Must(sorter.Add(std::span(rows).subspan(i, 150)));
    std::vector<Key> visited;
    Must(sorter.Finish([&](const RankedRow& row) { visited.push_back(key_of(row)); }));
    EXPECT_EQ(visited, expected) << most_in_memory;
  }
}

}  // namespace
}  // namespace shoal
