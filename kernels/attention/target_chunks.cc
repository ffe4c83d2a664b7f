// Target attention of any shape, as products over chunks of pairs.
#include <utility>

#include "kernels/attention/target_steps.h"
#include "kernels/dense/block_gemm.h"
#include "kernels/dense/workspace.h"

namespace shoal {
namespace attention {
namespace {

bool HasShape(const Matrix& matrix, DType type, int64_t rows, int64_t cols) {
  return matrix.type == type && matrix.rows == rows && matrix.cols == cols;
}
bool IsLike(const Matrix& a, const Matrix& b) { return HasShape(a, b.type, b.rows, b.cols); }

void CheckInputShapes(const TargetAttentionInputs& inputs) {
  const Histories& in = inputs.histories;
  const DType type = in.queries.type;
  SHOAL_CHECK((type == DType::kFp32 || type == DType::kBf16) && in.queries.cols > 0);
  SHOAL_CHECK(HasShape(in.tokens, type, in.tokens.rows, in.queries.cols));
  SHOAL_CHECK(in.queries_each > 0 && in.queries.rows % in.queries_each == 0);
  int64_t width = PaddedWidth(4 * in.queries.cols);
  for (const LinearTensors& layer : inputs.layers) {
    const int64_t outputs = PaddedWidth(layer.weights.rows);
    SHOAL_CHECK(HasShape(layer.weights, type, outputs, width));
    SHOAL_CHECK(HasShape(layer.bias, type, 1, outputs));
    width = outputs;
  }
  SHOAL_CHECK(!inputs.layers.empty() && width == kColumnGroup);
}

class ChunkedLayers {
 public:
  ChunkedLayers(const TargetAttentionInputs& inputs, CudaQueue* queue)
      : in_(inputs.histories),
        layers_(inputs.layers),
        chunk_bytes_(inputs.chunk_bytes),
        space_(queue),
        values_(layers_.size() + 1),
        grads_(layers_.size() + 1) {}

  void Forward(const Matrix& output) {
    if (!Prepare(/*backward=*/false)) return;
    ForEachChunk([&](const Chunk& chunk) {
      space_.Launch(SumPairs<false>{{}, chunk, carries_[0], carries_[1], output, false});
    });
  }

  void Backward(const HistoryGradients& grads, std::vector<LinearTensors> sums) {
    if (!Prepare(/*backward=*/true)) return;
    const Matrix unfolded = std::exchange(sums[0].weights, grad_folded_);
    ForEachChunk([&](const Chunk& chunk) {
      const int64_t rows = chunk.folded.rows;
      const bool add = chunk.first > 0;
      space_.Launch(ScoreGradients{{}, chunk, grads.output, grads_.back(), ones_});
      for (size_t i = layers_.size(); i-- > 0;) {
        const Matrix x = TopRows(values_[i], rows);
        const Matrix grad_x = TopRows(grads_[i], rows);
        const Matrix grad_y = TopRows(grads_[i + 1], rows);
        space_.Launch(Gemm{
            .a = grad_y, .transpose_a = true, .b = x, .c = sums[i].weights, .accumulate = add});
        space_.Launch(
            Gemm{.a = ones_.Columns(0, rows), .b = grad_y, .c = sums[i].bias, .accumulate = add});
        space_.Launch(Gemm{.a = grad_y, .b = layers_[i].weights, .c = grad_x});
        if (i > 0) space_.Launch(ChainRelu{{}, x, grad_x});
      }
      const int64_t end = chunk.first + rows < pairs_ ? chunk.first + rows : in_.tokens.rows;
      space_.Launch(TokenGradients{{}, chunk, grads, end - chunk.first});
      space_.Launch(
          SumPairs<true>{{}, chunk, carries_[0], carries_[1], grads.queries, grads.add_to_queries});
    });
    space_.Launch(UnfoldGradient{{}, grad_folded_, in_.queries.cols, unfolded});
  }

