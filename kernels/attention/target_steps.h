// What target attention's two paths share, and the row operations between the products of the
// chunked one. A pair is a query with one token of its history. Pairs are numbered query by query,
// and a chunk is a range of them.
#pragma once

#include <algorithm>

#include "kernels/attention/target_attention.h"
#include "kernels/dense/row_ops.h"

namespace shoal::attention {

void CheckShapes(const TargetAttentionForward& op);
void CheckShapes(const TargetAttentionBackward& op);
// The queue is null on the CPU.
void RunInChunks(const TargetAttentionForward& op, CudaQueue* queue);
void RunInChunks(const TargetAttentionBackward& op, CudaQueue* queue);

// The parts of the folded input.
enum FoldedPart { kQueryPart, kTokenPart, kProductPart, kFoldedParts };

// A folded weight, from `read(i)`: the weight of the four-fold input's part i.
template <typename Read>
SHOAL_HOST_DEVICE float Folded(int part, const Read& read) {
  if (part == kProductPart) return read(3);
  return part == kQueryPart ? read(0) + read(2) : read(1) - read(2);
}
// The gradient of a weight of the four-fold input's part i, from those of the folded parts.
template <typename Read>
SHOAL_HOST_DEVICE float Unfolded(int64_t i, const Read& read) {
  if (i == 2) return read(kQueryPart) - read(kTokenPart);
  return i > 3 ? 0 : read(i == 3 ? kProductPart : static_cast<int>(i));
}

struct History {
  int32_t first_token;
  int32_t length;
  int64_t first_pair;
};

SHOAL_HOST_DEVICE History HistoryOf(const Histories& in, int32_t query) {
  const int32_t index = query / in.queries_each;
  const int32_t first = in.offsets[index];
  const int32_t length = in.offsets[index + 1] - first;
  return {first, length,
          int64_t{first} * in.queries_each + int64_t{query % in.queries_each} * length};
}

struct Pair {
  int32_t query = -1;  // Negative past the last pair.
  int32_t token = 0;
};

struct Chunk {
  Histories in;
  int64_t first = 0;  // The number of its first pair.
  Matrix folded;      // A row for each pair: the input, and later its gradient. Parts are padded.
  Matrix scores;      // Column 0 holds a_j.
  Pair* pairs = nullptr;

  SHOAL_HOST_DEVICE int64_t dim() const { return in.queries.cols; }
  RowGrid grid(int64_t rows) const { return {in.queries.type, rows, 1, dim()}; }
  template <typename T>
  SHOAL_HOST_DEVICE T* Part(int64_t row, int part) const {
    return folded.At<T>(row, part * PaddedWidth(dim()));
  }
};

struct FoldWeights : RowOp<FoldWeights> {
  Matrix weights;
  int64_t dim;
  Matrix folded;

  RowGrid grid() const { return {weights.type, weights.rows, kFoldedParts, dim}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int part, RowLanes lanes) const {
    for (int64_t col = lanes.index; col < PaddedWidth(dim); col += lanes.count) {
      const auto read = [&](int i) { return Load(weights.At<T>(row, i * dim + col)); };
      Store(folded.At<T>(row, part * PaddedWidth(dim) + col), col < dim ? Folded(part, read) : 0);
    }
  }
};

struct UnfoldGradient : RowOp<UnfoldGradient> {
  Matrix folded;
  int64_t dim;
  Matrix gradient;

  RowGrid grid() const { return {DType::kFp32, gradient.rows, 1, gradient.cols}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    for (int64_t col = lanes.index; col < gradient.cols; col += lanes.count) {
      *gradient.At<float>(row, col) = Unfolded(col / dim, [&](int part) {
        return *folded.At<float>(row, part * PaddedWidth(dim) + col % dim);
      });
    }
  }
};

// Lists the chunk's pairs and writes their inputs, with zeros past the last pair.
struct GatherPairs : RowOp<GatherPairs> {
  Chunk chunk;

  SHOAL_HOST_DEVICE Pair Find(int64_t number) const {
    int32_t low = 0;
    for (auto high = static_cast<int32_t>(chunk.in.queries.rows); low < high;) {
      const int32_t middle = low + (high - low) / 2;
      const History history = HistoryOf(chunk.in, middle);
      const int64_t place = number - history.first_pair;
      if (place < 0) {
        high = middle;
      } else if (place >= history.length) {
        low = middle + 1;
      } else {
        return {middle, history.first_token + static_cast<int32_t>(place)};
      }
    }
    return {};
  }

