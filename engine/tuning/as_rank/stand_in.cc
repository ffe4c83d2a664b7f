#include "engine/tuning/as_rank/stand_in.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/runtime/dtype.h"
#include "kernels/runtime/random.h"
#include "sharding/exchange/transfer_work.h"
#include "sharding/exchange/wire.h"

namespace shoal {
namespace {

constexpr float kLargestVectorValue = 1e-2F;
// The same gradient comes in every step, so it must be too small to move a weight.
constexpr float kLargestReplicaGradient = 1e-14F;

}  // namespace

class StandInCollectives::LocalCopy : public Transfer {
 public:
  LocalCopy(StandInCollectives& owner, const char* what)
      : owner_(owner), what_(what), done_(owner.device_.NewEvent()) {}

  void Start(Stream& stream, std::span<const AllToAll> parts) override { Post(stream, parts); }
  void Start(Stream& stream, std::span<const AllReduce> parts) override { Post(stream, parts); }
  void Finish(Stream& stream) override {
    if (!owner_.in_line_) stream.Wait(*done_);
  }

 private:
  void Post(Stream& after, const auto& parts) {
    Stream& stream = owner_.in_line_ ? after : *owner_.stream_;
    if (!owner_.in_line_) stream.WaitFor(after);
    for (const auto& part : parts) Copy(stream, part);
    if (!owner_.in_line_) stream.Record(*done_);
  }

  void Copy(Stream& stream, const AllToAll& exchange) {
    const int64_t sent = BytesOfAllPeers(exchange.send);
    const int64_t received = BytesOfAllPeers(exchange.receive);
    if (what_ == kIdTransfer) {
      const Buffer<std::byte>& ids = *owner_.expected_;
      SHOAL_CHECK(ids.size() == received);
      stream.Copy(static_cast<std::byte*>(exchange.receive.data), ids.data(), received);
    } else {
      owner_.CopyFrom(owner_.vectors_, stream, exchange.receive.data, received);
    }
    owner_.CopyAway(stream, exchange.send.data, sent - received);
  }

  void Copy(Stream& stream, const AllReduce& sum) {
    const int64_t bytes = sum.count * SizeOf(DType::kFp32);
    if (what_ == kReplicaTransfer) {
      owner_.CopyFrom(owner_.replica_gradients_, stream, sum.values, bytes);
    } else {
      owner_.CopyAway(stream, sum.values, bytes);
    }
  }

  StandInCollectives& owner_;
  const std::string_view what_;
  const std::unique_ptr<Event> done_;
};

StandInCollectives::StandInCollectives(Device& device, DType wire, std::unique_ptr<Stream> stream)
    : device_(device),
      vectors_{.type = wire, .largest = kLargestVectorValue, .has_signs = true},
      replica_gradients_{
          .type = DType::kFp32, .largest = kLargestReplicaGradient, .has_signs = false},
      stream_(std::move(stream)) {}

absl::StatusOr<std::unique_ptr<StandInCollectives>> StandInCollectives::Open(Device& device,
                                                                             DType wire) {
  SHOAL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, device.NewStream(Priority::kHigh));
  return std::unique_ptr<StandInCollectives>(
      new StandInCollectives(device, wire, std::move(stream)));
}

std::unique_ptr<Transfer> StandInCollectives::NewTransfer(const char* what) {
  return std::make_unique<LocalCopy>(*this, what);
}

// The buffers grow only in the warm-up, which has the same batches as the timed rounds.
void StandInCollectives::CopyFrom(Noise& noise, Stream& stream, void* to, int64_t bytes) {
  if (status_.ok() && bytes > noise.values.size()) status_ = Draw(noise, bytes);
  if (status_.ok()) stream.Copy(static_cast<std::byte*>(to), noise.values.data(), bytes);
}

void StandInCollectives::CopyAway(Stream& stream, const void* from, int64_t bytes) {
  if (status_.ok()) status_ = sink_.Reserve(device_, bytes);
  if (status_.ok()) stream.Copy(sink_.data(), static_cast<const std::byte*>(from), bytes);
}

// A first block is drawn on the host, and repeated on the device.
absl::Status StandInCollectives::Draw(Noise& noise, int64_t bytes) {
  constexpr int64_t kDrawnValues = 65521;  // A prime, so that the repeats shift from row to row.
  SHOAL_RETURN_IF_ERROR(noise.values.Reserve(device_, bytes));
  std::byte* values = noise.values.data();
  const int64_t size = noise.values.size();
  std::vector<std::byte> block(kDrawnValues * SizeOf(noise.type));
  VisitStorage(noise.type, [&]<typename T>() {
    if constexpr (sizeof(T) > 1) {
      for (int64_t i = 0; i < kDrawnValues; ++i) {
        const uint64_t bits = Mix(i);
        // Candidates travel in bf16 on any wire, so both halves of a float must be finite in it.
        Bf16 rounded;
        Store(&rounded, noise.largest * (1 + 7 * UnitFloat(bits)) / 8);
        const float value = Load(&rounded);
        Store(reinterpret_cast<T*>(block.data()) + i,
              noise.has_signs && bits % 2 == 0 ? -value : value);
      }
    }
  });
  int64_t filled = std::min(size, std::ssize(block));
  stream_->Copy(values, block.data(), filled);
  for (; filled < size; filled *= 2) {
    stream_->Copy(values + filled, values, std::min(filled, size - filled));
  }
  return stream_->Synchronize();
}

}  // namespace shoal
