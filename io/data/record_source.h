// What a data format provides. Finding records is cheap, and every rank does it for all of them;
// decoding is costly, and a rank does it for its own. Order, slices and threads are not its
// concern.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "io/data/samples.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Where a source finds one sample again. Only that source interprets the fields.
struct Record {
  std::string_view bytes;
  int64_t file = 0;
  int64_t position = 0;  // A line or a row.
};

struct RecordChunk {
  std::vector<Record> records;
  std::vector<std::shared_ptr<const void>> storage;  // Keeps the records' bytes alive.
};

class RecordSource {
 public:
  virtual ~RecordSource() = default;

  // Appends the next `count` records, or fewer at the end. Those before a failure are kept.
  virtual absl::Status Read(int64_t count, RecordChunk& chunk) = 0;

  // The share of the data that Read has passed, from 0 to 1.
  virtual double progress() const = 0;

  // Fills the empty `samples`, stopping at the first bad record. Many threads call this at once,
  // while another is in Read.
  virtual absl::Status Decode(std::span<const Record> records, Samples& samples) const = 0;
};

}  // namespace shoal
