// The tokens of one sequence feature, as the layers that read them see the present batch.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/dense/layer_queue.h"
#include "kernels/runtime/arena.h"

namespace shoal {

// What a batch has of a sequence. The pointers are to device memory.
struct SequenceBatch {
  const int32_t* offsets = nullptr;  // One for each history, and then the number of tokens.
  int64_t tokens = 0;
  // There is one history, which all samples share, instead of one for each. It is for predictions,
  // and holds for all sequences that are joined with this one or for none.
  bool shared = false;
  const uint64_t* ids = nullptr;  // By token. Null unless Sequence::needs_ids.
};

// See DenseModel::SetSequences.
using PassShape = std::vector<int64_t>;

// Tokens lie one history after another, without padding. A pass also computes a few spare rows
// behind them, so that a GPU needs graphs for only a few sizes. Those rows hold any finite values,
// and every layer gives them a gradient of zero.
class Sequence {
 public:
  // With `has_candidates`, a layer appends a token for each sample, and needs rows for those too.
  Sequence(DeviceKind device, int64_t most_tokens, int64_t samples, bool has_candidates);

  // The rows of a matrix that holds any batch.
  int64_t room() const { return room_; }
  // Whether a batch of so many tokens and samples fits in that room.
  bool Fits(int64_t tokens, int64_t samples) const { return Needed(tokens, samples) <= room_; }
  // A layer that reads places() calls this when it is made.
  void AskForPlaces(Arena& arena);

  // Makes `batch` the present one. Fits must hold for it.
  void Set(const SequenceBatch& batch, int64_t samples, bool training);
  // Fills places(), before any layer of a forward pass.
  void Place(LayerQueue& queue) const;

  // A layer that reads SequenceBatch::ids calls this when it is made.
  void AskForIds() { needs_ids_ = true; }
  bool needs_ids() const { return needs_ids_; }

  const SequenceBatch& batch() const { return batch_; }
  int32_t histories() const { return batch_.shared ? 1 : samples_; }
  int32_t samples_each() const { return batch_.shared ? samples_ : 1; }
  // The number of rows that a pass computes: the tokens and the spare rows.
  int64_t rows() const { return rows_; }
  bool training() const { return training_; }
  // How many rows each product of a prediction takes: see kCpuBlockRows.
  int64_t block_rows() const { return block_rows_; }
  // Each row's history and position in it, packed as kernels/attention/tokens.h says.
  const int64_t* places() const { return places_; }

 private:
  int64_t Needed(int64_t tokens, int64_t samples) const {
    return tokens + (has_candidates_ ? samples : 0);
  }

  bool on_gpu_;
  bool has_candidates_;
  int64_t block_rows_;
  int64_t room_;
  int64_t* places_ = nullptr;
  bool needs_ids_ = false;

  SequenceBatch batch_;
  int32_t samples_;
  int64_t rows_ = room_;
  bool training_ = true;
};

}  // namespace shoal
