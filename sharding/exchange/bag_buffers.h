// Device memory for bags whose number of ids changes from batch to batch.
#pragma once

#include <cstdint>

#include "kernels/jagged/jagged.h"
#include "kernels/runtime/batch.h"

namespace shoal {

struct BagFormat {
  IdType type = IdType::kInt64;
  bool weighted = false;

  int64_t id_bytes() const { return type == IdType::kInt32 ? 4 : 8; }
};

class BagBuffers {
 public:
  // Growing drops the contents, and waits for the work that uses them.
  absl::Status MakeRoom(Device& device, BagFormat format, int64_t ids);
  // Sets the counts. If there is no room for them, it makes that and a quarter more.
  absl::Status Resize(Device& device, BagFormat format, int64_t bags, int64_t ids);
  // Takes the bags of a batch, from host or device memory, and leaves the offsets out of date.
  // A sequence is taken as it travels, with its counts as weights. Other features have weights only
  // if the batch has. Room is left behind them for so many more features and ids.
  absl::Status Upload(Device& device, Stream& stream, const Batch& batch, bool weighted,
                      int64_t more_features = 0, int64_t more_ids = 0);
  void ComputeOffsets(Stream& stream) const;

  int64_t bag_count() const { return bags_; }
  int32_t id_count() const { return id_count_; }
  int32_t* lengths() const { return lengths_.data(); }
  BagsIn in() const { return {offsets_.data(), ids_.data(), format_.type, weights_.data()}; }
  BagsOut out() const {
    return {lengths_.data(), offsets_.data(), ids_.data(), format_.type, weights_.data()};
  }

 private:
  BagFormat format_;
  int64_t bags_ = 0;
  int32_t id_count_ = 0;
  Buffer<int32_t> lengths_;
  Buffer<int32_t> offsets_;
  Buffer<std::byte> ids_;
  Buffer<float> weights_;
};

// Refuses more bags or ids than 32-bit positions can count.
absl::Status CheckBagCounts(int64_t bags, int64_t ids);

}  // namespace shoal
