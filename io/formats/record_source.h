// What a data format provides. Finding records is cheap and goes in order; decoding is costly, and
// any thread may do it. Order, slices and threads are not a format's concern.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "io/formats/samples.h"
#include "kernels/runtime/status.h"

namespace shoal {

class LazyBlock;
struct RecordKeys;

// Where a decoder finds one sample. Only that decoder interprets the fields.
struct Record {
  std::string_view bytes;
  int64_t position = 0;  // A line, a row, or a sample of the block.
  LazyBlock* block = nullptr;
};

class RecordDecoder {
 public:
  virtual ~RecordDecoder() = default;

  // Appends the records to `samples`, and lists the bad rows there. If `is_last`, nothing more is
  // appended, and the samples may borrow from the records' storage. Thread-safe.
  virtual absl::Status Decode(std::span<const Record> records, bool is_last,
                              Samples& samples) const = 0;
  // Replaces `found` by the records' keys under DataSpec::sifted_by. Decode finds the cause of a
  // bad one. Thread-safe.
  virtual absl::Status ReadHoldoutKeys(std::span<const Record> /*records*/,
                                       RecordKeys& /*found*/) const {
    return absl::InternalError("these records have no column to hold out by");
  }
};

// Appends `count` zeros for a decoder to fill, and returns the first.
template <typename T>
T* Lengthen(std::vector<T>& values, size_t count) {
  values.resize(values.size() + count);
  return values.data() + values.size() - count;
}

struct RecordChunk {
  int64_t size() const { return std::ssize(records); }

  std::vector<Record> records;
  std::vector<std::shared_ptr<const void>> storage;  // Keeps the records' bytes alive.
  std::shared_ptr<const RecordDecoder> decoder;
};

// The records of a file, or of a part of one. They are numbered from 0 within that part.
class RecordSource {
 public:
  virtual ~RecordSource() = default;

  // Fills the empty `chunk` with at most `most` records, from one piece of storage. It may find
  // none before the end. Those before a failure are kept.
  virtual absl::Status Read(int64_t most, RecordChunk& chunk) = 0;
  virtual bool ended() const = 0;
  // The number of the next record. It is negative while records before the part are passed over.
  virtual int64_t next_record() const = 0;
  // The byte at which the next record starts, or 0 if the file cannot be opened there.
  virtual int64_t next_byte() const { return 0; }
  // The share of the part that has been read, from 0 to 1.
  virtual double share_read() const = 0;
  // The number of records in the part, where the format says so.
  virtual std::optional<int64_t> records() const { return std::nullopt; }
};

}  // namespace shoal
