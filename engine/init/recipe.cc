// Sizes tables, layers, batch and rates from the amount of data. docs/reference/init.md sums up the
// rules.
#include "engine/init/recipe.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/init/draft.h"
#include "io/batches/lanes/lane_plan.h"
#include "kernels/runtime/units.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

// Tables give up headroom to stay below the first, and rows that they need for the second.
constexpr double kRoomyTableBytes = 1e9;
constexpr double kMostTableBytes = 8e9;

// In training rows.
constexpr double kSmallData = 30'000;
constexpr double kLargeData = 1e7;

// Up to two significant digits.
int64_t RoundUpForPeople(double value) {
  int64_t unit = 1;
  while (value / static_cast<double>(unit) > 100) unit *= 10;
  return static_cast<int64_t>(std::ceil(value / static_cast<double>(unit))) * unit;
}

// Spare rows take the ids of later days, and those that a sample has missed. No file stores them.
void SizeTables(Draft& draft) {
  constexpr double kLeastRows = 1000;
  constexpr double kLeastRowsPerId = 1.25;
  constexpr double kRoomyRowsPerId = 4;
  const TableSpec one_row = {.rows = 1, .dim = draft.recipe.dim, .keyed = true};
  const double row_bytes = (one_row.dim + 1) * double{sizeof(float)} + IndexBytesPerRow(one_row);
  const auto size = [&](double most_with_room, double most) {
    double bytes = 0;
    for (ColumnUse& column : draft.columns) {
      if (column.ids == 0) continue;
      const auto ids = static_cast<double>(column.ids);
      const double roomy = std::min(kRoomyRowsPerId * ids, most_with_room);
      const double rows = std::min(std::max({kLeastRows, kLeastRowsPerId * ids, roomy}), most);
      column.table_rows = column.placeholder ? 1 : RoundUpForPeople(rows);
      bytes += static_cast<double>(column.table_rows) * row_bytes;
    }
    return bytes;
  };
  constexpr double kShrink = 0.875;
  double roomy = kRoomyTableBytes / row_bytes;
  while (size(roomy, INFINITY) > kRoomyTableBytes && roomy > 1e6) roomy *= kShrink;
  const double wanted = size(roomy, INFINITY);
  if (wanted <= kMostTableBytes) return;
  double most = kMostTableBytes / row_bytes;
  while (size(roomy, most) > kMostTableBytes) most *= kShrink;
  draft.warnings.push_back(
      Cat("a row for each id would take ", FormatBytes(std::llround(wanted)),
          ", so the largest tables are cut to ", FormatBytes(std::llround(kMostTableBytes)),
          " in all, and keep the ids that were used last; raise their rows as far as shoal plan "
          "finds room"));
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
  for (const ColumnUse& column : draft.columns) {
    tables += column.ids > 0 ? 1 : 0;
    numbers += column.kind == ColumnKind::kNumber ? std::max(1, column.width) : 0;
  }
  Recipe& recipe = draft.recipe;
  const double rows = static_cast<double>(draft.rows) * (1 - recipe.holdout);

  const bool small = rows < kSmallData;
  const bool large = rows >= kLargeData;
  recipe.dim = tables > 100 ? 8 : small || large ? 32 : 16;
  // A few numbers go to the cross layers as they are. Long vectors would drown the tables there.
  if (numbers > 64) recipe.bottom = {128, 64};
  recipe.cross_rank = large ? 128 : 32;
  recipe.top = large ? std::vector{512, 256} : std::vector{256, 128};

  constexpr double kMostCellsInBatch = 1 << 21;
  const double batch =
      std::min(std::sqrt(rows), kMostCellsInBatch / static_cast<double>(tables + numbers));
  recipe.batch = std::clamp<int64_t>(std::bit_floor(static_cast<uint64_t>(batch)), 8, 8192);
  // In its one pass, large data finds interactions sooner from larger rows.
  recipe.init_range = large ? 0.05 : 0.01;
  recipe.dense_lr = large ? 0.001 : 0.003;

  // Small data takes many passes, in which the layers would learn its rows by heart. Its holdout is
  // small too, so the loss must be watched for longer.
  recipe.input_dropout = small ? 0.3 : 0;
  recipe.dropout = small ? 0.3 : large ? 0 : 0.2;
  recipe.weight_decay = small ? 0.3 : large ? 0 : 0.1;
  recipe.average = small ? 0.998 : 0.99;
  recipe.patience = small ? 12 : 2;
  recipe.epochs = std::llround(std::min(std::ceil(kLargeData / rows), 50.0));

  SizeTables(draft);
  WarnOfSortedLabels(row_bytes, draft);
}

}  // namespace shoal
