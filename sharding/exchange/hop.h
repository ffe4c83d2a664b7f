// One exchange of vectors, from a matrix on each sender to a matrix on each receiver, and of their
// gradients the other way.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/runtime/buffer.h"
#include "sharding/collectives/collectives.h"
#include "sharding/exchange/routes.h"

namespace shoal {

// The two ends of a hop, named for what they do with vectors.
enum class HopSide { kSender, kReceiver };

// What a hop whose messages depend on the ids holds of one batch in flight.
struct HopBatch {
  struct Partials {
    Buffer<int32_t> places;      // Where each bag's partial sum lies in the message.
    std::vector<int64_t> bytes;  // By rank.
  };

  Partials sent;
  Partials received;
};

class Hop {
 public:
  Hop(const Wire& wire, const PooledMatrices& sender, const PooledMatrices& receiver)
      : wire_(wire), sender_(sender), receiver_(receiver) {}
  virtual ~Hop() = default;

  // These two prepare a batch: on the host, and then from the lengths of the bags that this rank
  // serves and of its own buckets.
  virtual absl::Status Size(const BatchCounts& /*counts*/, HopBatch& /*batch*/) const {
    return absl::OkStatus();
  }
  virtual void Locate(Stream& /*stream*/, const int32_t* /*served_lengths*/,
                      const int32_t* /*bucket_lengths*/, const HopBatch& /*batch*/) const {}

  // Copies between that side's matrix and its message. A sender fills its message with vectors,
  // and a receiver with gradients.
  virtual void Move(Stream& stream, const HopBatch& batch, HopSide side, bool to_message) const = 0;
  virtual AllToAll Exchange(const HopBatch& batch, bool gradients) const = 0;

 protected:
  // How values are scaled on their way into a message, or out of it.
  float Scale(HopSide side, bool to_message) const {
    const float scale = MovesGradients(side, to_message) ? wire_.gradient_scale : 1;
    return to_message ? scale : 1 / scale;
  }
  const Matrix& MatrixAt(HopSide side, bool to_message) const {
    const PooledMatrices& matrices = side == HopSide::kSender ? sender_ : receiver_;
    return MovesGradients(side, to_message) ? matrices.gradient : matrices.values;
  }

  const Wire wire_;
  const PooledMatrices sender_;
  const PooledMatrices receiver_;

 private:
  static bool MovesGradients(HopSide side, bool to_message) {
    return to_message == (side == HopSide::kReceiver);
  }
};

// Columns that lie side by side in a sender's matrix, and where they go in the receiver's.
struct ColumnPiece {
  int column = 0;
  int width = 0;
};

struct DenseHopSpec {
  PooledMatrices sender;  // Its rows are in the order of their receivers.
  PooledMatrices receiver;
  std::vector<int64_t> rows_to;                       // By receiver.
  std::vector<std::vector<ColumnPiece>> pieces_from;  // By sender; empty if it sends none here.
  bool inside_node = false;
};

// Every row travels, so no size depends on the ids. Pieces with one column are added up.
absl::StatusOr<std::unique_ptr<Hop>> NewDenseHop(Device& device, Stream& stream, const Wire& wire,
                                                 const DenseHopSpec& spec);

// From the row shards of a kSparse set, which pool into `owned`, to the destination.
absl::StatusOr<std::unique_ptr<Hop>> NewSparseHop(Device& device, Stream& stream,
                                                  const ShardedTablesSpec& spec,
                                                  const SetRoute& route, int rank,
                                                  const PooledMatrices& owned);

}  // namespace shoal
