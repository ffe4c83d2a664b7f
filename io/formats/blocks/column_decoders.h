// Each turns one use of a typed column into its part of a block. Common values take a quick path;
// all others are spelt out and read as a text file's cells are, so that the formats cannot differ.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/formats/blocks/sample_block.h"
#include "io/formats/blocks/typed_column.h"
#include "io/formats/cells/value_rules.h"

namespace shoal {

struct BadCell {
  int64_t sample = 0;
  const std::string* column = nullptr;
  absl::Status cause;
};

class ColumnDecoder {
 public:
  virtual ~ColumnDecoder() = default;
  // Reads the block's samples from `first`, which is 0 or where the last call ended. A failure is
  // that of the file, and names the column.
  virtual absl::Status Decode(int64_t first, int64_t rows, SampleBlock& block,
                              std::vector<BadCell>& bad) = 0;
};

// `spec` outlives a decoder. `index` counts in the list of `spec` that it serves.
using OwnedSource = std::unique_ptr<ColumnSource>;
enum class NumberUse { kLabel, kSampleWeight, kFeature };
std::unique_ptr<ColumnDecoder> NewNumberDecoder(const DataSpec& spec, NumberUse use, size_t index,
                                                OwnedSource source);
// Fills all of a vector's inputs. `indices` is null unless it is sparse.
std::unique_ptr<ColumnDecoder> NewVectorDecoder(const DataSpec& spec, size_t index,
                                                OwnedSource values, OwnedSource indices);
std::unique_ptr<ColumnDecoder> NewIdDecoder(const DataSpec& spec, size_t index, OwnedSource ids,
                                            OwnedSource weights);
std::unique_ptr<ColumnDecoder> NewGroupDecoder(const DataSpec& spec, OwnedSource source);
std::unique_ptr<ColumnDecoder> NewHoldoutDecoder(const DataSpec& spec, OwnedSource source,
                                                 bool is_constant);
std::unique_ptr<ColumnDecoder> NewKeptDecoder(const DataSpec& spec, size_t index,
                                              OwnedSource source);

inline absl::StatusOr<const TypedColumn*> ReadColumn(ColumnSource& source, int64_t rows,
                                                     const std::string& name) {
  absl::StatusOr<const TypedColumn*> column = source.Read(rows);
  if (column.ok()) return column;
  return WithContext(column.status(), Cat("column '", name, "'"));
}

}  // namespace shoal
