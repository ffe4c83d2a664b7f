#include "engine/train/step.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "kernels/profile/profiler.h"
#include "kernels/runtime/host/held_signals.h"

namespace shoal {
namespace {

Targets TargetsOf(const BatchBuffers& buffers) {
  return {buffers.labels, buffers.sample_weights, &buffers.inputs->loss_scale,
          buffers.inputs->token_scales, buffers.matches.candidate_keys};
}

AllReduce MaximaOverRanks(const Fp8Layers& fp8) {
  return {.values = fp8.maxima().data(), .count = std::ssize(fp8.maxima()), .maximum = true};
}

}  // namespace

void BatchBuffers::UseGraphsOf(const PassShape& wanted) {
  constexpr size_t kMostShapes = 64;  // Only several sequences of very uneven lengths get that far.
  if (wanted == shape) return;
  if (graphs_of_other_shapes.size() >= kMostShapes) graphs_of_other_shapes.clear();
  graphs_of_other_shapes[std::exchange(shape, wanted)] = std::move(graphs);
  graphs = std::exchange(graphs_of_other_shapes[wanted], {});
}

Step::Step(Cluster& cluster, Model& model)
    : cluster_(cluster), model_(model), storage_(*cluster.device) {
  while (bucket_sums_.size() < model.dense().buckets().size()) {
    bucket_sums_.push_back(model.links().NewTransfer("the sum of the dense gradients"));
  }
  if (!model.dense().heads().shares_candidates()) return;
  candidate_gather_ = model.links().NewTransfer("the exchange of candidates");
  gradient_return_ = model.links().NewTransfer("the exchange of the candidates' gradients");
}

absl::Status Step::OpenStreams() {
  Device& device = *cluster_.device;
  SHOAL_ASSIGN_OR_RETURN(main_, device.NewStream(Priority::kHigh));
  SHOAL_ASSIGN_OR_RETURN(side_, device.NewStream(Priority::kHigh));
  SHOAL_ASSIGN_OR_RETURN(loss_, device.NewStream(Priority::kHigh));
  // On several ranks a transfer waits for most of what this stream does.
  SHOAL_ASSIGN_OR_RETURN(tables_, device.NewStream(is_alone() ? Priority::kLow : Priority::kHigh));
  SHOAL_ASSIGN_OR_RETURN(input_, device.NewStream(Priority::kLow));
  SpareMultiprocessors();
  if (!model_.tables().cache_counts().empty()) {
    SHOAL_ASSIGN_OR_RETURN(fetch_, device.NewStream(Priority::kHigh));
  }
  return absl::OkStatus();
}

void Step::OpenStreams(Profiler& profiler) {
  for (auto* stream : {&main_, &side_, &loss_, &tables_, &input_}) *stream = profiler.NewStream();
  SpareMultiprocessors();
}

// Nearly every product of a step runs beside a transfer.
void Step::SpareMultiprocessors() {
  if (is_alone()) return;
  for (Stream* stream : {main_.get(), side_.get()}) {
    stream->SpareMultiprocessors(kTransferMultiprocessors);
  }
}

absl::Status Step::AllocateBuffers(BatchBuffers& buffers, int64_t numeric_count) {
  const int64_t samples = model_.dense().pooled().values.rows;
  buffers.numeric =
      FloatMatrix(storage_.New<float>(samples * numeric_count), samples, numeric_count);
  buffers.labels = storage_.New<float>(samples * tasks());
  buffers.sample_weights = storage_.New<float>(samples);
  buffers.inputs = storage_.New<BatchBuffers::Inputs>(1);
  buffers.outcome = storage_.New<BatchBuffers::Outcome>(1);
  buffers.host_inputs = storage_.New<BatchBuffers::Inputs>(1, Memory::kStaging);
  buffers.host_outcome = storage_.New<BatchBuffers::Outcome>(1, Memory::kStaging);
  buffers.host_outputs = {storage_.New<float>(samples * outputs(), Memory::kStaging),
                          static_cast<size_t>(samples * outputs())};
  buffers.host_vectors = {storage_.New<float>(samples * vector_values(), Memory::kStaging),
                          static_cast<size_t>(samples * vector_values())};
  buffers.sequences.Allocate(storage_, model_.dense());
  buffers.matches = model_.match_targets().Allocate(storage_, samples);
  buffers.loaded = cluster_.device->NewEvent();
  buffers.finished = cluster_.device->NewEvent();
  buffers.turn = cluster_.device->NewEvent();
  buffers.fetched = cluster_.device->NewEvent();
  return storage_.status();
}

absl::Status Step::StartLoad(BatchBuffers& buffers, const Batch& batch, StepKind kind,
                             const StepValues& values) {
  const TraceRange range(*cluster_.device, "load batch");
  SHOAL_CHECK(batch.samples == buffers.numeric.rows);
  BeginPhase(*input_, "next batch");
  buffers.kind = kind;
  *buffers.host_inputs = {values, 1 / static_cast<float>(batch.global_real_samples),
                          kind == StepKind::kTrain ? values.step : 0};
  if (kind == StepKind::kTrain) {
    model_.match_targets().WriteTokenScales(batch, buffers.host_inputs->token_scales);
    model_.match_targets().LoadKeys(*input_, batch, buffers.matches);
  }
  input_->Copy(buffers.inputs, buffers.host_inputs, 1);
  input_->Copy(buffers.numeric.At<float>(0), batch.numeric.data(),
               batch.samples * buffers.numeric.cols);
  input_->Copy(buffers.labels, batch.labels.data(), batch.samples * tasks());
  input_->Copy(buffers.sample_weights, batch.sample_weights.data(), batch.samples);
  buffers.sequences.Load(*input_, batch);

  const absl::Status packed = model_.tables().PackIds(*input_, batch, buffers.tables);
  if (buffers.tables.moved) buffers.ForgetGraphs();
  if (absl::IsResourceExhausted(packed)) {
    const absl::Status shortage = absl::ResourceExhaustedError(
        Cat("a batch has more ids than memory was left for: ", packed.message(),
            "; raise cluster.device_memory, or lower train.batch or the tables' cache_fraction"));
    return World::IsOnAllRanks(packed) ? World::OnAllRanks(shortage) : shortage;
  }
  SHOAL_RETURN_IF_ERROR(packed);
  Account(*input_, [&] {
    const int64_t words =
        batch.samples * (buffers.numeric.cols + tasks() + 1 + std::ssize(batch.ids_per_feature)) +
        2 * std::reduce(batch.ids_per_feature.begin(), batch.ids_per_feature.end());
    return KernelWork{"Copy", 2 * 4 * static_cast<double>(words)};
  });
  ids_unsent_ = true;
  return absl::OkStatus();
}

void Step::SendIds() {
  if (std::exchange(ids_unsent_, false)) model_.tables().StartIds(*input_);
}

void Step::FinishLoad(BatchBuffers& buffers) {
  const TraceRange range(*cluster_.device, "sort batch");
  SendIds();
  model_.tables().FinishIds(*input_, buffers.tables,
                            buffers.kind == StepKind::kTrain ? &buffers.inputs->values : nullptr);
  input_->Record(*buffers.loaded);
  if (fetch_ == nullptr) return;
  main_->Record(*buffers.turn);
  fetch_->Wait(*buffers.loaded);
  model_.tables().FetchRows(*fetch_, buffers.tables);
  fetch_->Record(*buffers.fetched);
}

void Step::Run(BatchBuffers& buffers) {
  const bool train = buffers.kind == StepKind::kTrain;
  const TraceRange range(*cluster_.device, train ? "train step" : "predict step");
  const HeldSignals held(cluster_.device->kind());
  const auto enqueue = [&] {
    LookUp(buffers);
    train ? Train(buffers) : Predict(buffers);
  };
  buffers.UseGraphsOf(
      model_.dense().SetSequences(buffers.sequences.batches(), buffers.numeric.rows, train));
  if (train) model_.dense().ClearSpareTokens(*main_);
  main_->Wait(fetch_ != nullptr ? *buffers.fetched : *buffers.loaded);
  if (LacksFp8Scales()) {
    RunWithoutFp8Scales(buffers);
  } else if (is_alone()) {
    main_->Replay(train ? buffers.graphs.train : buffers.graphs.predict, enqueue);
  } else {
    enqueue();
  }
  main_->Record(*buffers.finished);
}

// The model's state alone decides, so all ranks and a resumed run agree. Until it has scales, this
// waits for the step before. The device keeps a failure for Finish to report.
bool Step::LacksFp8Scales() {
  if (!has_fp8_scales_) has_fp8_scales_ = model_.dense().fp8().HasMaxima(*main_).value_or(true);
  return !has_fp8_scales_;
}

void Step::RunWithoutFp8Scales(BatchBuffers& buffers) {
  if (buffers.kind == StepKind::kTrain) {
    LookUp(buffers);
    return Train(buffers);
  }
  // A prediction may neither set the scales nor depend on its batch, which leaves bf16.
  model_.dense().fp8().set_in_bf16(true);
  buffers.ForgetGraphs();
  LookUp(buffers);
  Predict(buffers);
  main_->Synchronize().IgnoreError();
  buffers.ForgetGraphs();
  model_.dense().fp8().set_in_bf16(false);
}

// Gives the first step the maxima of its own batch, from a pass that changes nothing else.
void Step::MeasureFp8(BatchBuffers& buffers) {
  DenseModel& dense = model_.dense();
  dense.MeasureFp8(*main_, buffers.numeric, TargetsOf(buffers), [&] {
    if (dense.heads().shares_candidates()) ScoreSharedCandidates(buffers);
  });
  bucket_sums_[0]->Start(*main_, std::array{MaximaOverRanks(dense.fp8())});
  bucket_sums_[0]->Finish(*main_);
  dense.fp8().RecordMaxima(*main_);
  dense.ForwardBottom(*main_, buffers.numeric, &buffers.inputs->training_step);
}

void Step::LookUp(BatchBuffers& buffers) {
  const TraceRange range(*cluster_.device, "look up");
  const DenseModel& dense = model_.dense();

  const auto run_bottom = [&] {
    BeginPhase(*main_, "forward");
    main_->Replay(buffers.graphs.bottom, [&] {
      dense.ForwardBottom(*main_, buffers.numeric, &buffers.inputs->training_step);
    });
  };
  // A product needs whole multiprocessors, so beside the lookup it only pays if vectors travel.
  if (is_alone()) run_bottom();
  tables_->WaitFor(*main_);
  BeginPhase(*tables_, "lookup");
  model_.tables().StartLookup(*tables_, buffers.tables);
  if (!is_alone()) run_bottom();
  model_.tables().FinishLookup(*tables_, buffers.tables);
  SendIds();  // Transfers run in order, and from here to the backward pass the links are idle.

  main_->WaitFor(*tables_);
  BeginPhase(*main_, "forward");
  if (!has_fp8_scales_ && buffers.kind == StepKind::kTrain) MeasureFp8(buffers);
}

void Step::Predict(BatchBuffers& buffers) {
  main_->Replay(buffers.graphs.top, [&] { model_.dense().ForwardTop(*main_, {}); });
  main_->Copy(buffers.host_outputs.data(), model_.dense().outputs().At<float>(0),
              std::ssize(buffers.host_outputs));
  main_->Copy(buffers.host_vectors.data(), model_.dense().heads().vectors().At<float>(0),
              std::ssize(buffers.host_vectors));
}

// Transfers run in the order of their starts: the early bucket beside the remaining data gradients,
// the tables' gradients beside the weight gradients, and the other buckets beside the row update.
// That is bound by memory and the products by arithmetic, so these overlap too. Only the updates
// wait for the loss.
void Step::Train(BatchBuffers& buffers) {
  const TraceRange range(*cluster_.device, "train");
  const DenseModel& dense = model_.dense();
  const StepValues* values = &buffers.inputs->values;
  const int32_t* skip = &buffers.outcome->skip;
  const AllReduce loss = {&buffers.outcome->loss, 1};
  const bool early = dense.has_early_bucket();
  buffers.graphs.buckets.resize(bucket_sums_.size());

  const auto forward = [&] { dense.ForwardTop(*main_, TargetsOf(buffers)); };
  const bool shares = dense.heads().shares_candidates();
  if (shares) {
    main_->Replay(buffers.graphs.towers, forward);
    ScoreSharedCandidates(buffers);
  }
  main_->Replay(buffers.graphs.top_and_early, [&] {
    if (!shares) forward();
    BeginPhase(*main_, "data gradients");
    if (early) dense.heads().SumLoss(*main_, loss.values);
    buffers.graphs.left_product = dense.BackwardEarly(*main_);
  });
  if (early) {
    side_->WaitFor(*main_);
    SumBucket(buffers, *side_, 0, {loss});
    BeginPhase(*main_, "data gradients");
  } else {
    loss_->WaitFor(*main_);
    dense.heads().SumLoss(*loss_, loss.values);
  }
  main_->Replay(buffers.graphs.backward,
                [&] { dense.BackwardTop(*main_, buffers.graphs.left_product); });

  tables_->WaitFor(*main_);
  BeginPhase(*tables_, "row update");
  model_.tables().StartUpdate(*tables_, buffers.tables, values);
  if (!early) loss_sum_->Start(*loss_, std::array{loss});
  for (size_t bucket = early ? 1 : 0; bucket + 1 < bucket_sums_.size(); ++bucket) {
    SumBucket(buffers, *main_, bucket, {});
  }
  if (early) main_->WaitFor(*side_);  // The last bucket's graph uses that stream's workspace.
  SumBucket(buffers, *main_, bucket_sums_.size() - 1, {MaximaOverRanks(dense.fp8())});

  BeginPhase(*tables_, "row update");
  ReadOutcome(buffers, early ? *bucket_sums_[0] : *loss_sum_);
  tables_->WaitFor(*loss_);
  model_.tables().FinishUpdate(*tables_, buffers.tables, values, skip);
  main_->WaitFor(*loss_);
  for (size_t bucket = early ? 1 : 0; bucket < bucket_sums_.size(); ++bucket) {
    bucket_sums_[bucket]->Finish(*main_);
  }
  BeginPhase(*main_, "dense update");
  const auto update = [&] {
    dense.fp8().RecordMaxima(*main_, skip, /*first_step=*/!has_fp8_scales_);
    dense.parameters().Update(*main_, values, skip);
  };
  has_fp8_scales_ ? main_->Replay(buffers.graphs.update, update) : update();
  main_->WaitFor(*tables_);
}

void Step::ScoreSharedCandidates(BatchBuffers& buffers) {
  const TaskHeads& heads = model_.dense().heads();
  candidate_gather_->Start(*main_, heads.CandidateGathers());
  candidate_gather_->Finish(*main_);
  main_->Replay(buffers.graphs.softmax, [&] { heads.ScoreCandidates(*main_, TargetsOf(buffers)); });
  gradient_return_->Start(*main_, heads.GradientReturns());
  gradient_return_->Finish(*main_);
}

void Step::SumBucket(BatchBuffers& buffers, Stream& stream, size_t bucket,
                     std::vector<AllReduce> more) {
  const DenseModel& dense = model_.dense();
  BeginPhase(stream, "weight gradients");
  if (is_alone()) {
    // Before a GemmGroup come the bottom layers' small products, which the row update would delay.
    dense.BackwardWeights(stream, *side_, bucket, [&] { tables_->WaitFor(stream); });
  } else {
    stream.Replay(buffers.graphs.buckets[bucket],
                  [&] { dense.BackwardWeights(stream, *side_, bucket); });
  }
  for (const std::span<float> part : dense.buckets()[bucket].gradients) {
    more.push_back({part.data(), std::ssize(part)});
  }
  bucket_sums_[bucket]->Start(stream, more);
}

// A loss that is not finite on one rank stays so in the sum, so all ranks skip together.
void Step::ReadOutcome(BatchBuffers& buffers, Transfer& loss_sum) {
  loss_sum.Finish(*loss_);
  loss_->Replay(buffers.graphs.outcome, [&] {
    loss_->Launch(FlagNonFinite{.value = &buffers.outcome->loss, .flag = &buffers.outcome->skip});
    loss_->Copy(buffers.host_outcome, buffers.outcome, 1);
  });
  Account(*loss_, [] { return KernelWork{"FlagNonFinite"}; });
}

absl::Status Step::Finish(BatchBuffers& buffers) {
  const TraceRange range(*cluster_.device, "wait for step");
  SHOAL_RETURN_IF_ERROR(buffers.finished->Synchronize());
  if (fetch_ != nullptr && buffers.kind == StepKind::kTrain) {
    const double late = std::min(buffers.fetched->MillisecondsSince(*buffers.turn),
                                 buffers.fetched->MillisecondsSince(*buffers.loaded));
    cache_wait_seconds_ += std::max(0.0, late) / 1000;
  }
  return model_.tables().TakeFault(buffers.tables);
}

}  // namespace shoal