  RowGrid grid() const { return chunk.grid(chunk.folded.rows); }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    const Pair pair = Find(chunk.first + row);
    if (lanes.index == 0) chunk.pairs[row] = pair;
    const int64_t filled = pair.query < 0 ? 0 : chunk.dim();
    for (int64_t col = lanes.index; col < PaddedWidth(chunk.dim()); col += lanes.count) {
      const float query = col < filled ? Load(chunk.in.queries.At<T>(pair.query, col)) : 0;
      const float token = col < filled ? Load(chunk.in.tokens.At<T>(pair.token, col)) : 0;
      Store(chunk.Part<T>(row, kQueryPart) + col, query);
      Store(chunk.Part<T>(row, kTokenPart) + col, token);
      Store(chunk.Part<T>(row, kProductPart) + col, query * token);
    }
  }
};

// Sums over each query's pairs: the output, or the query's gradient. A sum that goes on in the next
// chunk is carried there in fp32.
template <bool kGradient>
struct SumPairs : RowOp<SumPairs<kGradient>> {
  Chunk chunk;
  const float* carried;
  float* to_carry;
  Matrix result;
  bool add;

  RowGrid grid() const { return chunk.grid(result.rows); }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t query, int /*part*/, RowLanes lanes) const {
    const History history = HistoryOf(chunk.in, static_cast<int32_t>(query));
    const int64_t begin = history.length == 0 ? -chunk.first : history.first_pair - chunk.first;
    const int64_t end = begin + history.length;
    const int64_t rows = chunk.folded.rows;
    // The first chunk answers for the empty histories.
    if (begin >= rows || (end <= 0 && chunk.first > 0)) return;
    for (int64_t col = lanes.index; col < chunk.dim(); col += lanes.count) {
      float sum = begin < 0 ? carried[col] : 0;
      for (int64_t row = std::max<int64_t>(begin, 0); row < std::min(end, rows); ++row) {
        const float token = Load(chunk.in.tokens.At<T>(history.first_token + row - begin, col));
        if constexpr (kGradient) {
          sum += Load(chunk.Part<T>(row, kQueryPart) + col) +
                 Load(chunk.Part<T>(row, kProductPart) + col) * token;
        } else {
          sum += Load(chunk.scores.At<T>(row)) * token;
        }
      }
      T* to = result.At<T>(query, col);
      if (end > rows) {
        to_carry[col] = sum;
      } else {
        Store(to, add ? Load(to) + sum : sum);
      }
    }
  }
};

// Writes the gradient of each a_j, and the row of ones whose products give the biases' gradients.
struct ScoreGradients : RowOp<ScoreGradients> {
  Chunk chunk;
  Matrix grad_output;
  Matrix grad_scores;
  Matrix ones;

  RowGrid grid() const { return chunk.grid(chunk.folded.rows); }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    const int32_t query = chunk.pairs[row].query;
    float sum = 0;
    for (int64_t col = lanes.index; query >= 0 && col < chunk.dim(); col += lanes.count) {
      sum += Load(grad_output.At<T>(query, col)) * Load(chunk.Part<T>(row, kTokenPart) + col);
    }
    const ColumnGroup padded = {{lanes.Sum(sum)}};
    if (lanes.index != 0) return;
    StoreFloats(grad_scores.At<T>(row), padded);
    Store(ones.At<T>(0, row), 1);
  }
};

struct ChainRelu : RowOp<ChainRelu> {
  Matrix output;
  Matrix gradient;

  RowGrid grid() const { return {output.type, output.rows, 1, output.cols}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    for (int64_t col = lanes.first_col(); col < output.cols; col += lanes.col_step()) {
      const ColumnGroup values = LoadGroup<T>(output, row, col);
      ColumnGroup grads = LoadGroup<T>(gradient, row, col);
      for (int i = 0; i < kColumnGroup; ++i) grads[i] = values[i] <= 0 ? 0 : grads[i];
      StoreFloats(gradient.At<T>(row, col), grads);
    }
  }
};

// With one query for each history, a pair's number is its token's. It also covers `rows` past the
// chunk's own, which must be past the last token.
struct TokenGradients : RowOp<TokenGradients> {
  Chunk chunk;
  HistoryGradients grads;
  int64_t rows;

  RowGrid grid() const { return chunk.grid(rows); }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    const int32_t query = row < chunk.folded.rows ? chunk.pairs[row].query : -1;
    T* to = grads.tokens.At<T>(chunk.first + row);
    for (int64_t col = lanes.index; col < chunk.dim(); col += lanes.count) {
      float sum = grads.add_to_tokens ? Load(to + col) : 0;
      if (query >= 0) {
        sum +=
            Load(chunk.scores.At<T>(row)) * Load(grads.output.At<T>(query, col)) +
            Load(chunk.Part<T>(row, kTokenPart) + col) +
            Load(chunk.Part<T>(row, kProductPart) + col) * Load(chunk.in.queries.At<T>(query, col));
      }
      Store(to + col, sum);
    }
  }
};

}  // namespace shoal::attention
