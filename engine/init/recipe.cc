// Sizes tables, layers, batch and rates from the amount of data. docs/init.md gives the rules.
#include "engine/init/recipe.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/str_format.h"
#include "engine/init/draft.h"
#include "io/batches/lanes/lane_plan.h"
#include "io/characters.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

// Tables give up headroom to stay below the first, and rows that they need for the second.
constexpr int64_t kRoomyTableBytes = 1'000'000'000;
constexpr int64_t kMostTableBytes = 8'000'000'000;

// Up to two significant digits.
int64_t RoundUpForPeople(double value) {
  int64_t unit = 1;
  while (value / static_cast<double>(unit) > 100) unit *= 10;
  return static_cast<int64_t>(std::ceil(value / static_cast<double>(unit))) * unit;
}

// Few ids are each frequent, so a collision among them costs most, and rows for them cost least.
int64_t RoomyRows(int64_t ids) {
  return std::max({int64_t{1000}, std::min<int64_t>(200 * ids, 50'000), 10 * ids});
}

void SizeTables(Draft& draft) {
  const int64_t row_bytes = (draft.recipe.dim + 1) * int64_t{sizeof(float)};
  const auto size = [&](int64_t most_with_headroom, int64_t most) {
    int64_t bytes = 0;
    for (ColumnUse& column : draft.columns) {
      if (column.ids == 0) continue;
      const int64_t rows =
          std::min(RoomyRows(column.ids), std::max(2 * column.ids, most_with_headroom));
      column.table_rows = RoundUpForPeople(static_cast<double>(std::min(rows, most)));
      if (column.placeholder) column.table_rows = 1;
      bytes += column.table_rows * row_bytes;
    }
    return bytes;
  };
  int64_t roomy = kRoomyTableBytes / row_bytes;
  while (size(roomy, INT64_MAX) > kRoomyTableBytes && roomy > 1'000'000) roomy -= roomy / 8;
  const int64_t wanted = size(roomy, INT64_MAX);
  if (wanted <= kMostTableBytes) return;
  int64_t most = kMostTableBytes / row_bytes;
  while (size(roomy, most) > kMostTableBytes) most -= most / 8;
  draft.warnings.push_back(Cat("two rows for each id would take ", FormatBytes(wanted),
                               ", so the largest tables are cut to ", FormatBytes(kMostTableBytes),
                               " in all; raise their rows as far as shoal plan finds room"));
}

void WarnOfSortedLabels(double row_bytes, Draft& draft) {
  if (!draft.labels.front().sorted) return;
  // A window holds a row in about the bytes of its text, and a few more.
  constexpr double kBytesBesideText = 48;
  const double bytes = static_cast<double>(draft.rows) * (row_bytes + kBytesBesideText);
  const bool one_class =
      draft.labels.front().positive_share == 0 || draft.labels.front().positive_share == 1;
  draft.warnings.push_back(
      Cat(one_class ? "the sample has one class only, so the rows may be sorted by label"
                    : "the rows are sorted by label",
          bytes <= kAutoWindowBytes ? "; training shuffles them all"
                                    : ", and may be too many for data.shuffle to mix; train on the "
                                      "output of `shoal convert --shuffle`"));
}

}  // namespace

void ChooseRecipe(double row_bytes, Draft& draft) {
  int64_t tables = 0;
  int64_t numbers = 0;
  double ids = 0;
  for (const ColumnUse& column : draft.columns) {
    tables += column.ids > 0 ? 1 : 0;
    numbers += column.kind == ColumnKind::kNumber ? std::max(1, column.width) : 0;
    ids += static_cast<double>(column.ids);
  }
  Recipe& recipe = draft.recipe;
  const double rows = static_cast<double>(draft.rows) * (1 - recipe.holdout);

  const bool large = rows >= 1e7;
  recipe.dim = tables > 100 ? 8 : large ? 32 : 16;
  if (numbers > 0)
    recipe.bottom = numbers > 16 || large ? std::vector{128, 64} : std::vector{32, 16};
  recipe.cross_rank = large ? 128 : 32;
  recipe.top = large ? std::vector{512, 256} : std::vector{64, 32};

  constexpr double kMostCellsInBatch = 1 << 21;
  const double batch = std::min(std::sqrt(rows), kMostCellsInBatch / (tables + numbers));
  recipe.batch = std::clamp<int64_t>(std::bit_floor(static_cast<uint64_t>(batch)), 8, 8192);

  // A second pass learns rare ids by heart. Frequent ones bear more passes and larger steps, and
  // need both before the model finds how they interact.
  const double rows_per_id = rows / std::max(ids, 1.0);
  const double enough_epochs = std::ceil(2e6 / rows);
  recipe.epochs = std::llround(std::clamp(std::min(rows_per_id / 6, enough_epochs), 1.0, 5.0));
  recipe.sparse_lr = rows_per_id >= 15 ? 0.3 : 0.05;
  recipe.dense_lr = large ? 0.001 : 0.002;

  SizeTables(draft);
  WarnOfSortedLabels(row_bytes, draft);
}

}  // namespace shoal
