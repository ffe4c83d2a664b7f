// Tells which samples have the same candidate: those in which all inputs of its block are equal.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/config/config.h"
#include "kernels/retrieval/input_keys.h"
#include "kernels/runtime/batch.h"

namespace shoal {

// Gives each sample a hash of all that one of the graph's values is computed from: the ids of each
// feature in their order, their weights, and the numeric values. Padding gets kNoInputs.
class InputKeys {
 public:
  InputKeys(const Config& config, ValueId value);

  // Returns each sample's key, for a batch in host memory.
  std::vector<uint64_t> Of(const Batch& batch) const;
  // The same keys in device memory, for a batch in staging or device memory. `offsets` is scratch
  // space for one more than the samples.
  void Write(Stream& stream, const Batch& batch, int32_t* offsets, uint64_t* keys) const;

 private:
  struct Source {
    int feature = 0;
    bool weighted = false;
  };

  // The queue is null on the CPU.
  void Hash(CudaQueue* queue, const Batch& batch, int32_t* offsets, uint64_t* keys) const;

  std::vector<Source> sources_;
  int64_t numeric_count_ = 0;  // 0 unless the value reads the numeric inputs.
};

// The keys of a retrieval task's candidates.
inline InputKeys CandidateKeys(const Config& config, int task) {
  return {config, config.model.graph.tasks()[task].match.value().candidate};
}

}  // namespace shoal
