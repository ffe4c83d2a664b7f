// The schedule of one step: which operation runs on which stream, and what is captured in a graph.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/train/model.h"
#include "engine/train/sequence_buffers.h"

namespace shoal {

class Profiler;

enum class StepKind { kTrain, kPredict };

// A batch on the device, and the graphs that point at it. Several of these take turns, so that one
// can be filled while another is in use.
struct BatchBuffers {
  struct Inputs {
    StepValues values;
    float loss_scale;
    int64_t training_step;  // 0 for a prediction.
    float token_scales[kMaxTasks];
  };
  struct Outcome {
    float loss;    // The global batch's loss.
    int32_t skip;  // The loss is not finite.
  };
  struct Graphs {
    Graph train, predict;  // The whole step, on one rank.
    // Its dense parts, between transfers.
    Graph bottom, top, top_and_early, backward, outcome, update;
    Graph towers, softmax;  // These come before `top_and_early` where ranks share candidates.
    std::vector<Graph> buckets;
    std::optional<Gemm> left_product;  // From BackwardEarly.
  };

  // Makes `graphs` those of a shape. The buffers must be idle.
  void UseGraphsOf(const PassShape& wanted);
  void ForgetGraphs() {
    graphs = {};
    graphs_of_other_shapes.clear();
  }

  // On the device.
  Matrix numeric;
  float* labels = nullptr;
  float* sample_weights = nullptr;
  Inputs* inputs = nullptr;
  Outcome* outcome = nullptr;
  ShardedTables::Buffers tables;
  SequenceBuffers sequences;
  MatchTargets::Buffers matches;

  // In staging memory.
  Inputs* host_inputs = nullptr;
  Outcome* host_outcome = nullptr;
  std::span<float> host_outputs;
  std::span<float> host_vectors;

  StepKind kind = StepKind::kTrain;
  Graphs graphs;
  PassShape shape;
  std::map<PassShape, Graphs> graphs_of_other_shapes;
  std::unique_ptr<Event> loaded;
  std::unique_ptr<Event> finished;
  // Only with tables in host memory.
  std::unique_ptr<Event> turn;  // The step before has ended.
  std::unique_ptr<Event> fetched;
};

class Step {
 public:
  Step(Cluster& cluster, Model& model);
  absl::Status OpenStreams();
  // Instead of that, for a model without tables in host memory. Finish may not be called.
  void OpenStreams(Profiler& profiler);
  absl::Status AllocateBuffers(BatchBuffers& buffers, int64_t numeric_count);

  // Loading moves a batch into idle buffers, and does all that needs only its ids. If another batch
  // is run between the two calls, the ids travel during that step.
  absl::Status StartLoad(BatchBuffers& buffers, const Batch& batch, StepKind kind,
                         const StepValues& values);
  void FinishLoad(BatchBuffers& buffers);
  // Returns at once on a GPU; buffers.finished follows the work.
  void Run(BatchBuffers& buffers);
  // Waits for the batch's step, after which the host fields are valid.
  absl::Status Finish(BatchBuffers& buffers);

  // The stream on which steps follow one another.
  Stream& main_stream() { return *main_; }
  int64_t tasks() const { return model_.dense().heads().tasks(); }
  int64_t outputs() const { return model_.dense().outputs().cols; }
  int64_t vector_values() const { return model_.dense().heads().vectors().cols; }
  double cache_wait_seconds() const { return cache_wait_seconds_; }

 private:
  bool is_alone() const { return cluster_.world.size() == 1; }
  void SpareMultiprocessors();
  void SendIds();
  bool LacksFp8Scales();
  void RunWithoutFp8Scales(BatchBuffers& buffers);
  void MeasureFp8(BatchBuffers& buffers);
  // A step is the first of these, which includes the bottom layers, and then one of the others.
  void LookUp(BatchBuffers& buffers);
  void Predict(BatchBuffers& buffers);
  void Train(BatchBuffers& buffers);
  // Between the forward and the backward pass, if the ranks share their candidates.
  void ScoreSharedCandidates(BatchBuffers& buffers);
  // Computes a bucket of dense gradients on `stream`, and starts its sum with `more`.
  void SumBucket(BatchBuffers& buffers, Stream& stream, size_t bucket, std::vector<AllReduce> more);
  void ReadOutcome(BatchBuffers& buffers, Transfer& loss_sum);

  Cluster& cluster_;
  Model& model_;
  Arena storage_;
  std::unique_ptr<Stream> main_;    // The dense layers.
  std::unique_ptr<Stream> side_;    // The early bucket, and the bottom MLP's backward.
  std::unique_ptr<Stream> loss_;    // The loss total, and whether to skip the step.
  std::unique_ptr<Stream> tables_;  // Lookup and row update.
  std::unique_ptr<Stream> input_;   // The next batch.
  std::unique_ptr<Stream> fetch_;   // Its rows, if any are in host memory.
  std::unique_ptr<Transfer> loss_sum_ = model_.links().NewTransfer("the sum of the losses");
  std::vector<std::unique_ptr<Transfer>> bucket_sums_;
  // Null unless the ranks share their candidates.
  std::unique_ptr<Transfer> candidate_gather_;
  std::unique_ptr<Transfer> gradient_return_;
  bool ids_unsent_ = false;
  // It is also true if the model needs no scales.
  bool has_fp8_scales_ = model_.dense().fp8().empty();
  double cache_wait_seconds_ = 0;
};

}  // namespace shoal
