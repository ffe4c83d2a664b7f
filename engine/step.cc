#include "engine/step.h"

namespace shoal {

absl::Status Step::OpenStreams() {
  Device& device = *cluster_.device;
  SHOAL_ASSIGN_OR_RETURN(main_, device.NewStream(Priority::kHigh));
  SHOAL_ASSIGN_OR_RETURN(side_, device.NewStream(Priority::kHigh));
  SHOAL_ASSIGN_OR_RETURN(tables_, device.NewStream(Priority::kLow));
  SHOAL_ASSIGN_OR_RETURN(input_, device.NewStream(Priority::kLow));
  return absl::OkStatus();
}

absl::Status Step::AllocateSlot(Slot& slot, int64_t numeric_count) {
  const int64_t samples = model_.dense().x0().values.rows;
  slot.numeric = FloatMatrix(storage_.New<float>(samples * numeric_count), samples, numeric_count);
  slot.labels = storage_.New<float>(samples);
  slot.sample_weights = storage_.New<float>(samples);
  slot.inputs = storage_.New<Slot::Inputs>(1);
  slot.outcome = storage_.New<Slot::Outcome>(1);
  slot.host_inputs = storage_.New<Slot::Inputs>(1, Memory::kStaging);
  slot.host_outcome = storage_.New<Slot::Outcome>(1, Memory::kStaging);
  slot.host_logits = storage_.New<float>(samples, Memory::kStaging);
  slot.loaded = cluster_.device->NewEvent();
  slot.finished = cluster_.device->NewEvent();
  return storage_.status();
}

absl::Status Step::Load(Slot& slot, const Batch& batch, StepKind kind, const StepValues& values) {
  const TraceRange range(*cluster_.device, "load batch");
  SHOAL_CHECK(batch.samples == slot.numeric.rows);
  *slot.host_inputs = {values, 1 / static_cast<float>(batch.global_real_samples)};
  input_->Copy(slot.inputs, slot.host_inputs, 1);
  input_->Copy(slot.numeric.At<float>(0), batch.numeric.data(), batch.samples * slot.numeric.cols);
  input_->Copy(slot.labels, batch.labels.data(), batch.samples);
  input_->Copy(slot.sample_weights, batch.sample_weights.data(), batch.samples);

  const LocalTables& tables = model_.tables();
  IdExchange::Delivery& delivery = slot.delivery;
  const auto capacities = [&] { return std::pair(slot.ids.capacity, delivery.weights.size()); };
  const auto before = capacities();
  SHOAL_RETURN_IF_ERROR(model_.ids().Run(*input_, batch, delivery));
  SHOAL_RETURN_IF_ERROR(
      tables.Reserve(slot.ids, model_.vectors().owned_values().rows, delivery.id_count));
  if (capacities() != before) slot.graphs = {};  // They point at buffers that are gone.
  tables.Resolve(*input_, slot.ids,
                 {.lengths = delivery.lengths.data(),
                  .ids = delivery.ids.data(),
                  .weights = delivery.weights.data()});
  if (kind == StepKind::kTrain) tables.Group(*input_, slot.ids);
  input_->Record(*slot.loaded);
  return absl::OkStatus();
}

void Step::Run(Slot& slot, StepKind kind) {
  const bool train = kind == StepKind::kTrain;
  const TraceRange range(*cluster_.device, train ? "train step" : "predict step");
  const auto enqueue = [&] {
    Forward(slot);
    if (train) return Backward(slot);
    main_->Copy(slot.host_logits, model_.dense().logit_layer().logits(), slot.numeric.rows);
  };
  main_->Wait(*slot.loaded);
  if (cluster_.world.size() == 1) {
    main_->Replay(train ? slot.graphs.train : slot.graphs.predict, enqueue);
  } else {
    enqueue();
  }
  main_->Record(*slot.finished);
}

void Step::Forward(Slot& slot) {
  const TraceRange range(*cluster_.device, "forward");
  const DenseModel& dense = model_.dense();
  VectorExchange& vectors = model_.vectors();

  tables_->WaitFor(*main_);
  tables_->Replay(slot.graphs.lookup,
                  [&] { model_.tables().Lookup(*tables_, slot.ids, vectors.owned_values()); });
  vectors.SendValues(*tables_);
  main_->Replay(slot.graphs.bottom, [&] { dense.ForwardBottom(*main_, slot.numeric); });

  main_->WaitFor(*tables_);
  main_->Replay(slot.graphs.top, [&] {
    dense.ForwardTop(*main_, {slot.labels, slot.sample_weights, &slot.inputs->loss_scale});
  });
}

void Step::Backward(Slot& slot) {
  const TraceRange range(*cluster_.device, "backward");
  const DenseModel& dense = model_.dense();
  VectorExchange& vectors = model_.vectors();
  const StepValues* values = &slot.inputs->values;
  const int32_t* skip = &slot.outcome->skip;

  // A loss that is not finite on one rank stays so in the sum, so all ranks skip together.
  side_->WaitFor(*main_);
  dense.logit_layer().SumLoss(*side_, &slot.outcome->loss);
  cluster_.collectives->AllReduceSum(*side_, &slot.outcome->loss, 1);
  side_->Launch(FlagNonFinite{.value = &slot.outcome->loss, .flag = &slot.outcome->skip});
  side_->Copy(slot.host_outcome, slot.outcome, 1);
  main_->Replay(slot.graphs.backward, [&] { dense.BackwardTop(*main_); });
  main_->WaitFor(*side_);

  // The row update is bound by memory and the weight gradients by arithmetic, so they overlap.
  tables_->WaitFor(*main_);
  vectors.ReturnGradient(*tables_);
  tables_->Replay(slot.graphs.row_update, [&] {
    model_.tables().Update(*tables_, slot.ids, vectors.owned_gradient(), values, skip);
  });
  main_->Replay(slot.graphs.weights, [&] { dense.BackwardWeights(*main_, *side_); });
  const Matrix& gradients = dense.parameters().gradients();
  cluster_.collectives->AllReduceSum(*main_, gradients.At<float>(0), gradients.cols);
  dense.parameters().Update(*main_, values, skip);
  main_->WaitFor(*tables_);
}

absl::Status Step::Finish(Slot& slot) {
  const TraceRange range(*cluster_.device, "wait for step");
  SHOAL_RETURN_IF_ERROR(slot.finished->Synchronize());
  return model_.tables().TakeFault(slot.ids);
}

}  // namespace shoal
