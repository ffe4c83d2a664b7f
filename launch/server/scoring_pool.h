// The workers that decode, score and answer inference requests.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "engine/telemetry/readings.h"
#include "launch/server/loaded_model.h"

namespace shoal {

struct ScoringCounts {
  StepTimes times;  // The times of the requests that got predictions.
  int64_t candidates = 0;
  int64_t batches = 0;
  int64_t queued = 0;
  absl::Status failure;  // The device's first failure, which no request can cause.
};

// No request waits for a batch to fill. A worker batches the requests that have queued while all
// workers were busy.
class ScoringPool {
 public:
  // The references outlive it.
  ScoringPool(const ServeOptions& options, const CurrentModel& current, int workers);
  // Answers the queued requests first.
  ~ScoringPool();

  // An empty `version` accepts whichever model is served.
  void Submit(HttpRequest request, std::string version, HttpServer::Respond respond);
  ScoringCounts counts() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Job;
  struct Worker {
    std::condition_variable_any woken;
    std::shared_ptr<Job> job;  // Handed over while it was idle.
    std::jthread thread;
  };

  void Work(const std::stop_token& stop, size_t index);
  // Returns null if the queue is empty, or with `waiter` only once the pool stops.
  std::shared_ptr<Job> Take(Worker* waiter, const std::stop_token& stop);
  void RunBatch(std::shared_ptr<Job> job, const LoadedModel& model, BatchScorer& scorer);
  absl::Status Start(const std::shared_ptr<Job>& job, const LoadedModel& model,
                     BatchScorer& scorer);
  void Finish(Job& job, const LoadedModel& model, BatchScorer& scorer,
              const absl::StatusOr<std::vector<double>>& result);

  const ServeOptions& options_;
  const CurrentModel& current_;
  mutable std::mutex mutex_;  // Guards the next three, and each worker's job.
  std::deque<std::shared_ptr<Job>> queue_;
  std::vector<Worker*> idle_;  // The last one has the warmest cache, and so is woken first.
  ScoringCounts counts_;
  std::vector<Worker> workers_;
};

}  // namespace shoal
