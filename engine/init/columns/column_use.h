// Decides what the model makes of a column.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/init/request.h"
#include "engine/init/scan/column_profile.h"
#include "engine/init/scan/label_profile.h"

namespace shoal {

enum class ColumnKind { kLeftOut, kNumber, kId, kBag };

struct ColumnUse {
  std::string name;
  ColumnKind kind = ColumnKind::kLeftOut;
  std::string reason;   // A few words, for people.
  std::string warning;  // The warning is empty if there is none.
  std::vector<std::string> missing_tokens;
  bool optional = false;

  // These fields describe a bag.
  std::string separator;
  bool inline_weights = false;
  std::string example;

  // These fields describe a numeric column.
  int width = 0;  // The length of a vector, or 0.
  bool takes_logarithm = false;
  int bins = 0;
  bool missing_flag = false;
  bool has_bad_cells = false;

  // These fields describe the column's table, which a numeric column may have as well.
  int64_t ids = 0;  // Distinct, in all the data; 0 without a table.
  int64_t table_rows = 0;
  bool placeholder = false;  // The table has one row, and is there only because a model needs one.
};

// Gives a use for each of the source's columns. `growth` is the rows of the data over those
// scanned.
absl::StatusOr<std::vector<ColumnUse>> DecideUses(const DataSource& source,
                                                  std::span<const ColumnProfile> profiles,
                                                  std::span<const LabelChoice> labels,
                                                  double growth);

}  // namespace shoal
