// What the cells of one column look like, gathered in bounded memory.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/init/scan/id_growth.h"
#include "engine/init/scan/number_histogram.h"
#include "engine/init/scan/value_sample.h"
#include "io/formats/cells/bag_decoder.h"
#include "io/formats/cells/values.h"

namespace shoal {

// What a flag or the column's name says that its cells are. The rest is guessed.
enum class CellForm { kAny, kNumbers, kIds, kOneId, kSpacedIds };

// Reads a column's cells as training would, with the keys that its first cells suggest.
struct CellReader {
  CellReader(const CellReader&) = delete;
  CellReader& operator=(const CellReader&) = delete;
  CellReader(std::span<const std::string> first_cells, CellForm form);

  const DataSpec spec;
  const int width;  // The length of a vector, or 0.
  const IdColumn feature;
  BagDecoder decoder;
  FeatureBags bag;
};

struct ColumnProfile {
  static constexpr size_t kMostOddTexts = 16;
  static constexpr size_t kLongestOddText = 100;

  ColumnProfile(size_t sample_size, CellForm form)
      : form(form),
        values(sample_size),
        histogram(std::max<size_t>(256, sample_size / 4)),
        sample_size(sample_size) {}

  // `cell` is trimmed UTF-8.
  void Add(std::string_view cell, RowLabels labels, DecimalMark mark);
  // Counts the cells that Add has held back. Call it before reading any field.
  void Settle(DecimalMark mark);

  // The distinct ids to expect in `growth` times as many rows.
  int64_t ExpectedIds(double growth) const;
  // Whether `odd_texts` has every cell that is no number, in full.
  bool KnowsAllOddTexts() const;

  CellForm form;
  // The first cells wait here until they are enough to make the reader.
  std::vector<std::string> first_cells;
  std::vector<LabelValue> first_labels;  // [cell][label]
  size_t first_bytes = 0;
  std::unique_ptr<CellReader> reader;

  // What databases and spreadsheets wrote in place of a value, such as \N or #DIV/0!.
  std::set<std::string, std::less<>> null_markers;
  Tallies absent;       // Null markers, empty cells, and spellings of a missing number.
  Tallies present;      // All others. The following count among these.
  int64_t changes = 0;  // Cells whose first id is not that of the cell before.
  int64_t numbers = 0;
  int64_t integers = 0;
  int64_t padded = 0;     // Such as 007.
  int64_t ascents = 0;    // Numbers above the one before.
  int64_t decorated = 0;  // Such as $5 or 12%.
  int64_t times = 0;      // Dates and times in text.
  int64_t lists = 0;
  int64_t words = 0;
  int64_t items = 0;  // A cell that is no list is one item.
  int64_t longest_list = 0;
  int64_t largest_item = 0;  // Among the whole numbers in lists, without their signs.
  int64_t other_widths = 0;  // Cells that do not fit the reader's vector.
  int64_t fractional_items = 0;
  int64_t rounded_items = 0;  // Such as 3.6e+18.
  double least = INFINITY;
  double most = -INFINITY;
  double latest = NAN;
  int64_t latest_id = -1;

  // The first that are no numbers; one past the most.
  std::set<std::string, std::less<>> odd_texts;
  std::string bag_failure;  // Why some cell cannot be read as ids.
  std::string example;      // One of the first cells, and the ids that it has.
  ValueSample values;       // A sample of the bags' items.
  IdGrowth id_growth;
  NumberHistogram histogram;
  std::vector<double> number_sample;  // The cells' numbers, drawn evenly.
  size_t sample_size;
};

}  // namespace shoal
