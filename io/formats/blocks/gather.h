#pragma once

#include <span>

#include "io/formats/record_source.h"

namespace shoal {

// Decodes records that lie in blocks, whichever file they are from. `spec` outlives it.
class BlockGatherer : public RecordDecoder {
 public:
  explicit BlockGatherer(const DataSpec& spec) : spec_(spec) {}

  absl::Status Decode(std::span<const Record> records, bool is_last,
                      Samples& samples) const override;
  absl::Status ReadHoldoutKeys(std::span<const Record> records, RecordKeys& found) const override;

 private:
  const DataSpec& spec_;
};

}  // namespace shoal
