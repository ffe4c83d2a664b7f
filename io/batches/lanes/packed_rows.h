// Decoded rows that each lie in one piece, for records that are kept for long or read out of order.
// They hold only the columns in use, and a shuffled row costs one cache miss and not one a column.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "io/formats/record_source.h"

namespace shoal {

class PackedRows : public RecordDecoder, public std::enable_shared_from_this<PackedRows> {
 public:
  // `spec` outlives it.
  explicit PackedRows(const DataSpec& spec);

  // Replaces the chunk's records by packed ones. `scratch` only lends its memory. Thread-safe.
  absl::Status Pack(RecordChunk& chunk, Samples& scratch);
  absl::Status Decode(std::span<const Record> records, bool is_last,
                      Samples& samples) const override;

  // What a packed record counts for in a window. Where windows end follows from this, and so does
  // the order of every run: it must never change.
  static int64_t Bytes(const Record& record) {
    return std::ssize(record.bytes) + kRecordBytes + (record.position == kBad ? kCauseBytes : 0);
  }
  // About the mean of Bytes over these samples.
  static int64_t MeanBytes(const DataSpec& spec, const Samples& samples);

 private:
  static constexpr int64_t kRecordBytes = 32;
  static constexpr int64_t kCauseBytes = 256;
  static constexpr int64_t kBad = 1;  // As Record::position.

  struct Storage {
    std::vector<uint32_t> words;
    std::vector<absl::Status> causes;
  };

  // How a feature's bags are stored.
  struct Form {
    int words_per_id() const { return 1 + (wide ? 1 : 0) + (weighted ? 1 : 0); }
    bool is_plain() const { return !wide && !weighted; }

    bool wide;
    bool weighted;
  };

  std::shared_ptr<Storage> TakeStorage(size_t words);
  std::vector<int64_t> RowStarts(const Samples& samples) const;
  void PackBags(Samples& samples, std::span<const int64_t> starts, std::span<uint32_t*> tails,
                uint32_t* words) const;
  void UnpackBags(size_t feature, std::span<const uint32_t* const> rows,
                  std::span<const uint32_t*> tails, FeatureBags& bags) const;

  const DataSpec& spec_;
  const size_t first_bag_;  // The word of a row that has its first feature.
  const size_t fixed_words_;
  std::vector<Form> forms_;

  // Storage that is free again, by size. Fresh memory costs more in page faults than filling it.
  std::mutex mutex_;
  std::multimap<size_t, std::unique_ptr<Storage>> shelf_;
};

}  // namespace shoal
