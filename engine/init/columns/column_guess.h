// Guesses from a column's name and cells whether it holds numbers, ids, bags or nothing of use.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "engine/init/columns/column_use.h"

namespace shoal {

struct ColumnFacts {
  const SourceColumn& source;
  const ColumnProfile& profile;
  std::span<const LabelChoice> labels;
  DataFormat format;
  double growth;  // The rows of the data over those scanned.
};

// These three leave the use's name, and what follows from the column's files, to the caller.
ColumnUse GuessUse(const ColumnFacts& column);
// For a column that has some numbers, or vectors of one width.
ColumnUse UseAsNumbers(const ColumnProfile& profile);
// As one id, or as a bag if the cells are lists.
ColumnUse UseAsIds(const ColumnFacts& column, std::string reason);

ColumnUse UseAsVector(int width, const char* kind);

// Whether `odd` cells among `all` are so few that they should not decide what a column is.
bool AreStrayCells(int64_t odd, int64_t all);

}  // namespace shoal
