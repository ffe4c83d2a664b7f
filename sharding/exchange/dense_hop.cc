#include <map>
#include <numeric>

#include "kernels/jagged/pooled_vectors.h"
#include "kernels/profile/work.h"
#include "sharding/exchange/hop.h"

namespace shoal {
namespace {

// Each receiver's part of the sender's matrix is a run of rows, and is sent as it lies. Rows are
// padded to whole column groups, so every message is aligned.
class DenseHop : public Hop {
 public:
  DenseHop(const Wire& wire, const DenseHopSpec& spec)
      : Hop(wire, spec.sender, spec.receiver), inside_node_(spec.inside_node) {}

  absl::Status LayOutSent(Device& device, Stream& stream, std::span<const int64_t> rows_to) {
    const Matrix& values = sender_.values;
    const int64_t row_bytes = values.stride * SizeOf(wire_.type);
    for (const int64_t rows : rows_to) sent_.bytes.push_back(rows * row_bytes);
    if (wire_.type == values.type) return absl::OkStatus();
    const auto width = static_cast<int32_t>(values.stride);
    return Allocate(device, stream, {{0, {{.message_stride = width, .width = width}}}}, sent_);
  }

  absl::Status LayOutReceived(Device& device, Stream& stream,
                              std::span<const std::vector<ColumnPiece>> pieces_from) {
    const int64_t rows = receiver_.values.rows;
    BlocksByColumn blocks;
    int64_t start = 0;
    for (const std::vector<ColumnPiece>& pieces : pieces_from) {
      int all = 0;
      for (const ColumnPiece& piece : pieces) all += piece.width;
      const auto stride = static_cast<int32_t>(PaddedWidth(all));
      int64_t offset = start;
      for (const auto& [column, width] : pieces) {
        blocks[column].push_back({offset, stride, column, width});
        offset += width;
      }
      start += rows * stride;
      received_.bytes.push_back(rows * stride * SizeOf(wire_.type));
    }
    return Allocate(device, stream, blocks, received_);
  }

  void Move(Stream& stream, const HopBatch& /*batch*/, HopSide side,
            bool to_message) const override {
    const Message& message = side == HopSide::kSender ? sent_ : received_;
    if (message.data.size() == 0) return;
    const Matrix& matrix = MatrixAt(side, to_message);
    stream.Launch(PermutePooled{.blocks = message.blocks.data(),
                                .block_count = static_cast<int>(message.groups.size() - 1),
                                .message = message.data.data(),
                                .message_type = wire_.type,
                                .matrix = matrix,
                                .to_message = to_message,
                                .scale = Scale(side, to_message),
                                .groups = message.groups.data()});
    Account(stream, [&] {
      const int64_t placed = matrix.rows * message.columns * SizeOf(matrix.type);
      return KernelWork{"PermutePooled", static_cast<double>(message.data.size() + placed)};
    });
  }

  AllToAll Exchange(const HopBatch& /*batch*/, bool gradients) const override {
    void* in_place = gradients ? sender_.gradient.data : sender_.values.data;
    const Messages sent = {sent_.data.size() > 0 ? sent_.data.data() : in_place, sent_.bytes};
    const Messages received = {received_.data.data(), received_.bytes};
    return {gradients ? received : sent, gradients ? sent : received, inside_node_};
  }

 private:
  using BlocksByColumn = std::map<int, std::vector<PooledBlock>>;

  struct Message {
    Buffer<std::byte> data;
    std::vector<int64_t> bytes;  // By rank.
    Buffer<PooledBlock> blocks;
    Buffer<int32_t> groups;
    int64_t columns = 0;  // How many of the matrix's it holds.
  };

  static absl::Status Allocate(Device& device, Stream& stream, const BlocksByColumn& by_column,
                               Message& message) {
    std::vector<PooledBlock> blocks;
    std::vector<int32_t> groups = {0};
    for (const auto& [column, group] : by_column) {
      blocks.insert(blocks.end(), group.begin(), group.end());
      groups.push_back(static_cast<int32_t>(blocks.size()));
      message.columns += group[0].width;
    }
    SHOAL_RETURN_IF_ERROR(
        message.data.Allocate(device, std::reduce(message.bytes.begin(), message.bytes.end())));
    SHOAL_RETURN_IF_ERROR(message.blocks.Assign(device, stream, blocks));
    return message.groups.Assign(device, stream, groups);
  }

  bool inside_node_;
  Message sent_;      // Has data only if the sender's matrix is not in the wire's type.
  Message received_;  // [sender][row][the sender's columns]
};

}  // namespace

absl::StatusOr<std::unique_ptr<Hop>> NewDenseHop(Device& device, Stream& stream, const Wire& wire,
                                                 const DenseHopSpec& spec) {
  auto hop = std::make_unique<DenseHop>(wire, spec);
  SHOAL_RETURN_IF_ERROR(hop->LayOutSent(device, stream, spec.rows_to));
  SHOAL_RETURN_IF_ERROR(hop->LayOutReceived(device, stream, spec.pieces_from));
  return hop;
}

}  // namespace shoal
