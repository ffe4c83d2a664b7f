#include "launch/server/scoring_pool.h"

#include <exception>
#include <utility>

namespace shoal {
namespace {

// The first request of a batch waits while the others are decoded.
constexpr int kMostRequestsOfBatch = 256;
constexpr size_t kMostBytesOfBatch = 1 << 20;

}  // namespace

struct ScoringPool::Job {
  void Answer(HttpAnswer answer) { std::exchange(respond, nullptr)(std::move(answer)); }
  // Only an exception drops a job without its answer.
  ~Job() {
    if (respond) Answer(HttpError(503, "the server has no memory left for the request"));
  }

  HttpRequest request;
  std::string version;
  HttpServer::Respond respond;
  Clock::time_point arrival = Clock::now();
  AnswerForm form;
};

ScoringPool::ScoringPool(const ServeOptions& options, const CurrentModel& current, int workers)
    : options_(options), current_(current), workers_(workers) {
  for (size_t i = 0; i < workers_.size(); ++i) {
    workers_[i].thread = std::jthread([this, i](const std::stop_token& stop) { Work(stop, i); });
  }
}

ScoringPool::~ScoringPool() {
  for (Worker& worker : workers_) worker.thread = {};
}

void ScoringPool::Submit(HttpRequest request, std::string version, HttpServer::Respond respond) {
  auto job = std::make_shared<Job>();
  job->request = std::move(request);
  job->version = std::move(version);
  job->respond = std::move(respond);
  std::unique_lock lock(mutex_);
  if (idle_.empty()) return queue_.push_back(std::move(job));
  Worker& worker = *idle_.back();
  idle_.pop_back();
  worker.job = std::move(job);
  lock.unlock();
  worker.woken.notify_one();
}

ScoringCounts ScoringPool::counts() const {
  const std::lock_guard lock(mutex_);
  ScoringCounts counts = counts_;
  counts.queued = std::ssize(queue_);
  return counts;
}

std::shared_ptr<ScoringPool::Job> ScoringPool::Take(Worker* waiter, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!queue_.empty()) {
    std::shared_ptr<Job> job = std::move(queue_.front());
    queue_.pop_front();
    return job;
  }
  if (waiter == nullptr) return nullptr;
  idle_.push_back(waiter);
  waiter->woken.wait(lock, stop, [&] { return waiter->job != nullptr; });
  return std::move(waiter->job);
}

void ScoringPool::Work(const std::stop_token& stop, size_t index) {
  while (std::shared_ptr<Job> job = Take(&workers_[index], stop)) {
    const std::shared_ptr<const LoadedModel> model = current_.Get();
    BatchScorer& scorer = *model->scorers[index];
    try {
      RunBatch(std::move(job), *model, scorer);
    } catch (const std::exception&) {
      scorer.Clear();
    }
  }
}

void ScoringPool::RunBatch(std::shared_ptr<Job> job, const LoadedModel& model,
                           BatchScorer& scorer) {
  size_t bytes = 0;
  for (int requests = 1; job != nullptr; ++requests) {
    bytes += job->request.body.size();
    if (const absl::Status status = Start(job, model, scorer); !status.ok()) {
      job->Answer(ErrorAnswer(status));
    }
    const bool has_room = requests < kMostRequestsOfBatch && bytes < kMostBytesOfBatch;
    job = scorer.has_waiting() && has_room ? Take(nullptr, {}) : nullptr;
  }
  scorer.Flush();
}

absl::Status ScoringPool::Start(const std::shared_ptr<Job>& job, const LoadedModel& model,
                                BatchScorer& scorer) {
  const HttpRequest http = std::move(job->request);
  const std::chrono::duration<double> allowed(options_.score_seconds);
  const auto deadline = job->arrival + std::chrono::duration_cast<Clock::duration>(allowed);
  if (Clock::now() > deadline) {
    return absl::DeadlineExceededError(
        Cat("the server is overloaded: the request waited for over ", allowed.count(), " s"));
  }
  SHOAL_RETURN_IF_ERROR(model.CheckVersion(job->version));
  SHOAL_ASSIGN_OR_RETURN(InferRequest request,
                         ParseInferRequest({http.body, http.Header(kJsonLengthHeader),
                                            http.Header("Content-Encoding")},
                                           {options_.http.body_bytes, options_.candidates}));
  SHOAL_RETURN_IF_ERROR(CheckOutputs(model.card, request.form));
  job->form = std::move(request.form);
  scorer.Add(request.inputs, deadline,
             [this, job, &model, &scorer](const absl::StatusOr<std::vector<double>>& result) {
               Finish(*job, model, scorer, result);
             });
  return absl::OkStatus();
}

void ScoringPool::Finish(Job& job, const LoadedModel& model, BatchScorer& scorer,
                         const absl::StatusOr<std::vector<double>>& result) {
  HttpAnswer answer =
      result.ok() ? InferAnswer(model.card, job.form, *result) : ErrorAnswer(result.status());
  {
    const std::lock_guard lock(mutex_);
    counts_.batches += scorer.TakeBatchCount();
    if (absl::IsInternal(result.status())) counts_.failure.Update(result.status());
    if (result.ok()) {
      counts_.times.Add(std::chrono::duration<double>(Clock::now() - job.arrival).count());
      counts_.candidates += std::ssize(*result) / std::ssize(model.card.tasks);
    }
  }
  job.Answer(std::move(answer));
}

}  // namespace shoal
