#include "engine/train/pipeline.h"

#include <utility>

#include "sharding/collectives/gpu_wait.h"

namespace shoal {

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Create(const Config& config, Cluster& cluster,
                                                           Model& model) {
  std::unique_ptr<Pipeline> pipeline(new Pipeline(cluster, model));
  SHOAL_RETURN_IF_ERROR(cluster.world.Agree(pipeline->Allocate(config)));
  return pipeline;
}

absl::Status Pipeline::Allocate(const Config& config) {
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to make room for batches");
  SHOAL_RETURN_IF_ERROR(step_.OpenStreams());
  for (BatchBuffers& buffers : buffers_) {
    SHOAL_RETURN_IF_ERROR(step_.AllocateBuffers(buffers, std::ssize(config.data.spec.numeric)));
  }
  return absl::OkStatus();
}

// After an error, work may still be reading the requests' batches.
Pipeline::~Pipeline() {
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to finish its work");
  cluster_.device->Synchronize().IgnoreError();
}

absl::Status Pipeline::Submit(StepRequest request) {
  if (loaded_ - finished_ == kBatchesInFlight) SHOAL_RETURN_IF_ERROR(FinishOldest());
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to take a step");
  const StepRequest& held = requests_[loaded_ % kBatchesInFlight] = std::move(request);
  BatchBuffers& buffers = buffers_[loaded_ % kBatchesInFlight];
  if (absl::Status load = step_.StartLoad(buffers, *held.batch, held.kind, held.values);
      !load.ok()) {
    if (World::IsOnAllRanks(load)) SHOAL_RETURN_IF_ERROR(Drain());
    return load;
  }
  if (started_ < loaded_++) StartNext();
  step_.FinishLoad(buffers);
  return absl::OkStatus();
}

absl::Status Pipeline::Drain() {
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to take a step");
  if (started_ < loaded_) StartNext();
  while (finished_ < started_) SHOAL_RETURN_IF_ERROR(FinishOldest());
  return absl::OkStatus();
}

void Pipeline::ForgetGraphs() {
  SHOAL_CHECK(finished_ == loaded_);
  for (BatchBuffers& buffers : buffers_) {
    buffers.ForgetGraphs();
    buffers.tables.graphs = {};
  }
}

void Pipeline::StartNext() {
  const int64_t index = started_++ % kBatchesInFlight;
  step_.Run(buffers_[index]);
}

absl::Status Pipeline::FinishOldest() {
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to finish a step");
  const int64_t index = finished_++ % kBatchesInFlight;
  BatchBuffers& buffers = buffers_[index];
  SHOAL_RETURN_IF_ERROR(step_.Finish(buffers));
  const StepRequest request = std::exchange(requests_[index], {});
  if (!request.on_finish) return absl::OkStatus();
  const Batch& batch = *request.batch;
  if (request.kind == StepKind::kTrain) {
    return request.on_finish({.batch = batch,
                              .loss = buffers.host_outcome->loss,
                              .skipped = buffers.host_outcome->skip != 0});
  }
  return request.on_finish(
      {.batch = batch,
       .outputs = buffers.host_outputs.first(batch.real_samples * step_.outputs()),
       .vectors = buffers.host_vectors.first(batch.real_samples * step_.vector_values())});
}

}  // namespace shoal
