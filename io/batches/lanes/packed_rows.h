// Decoded rows that each lie in one piece, for records that are kept for long or read out of order.
// They hold only the columns in use, and a shuffled row costs one cache miss and not one a column.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "io/files/disk_file.h"
#include "io/formats/record_source.h"
#include "io/shelf.h"

namespace shoal {

inline constexpr int64_t kSlabBytes = 2 << 20;  // A huge page.

class PackedRows : public RecordDecoder, public std::enable_shared_from_this<PackedRows> {
 public:
  // `spec` outlives it.
  explicit PackedRows(const DataSpec& spec, Shelf<DiskBuffer> slabs = {});

  // Replaces the chunk's records by packed ones, which lie beside those of the last call. So each
  // lane needs its own PackedRows, to free its memory in the order that it took it. `scratch` only
  // lends its memory. Thread-safe.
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

  // How a feature's bags are stored.
  struct Form {
    int words_per_id() const { return 1 + (wide ? 1 : 0) + (weighted ? 1 : 0); }
    bool is_plain() const { return !wide && !weighted; }

    bool wide;
    bool weighted;
  };

  std::shared_ptr<uint32_t> TakeWords(int64_t count);
  std::vector<int64_t> RowStarts(const Samples& samples) const;
  absl::Status PackPiece(const RecordDecoder& decoder, std::span<Record> records, Samples& scratch,
                         std::vector<std::shared_ptr<const void>>& storage);
  void PackExtras(const Samples& samples, size_t first_row, std::span<uint32_t* const> rows) const;
  void UnpackExtras(std::span<const uint32_t* const> rows, float* labels, Samples& samples) const;
  template <typename Id>
  int64_t PackBags(size_t feature, const FeatureBags& bags, const Id* ids, int64_t next_id,
                   size_t first_row, std::span<uint32_t* const> rows,
                   std::span<uint32_t*> tails) const;
  void UnpackBags(size_t feature, std::span<const uint32_t* const> rows,
                  std::span<const uint32_t*> tails, FeatureBags& bags) const;

  const DataSpec& spec_;
  const size_t first_bag_;    // The word of a row that has its first feature.
  const size_t first_extra_;  // The word that has the second label. The group follows the labels.
  const size_t fixed_words_;
  std::vector<Form> forms_;

  std::atomic<int64_t> rows_in_piece_ = 16;  // As many as suited the last piece.
  const Shelf<DiskBuffer> slabs_;
  std::mutex mutex_;
  std::shared_ptr<DiskBuffer> slab_;
  int64_t slab_bytes_used_ = 0;
  int64_t bytes_taken_ = 0;
};

}  // namespace shoal
