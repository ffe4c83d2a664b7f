// Fills blocks from the typed columns of a file.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/formats/blocks/column_decoders.h"
#include "io/formats/cells/column_names.h"
#include "io/formats/data_file.h"

namespace shoal {

// Partition columns come from `path`. Errors name the file.
absl::StatusOr<ColumnPlaces> LocateTypedColumns(const DataSpec& spec, const std::string& path,
                                                std::span<const ColumnInfo> columns);

// The file's own columns, with repeats for one that has several uses.
std::vector<int> PlacesInUse(const ColumnPlaces& places);

// About what a row takes of a block.
int64_t DecodedRowBytes(const ColumnPlaces& places);

class BlockDecoder {
 public:
  // `open` is called for each use of a column. `spec` outlives the decoder.
  BlockDecoder(const DataSpec& spec, const ColumnPlaces& places, std::string path,
               absl::FunctionRef<OwnedSource(int place)> open);
  BlockDecoder(const BlockDecoder&) = delete;
  BlockDecoder& operator=(const BlockDecoder&) = delete;

  // The next rows of the sources, which start at `first_row` of the file. Threads share out the
  // columns.
  absl::Status Decode(int64_t first_row, int64_t rows, int threads, SampleBlock& block);

 private:
  const DataSpec& spec_;
  const std::string path_;
  const bool has_weights_;
  std::vector<std::unique_ptr<ColumnDecoder>> decoders_;  // They check in the same order as text.
};

}  // namespace shoal
