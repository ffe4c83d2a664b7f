// The items that queries are ranked against. Each lies on one rank, and stays there.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/cluster/cluster.h"
#include "io/files/byte_spool.h"
#include "kernels/runtime/buffer.h"
#include "kernels/runtime/matrix.h"

namespace shoal {

// One rank's items. Each has an id, as a batch would name it, and a place from 0 to size().
class ItemShare {
 public:
  static constexpr int64_t kNoPlace = -1;

  virtual ~ItemShare() = default;

  virtual int64_t size() const = 0;
  virtual int64_t Find(uint64_t id) const = 0;
  // Fills a row of `into` for each place. That is an fp32 matrix on the device, whose rows are
  // padded with zeros and follow one another. The caller waits for the stream before its next call.
  virtual absl::Status Load(Stream& stream, std::span<const int64_t> places,
                            const Matrix& into) = 0;
};

// Gives the rows in use of one of a model's tables. All ranks call it together, while no step runs,
// and a failure reaches them all.
using OpenTableItems = absl::FunctionRef<absl::StatusOr<std::unique_ptr<ItemShare>>(int table)>;

// Consecutive ids, such as the rows of a table without keys. The first has place 0.
struct IdRange {
  int64_t Find(uint64_t id) const {
    const uint64_t place = id - static_cast<uint64_t>(first);
    return place < static_cast<uint64_t>(count) ? static_cast<int64_t>(place) : ItemShare::kNoPlace;
  }

  int64_t first = 0;
  int64_t count = 0;
};

// Copies `values` into a buffer that grows as needed, and waits for the stream.
template <typename T>
absl::Status UploadScratch(Device& device, Stream& stream, const std::vector<T>& values,
                           Buffer<T>& buffer) {
  SHOAL_RETURN_IF_ERROR(buffer.ReserveScratch(device, std::ssize(values)));
  stream.Copy(buffer.data(), values.data(), std::ssize(values));
  return stream.Synchronize();
}

// Calls `visit(index, count)` for each longest run of `numbers` that rise by one.
absl::Status ForEachRun(std::span<const int64_t> numbers,
                        absl::FunctionRef<absl::Status(int64_t, int64_t)> visit);

// Items whose vectors no table holds in one piece. They wait in a spool.
class SpooledItems : public ItemShare {
 public:
  explicit SpooledItems(int64_t dim) : row_bytes_(PaddedWidth(dim) * int64_t{sizeof(float)}) {}

  // Takes whole rows of the padded width, which get the next places.
  absl::Status Append(std::span<const float> rows) { return rows_.Append(std::as_bytes(rows)); }
  int64_t size() const override { return rows_.size() / row_bytes_; }
  absl::Status Load(Stream& stream, std::span<const int64_t> places, const Matrix& into) override;

 private:
  int64_t row_bytes_;
  ByteSpool rows_;
  std::vector<std::byte> loaded_;
};

// Brings a share's vectors to the device, a bounded chunk at a time.
class ItemLoader {
 public:
  // The vectors of some ids.
  struct Fetched {
    std::vector<float> vectors;  // [id][padded width]; zeros for one that no rank has.
    std::vector<bool> found;
  };

  // The cluster and the share outlive it.
  ItemLoader(Cluster& cluster, ItemShare& items, int64_t dim);
  absl::Status Open();

  Stream& stream() const { return *stream_; }
  int64_t chunk_rows() const { return chunk_rows_; }
  // The chunk of items from `first` on, in device memory. It is valid until the next call, before
  // which the caller waits for the stream.
  absl::StatusOr<Matrix> LoadChunk(int64_t first);
  // All ranks call it together, with the same ids. A failure reaches them all.
  absl::StatusOr<Fetched> Fetch(std::span<const uint64_t> ids);

 private:
  absl::StatusOr<Matrix> Load(std::span<const int64_t> places);
  absl::StatusOr<std::string> PackOwn(std::span<const uint64_t> ids);

  Cluster& cluster_;
  ItemShare& items_;
  int64_t width_;
  int64_t chunk_rows_;
  Buffer<float> chunk_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace shoal
