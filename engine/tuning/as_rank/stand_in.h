// The transfers of a rank whose peers do not exist. Each is a local copy of its size.
#pragma once

#include <map>
#include <memory>
#include <utility>

#include "kernels/runtime/batch.h"
#include "kernels/types.h"
#include "sharding/collectives/collectives.h"

namespace shoal {

// Ids arrive as they were prepared, and vectors and gradients as noise. A sum keeps this rank's
// values, but that of the replicated tables comes back with a gradient for every row, as most rows
// of a table that is worth replicating occur on some rank.
class StandInCollectives : public Collectives {
 public:
  static absl::StatusOr<std::unique_ptr<StandInCollectives>> Open(Device& device, DType wire);

  std::unique_ptr<Transfer> NewTransfer(const char* what) override;

  // `ids` has every rank's message of ids for that batch, back to back and on the device.
  void Prepare(const Batch& batch, Buffer<std::byte> ids) { prepared_[&batch] = std::move(ids); }
  // Names the batch that is loaded next, which must have been prepared.
  void Expect(const Batch& batch) { expected_ = &prepared_.at(&batch); }
  // While this is on, a copy runs on the stream that starts it, as a profiler needs.
  void set_in_line(bool in_line) { in_line_ = in_line; }
  // Fails once a transfer has found no memory for its copy.
  absl::Status status() const { return WithContext(status_, "standing in for the other ranks"); }

 private:
  class LocalCopy;

  // Values of one type, from largest / 8 to `largest`.
  struct Noise {
    DType type;
    float largest;
    bool has_signs;
    Buffer<std::byte> values;
  };

  StandInCollectives(Device& device, DType wire, std::unique_ptr<Stream> stream);
  void CopyFrom(Noise& noise, Stream& stream, void* to, int64_t bytes);
  absl::Status Draw(Noise& noise, int64_t bytes);
  void CopyAway(Stream& stream, const void* from, int64_t bytes);

  Device& device_;
  std::map<const Batch*, Buffer<std::byte>> prepared_;
  const Buffer<std::byte>* expected_ = nullptr;
  Noise vectors_;
  Noise replica_gradients_;
  Buffer<std::byte> sink_;
  bool in_line_ = false;
  absl::Status status_;
  std::unique_ptr<Stream> stream_;  // Last, so that its work ends before the buffers go.
};

}  // namespace shoal
