// Loads one block of the `shoal` data format.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/files/open_files.h"
#include "io/formats/blocks/sample_block.h"
#include "io/formats/converted/format.h"

namespace shoal {

struct StoredArray {
  int64_t offset = 0;
  int64_t bytes = 0;
  uint64_t checksum = 0;
};

// A stretch of a file that has been read ahead.
struct FetchedBytes {
  int64_t offset = 0;
  std::string bytes;
};

// The arrays are known to lie within the file.
struct BlockDirectory {
  int64_t first_record = 0;
  int64_t records = 0;
  std::vector<StoredArray> arrays;
  std::shared_ptr<const FetchedBytes> fetched;  // Holds the arrays, unless it is null.
};

// Where a file keeps what a spec asks for.
struct ConvertedPlan {
  struct Input {
    ConvertedInput stored;
    size_t first_array = 0;
    // The array of a missing flag that stands in for the marks that a numeric input lacks, or 0.
    size_t flag_array = 0;
  };

  const DataSpec& spec;
  std::string path;
  std::vector<Input> inputs;  // One for each of InputsOfSpec(spec).
  std::shared_ptr<OpenFiles> files;
  std::optional<HoldoutKey> holdout_key;  // The key that all rows share, if the spec sifts them.
};

absl::Status LoadConvertedBlock(const ConvertedPlan& plan, const BlockDirectory& directory,
                                SampleBlock& block);

absl::Status DamagedData(std::string_view what);

}  // namespace shoal
