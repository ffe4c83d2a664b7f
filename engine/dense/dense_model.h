// Everything but the tables, for one rank's samples: a lowered graph, its parameters and its
// passes.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/config/config.h"
#include "engine/dense/lowering/lowering.h"

namespace shoal {

struct NumericRule;

// The passes are separate calls, so that a step can put them on different streams and put
// transfers between them. LoweredGraph says what the bottom and the top are.
class DenseModel {
 public:
  static absl::StatusOr<std::unique_ptr<DenseModel>> Create(Device& device, Stream& stream,
                                                            const Config& config, DType type,
                                                            int64_t samples);
  // A model that only runs forward. Its weights are zero until the caller fills and prepares them.
  // A sequence has room for `most_tokens`, if that is not 0 and less than its samples could bring.
  static absl::StatusOr<std::unique_ptr<DenseModel>> CreateFrozen(Device& device, Stream& stream,
                                                                  const Config& config, DType type,
                                                                  int64_t samples,
                                                                  int64_t most_tokens = 0);
  // Allocates, and touches no memory, so `device` may be that of a dry run.
  DenseModel(Device& device, const Config& config, DType type, int64_t samples,
             bool trainable = true, int64_t most_tokens = 0);

  // The precision of the matrix products. kAuto is resolved by now.
  Precision precision() const { return precision_; }
  const Activation& pooled() const { return layers_.pooled; }
  const std::vector<int>& feature_columns() const { return layers_.feature_columns; }
  const std::vector<PooledMatrices>& tokens() const { return layers_.tokens; }
  const std::vector<NegativeRows>& negatives() const { return layers_.negatives; }
  // Null for a pooled feature.
  const Sequence* sequence(int feature) const { return layers_.sequences[feature].get(); }
  const DenseParameters& parameters() const { return parameters_; }
  const Fp8Layers& fp8() const { return fp8_; }
  Fp8Layers& fp8() { return fp8_; }
  const TaskHeads& heads() const { return *layers_.heads; }
  // What a prediction gives for each sample, in fp32: TaskHeads::outputs, or the embedded values.
  Matrix outputs() const;

  // Before training. `first_sample` is the place of this rank's samples in the global batch.
  void SeedNoise(uint64_t seed, int64_t first_sample);

  // Before training on several ranks: see TaskHeads::ShareCandidates.
  absl::Status ShareCandidates(int rank, int ranks);

  // Gives the passes that follow their sequences, by feature. Until the first call they count as
  // full. Returns all of them that a launch depends on, beside the addresses and the samples: a
  // captured graph serves any batch for which that is the same.
  PassShape SetSequences(std::span<const SequenceBatch> batches, int64_t samples, bool training);
  // Follows that in training, outside any graph. What an earlier batch left in the spare rows might
  // overflow a layer, and even times a gradient of zero would then spoil the weights' gradients.
  void ClearSpareTokens(Stream& stream) const;

  // These run on as many leading samples as they are given. The step is in device memory, and 0
  // for a prediction; it decides the noise of dropout and of FP8.
  void ForwardBottom(Stream& stream, const Matrix& numeric,
                     const int64_t* training_step = nullptr) const;
  void ForwardTop(Stream& stream, const Targets& targets, int64_t samples) const;
  void ForwardTop(Stream& stream, const Targets& targets) const {
    ForwardTop(stream, targets, pooled().values.rows);
  }

  // Gradients that are summed over the ranks together, as soon as their products have run.
  struct Bucket {
    size_t first_product = 0;  // These count the weight gradients of the top layers, in order.
    size_t end_product = 0;
    std::vector<std::span<float>> gradients;
  };
  // Replaces the one bucket by a few, for a model on several ranks.
  void CutIntoBuckets();
  // From the last layers to the first. The last bucket has all that the others lack.
  const std::vector<Bucket>& buckets() const { return buckets_; }
  // Whether the first bucket needs only BackwardEarly, and so can be summed beside BackwardTop.
  bool has_early_bucket() const { return early_layers_ > 0; }

  // Data gradients, from the loss through that bucket's layers. Returns a product that is left to
  // BackwardTop, where it may be fused with what reads it.
  std::optional<Gemm> BackwardEarly(Stream& stream) const;
  // The other data gradients, down to the pooled vectors.
  void BackwardTop(Stream& stream, const std::optional<Gemm>& left) const;
  // The gradients of a bucket's parameters. The last bucket also uses `side`, which forks from
  // `main` and joins it again. `before_products` is called where the large products start.
  void BackwardWeights(
      Stream& main, Stream& side, size_t bucket,
      absl::FunctionRef<void()> before_products = [] {}) const;

  // Runs forward and backward in bf16 on the pooled vectors, only for the maxima of the FP8 casts.
  // `between` does what TaskHeads::shares_candidates asks for.
  void MeasureFp8(
      Stream& stream, const Matrix& numeric, const Targets& targets,
      absl::FunctionRef<void()> between = [] {});

 private:
  absl::Status UploadNumericRules(Stream& stream, const DataConfig& data);
  void BackwardBottom(Stream& stream) const;

  Arena arena_;
  Precision precision_;
  DenseParameters parameters_;
  Fp8Layers fp8_;
  DropoutSource dropout_;
  LoweredGraph layers_;
  NumericRule* numeric_rules_ = nullptr;  // On the device. Without any, the inputs are copied.
  int numeric_rule_count_ = 0;
  std::vector<Bucket> buckets_;
  size_t early_layers_ = 0;  // How many of the last top layers BackwardEarly runs.
};

}  // namespace shoal