 private:
  bool Prepare(bool backward) {
    const DType type = in_.queries.type;
    const int64_t dim = in_.queries.cols;
    const int64_t histories = in_.queries.rows / in_.queries_each;
    const int64_t tokens =
        histories == 0 ? 0 : space_.CountOr(in_.offsets + histories, in_.tokens.rows);

    const int64_t inputs = kFoldedParts * PaddedWidth(dim);
    int64_t width = inputs + kColumnGroup;  // The group stands for a Pair and a one.
    for (const LinearTensors& layer : layers_) width += (backward ? 2 : 1) * layer.weights.rows;
    const int64_t groups = space_.ChunkBytes(chunk_bytes_) / (kColumnGroup * width * SizeOf(type));
    const int64_t most_rows = std::max<int64_t>(groups, 1) * kColumnGroup;
    if (!backward)
      block_rows_ = std::min(most_rows, space_.on_gpu() ? kGpuBlockRows : kCpuBlockRows);
    const int64_t step = backward ? kColumnGroup : block_rows_;
    // Even without pairs there is a chunk, which writes the zeros.
    pairs_ = RoundUp(std::max<int64_t>(tokens * in_.queries_each, 1), step);
    const int64_t rows = std::min(most_rows / step * step, pairs_);

    const Matrix weights = layers_[0].weights;
    const bool allocated = space_.Allocate([&] {
      layers_[0].weights = space_.NewMatrix(type, weights.rows, inputs);
      grads_[0] = values_[0] = space_.NewMatrix(type, rows, inputs);
      for (size_t i = 0; i < layers_.size(); ++i) {
        values_[i + 1] = space_.NewMatrix(type, rows, layers_[i].weights.rows);
        if (backward) grads_[i + 1] = space_.NewMatrix(type, rows, layers_[i].weights.rows);
      }
      list_ = space_.New<Pair>(rows);
      for (float*& carry : carries_) carry = space_.New<float>(dim);
      ones_ = space_.NewMatrix(type, 1, rows);
      if (backward) grad_folded_ = space_.NewMatrix(DType::kFp32, weights.rows, inputs);
    });
    if (allocated) space_.Launch(FoldWeights{{}, weights, dim, layers_[0].weights});
    return allocated;
  }

  // Calls `finish` once the layers have run on a chunk.
  template <typename Finish>
  void ForEachChunk(const Finish& finish) {
    for (int64_t first = 0; first < pairs_; first += values_[0].rows) {
      const int64_t rows = std::min(values_[0].rows, pairs_ - first);
      const Chunk chunk = {in_, first, TopRows(values_[0], rows), values_.back(), list_};
      space_.Launch(GatherPairs{{}, chunk});
      for (size_t i = 0; i < layers_.size(); ++i) {
        const Gemm layer = {.a = TopRows(values_[i], rows),
                            .b = layers_[i].weights,
                            .transpose_b = true,
                            .c = TopRows(values_[i + 1], rows),
                            .bias = layers_[i].bias.data,
                            .relu = i + 1 < layers_.size()};
        block_rows_ > 0 ? space_.Launch(BlockGemm{layer, block_rows_}) : space_.Launch(layer);
      }
      finish(chunk);
      std::swap(carries_[0], carries_[1]);
    }
  }

  Histories in_;
  std::vector<LinearTensors> layers_;  // After Prepare, the first has the folded weights.
  int64_t chunk_bytes_;
  Workspace space_;
  int64_t pairs_ = 0;
  int64_t block_rows_ = 0;      // 0 in a backward pass, whose rounding may depend on the batch.
  std::vector<Matrix> values_;  // Each layer's input, and then the scores.
  std::vector<Matrix> grads_;
  Pair* list_ = nullptr;
  float* carries_[2] = {};
  Matrix ones_;
  Matrix grad_folded_;
};

}  // namespace

void CheckShapes(const TargetAttentionForward& op) {
  CheckInputShapes(op.inputs);
  SHOAL_CHECK(IsLike(op.output, op.inputs.histories.queries));
}

void CheckShapes(const TargetAttentionBackward& op) {
  CheckInputShapes(op.inputs);
  const Histories& in = op.inputs.histories;
  SHOAL_CHECK(IsLike(op.grads.output, in.queries) && IsLike(op.grads.queries, in.queries));
  SHOAL_CHECK(IsLike(op.grads.tokens, in.tokens) && in.queries_each == 1);
  SHOAL_CHECK(op.grad_layers.size() == op.inputs.layers.size());
  for (size_t i = 0; i < op.grad_layers.size(); ++i) {
    const Matrix& weights = op.inputs.layers[i].weights;
    SHOAL_CHECK(HasShape(op.grad_layers[i].weights, DType::kFp32, weights.rows, weights.cols));
    SHOAL_CHECK(HasShape(op.grad_layers[i].bias, DType::kFp32, 1, weights.rows));
  }
}

void RunInChunks(const TargetAttentionForward& op, CudaQueue* queue) {
  ChunkedLayers(op.inputs, queue).Forward(op.output);
}

void RunInChunks(const TargetAttentionBackward& op, CudaQueue* queue) {
  ChunkedLayers(op.inputs, queue).Backward(op.grads, op.grad_layers);
}

}  // namespace attention

void TargetAttentionForward::RunOnCpu() const {
  attention::CheckShapes(*this);
  attention::RunInChunks(*this, nullptr);
}

void TargetAttentionBackward::RunOnCpu() const {
  attention::CheckShapes(*this);
  attention::RunInChunks(*this, nullptr);
}

}  // namespace shoal
