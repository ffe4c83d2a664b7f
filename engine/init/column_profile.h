// What the cells of one column look like, gathered in bounded memory.
#pragma once

#include <cmath>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/init/value_sample.h"
#include "io/formats/cells/bag_decoder.h"
#include "io/formats/cells/values.h"

namespace shoal {

struct LabelledNumber {
  double value = 0;
  bool positive = false;
};

// How Hive, PostgreSQL and MySQL write a null.
inline constexpr char kNullMarker[] = "\\N";

// Reads a column's cells as training would, with the keys that its first cells suggest.
struct CellReader {
  CellReader(const CellReader&) = delete;
  CellReader& operator=(const CellReader&) = delete;
  explicit CellReader(std::span<const std::string> first_cells);

  const DataSpec spec;
  const int width;  // Of a vector; otherwise 0.
  const IdColumn feature;
  BagDecoder decoder;
  FeatureBags bag;
};

struct ColumnProfile {
  static constexpr size_t kMostOddTexts = 4;

  explicit ColumnProfile(size_t sample_size) : values(sample_size), sample_size(sample_size) {}

  // `cell` is trimmed UTF-8.
  void Add(std::string_view cell, bool positive, DecimalMark mark);
  // Counts the cells that Add has held back. Call it before reading any field.
  void Settle(DecimalMark mark);

  // The distinct ids to expect in `growth` times as many rows.
  int64_t ExpectedIds(double growth) const;

  // The first cells wait here until they are enough to make the reader.
  std::vector<std::string> first_cells;
  std::vector<bool> first_labels;
  size_t first_bytes = 0;
  std::unique_ptr<CellReader> reader;

  bool has_null_marker = false;
  Tally absent;   // Empty cells, and spellings of a missing number.
  Tally present;  // All others. The following count among these.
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
  int64_t exponents = 0;  // Items such as 3.6e+18.
  double least = INFINITY;
  double most = -INFINITY;
  double latest = NAN;

  // The first that are no numbers; one past the most.
  std::set<std::string, std::less<>> odd_texts;
  std::string bag_failure;                    // Why some cell cannot be read as ids.
  std::string example;                        // One of the first cells, and the ids that it has.
  ValueSample values;                         // A sample of the bags' items.
  std::vector<int64_t> ids_at_doublings;      // Distinct, after 1, 2, 4, ... present cells.
  std::vector<LabelledNumber> number_sample;  // The cells' numbers, drawn evenly.
  size_t sample_size;
};

}  // namespace shoal
