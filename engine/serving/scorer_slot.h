// Holds one predictor's scorer, which another thread may replace without making a request wait.
#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "engine/serving/request_scorer.h"

namespace shoal {

class ScorerSlot {
 public:
  struct Held {
    explicit Held(std::unique_ptr<RequestScorer> own) : scorer(std::move(own)) {}

    std::unique_ptr<RequestScorer> scorer;
    std::mutex in_use;
  };

  template <typename... Arguments>
  absl::StatusOr<std::vector<double>> Score(const Arguments&... arguments) {
    std::unique_lock choosing(mutex_);
    const std::shared_ptr<Held> held = held_;
    const std::lock_guard in_use(held->in_use);
    choosing.unlock();
    return held->scorer->Score(arguments...);
  }

  // Returns the scorer before, which may still be in one request.
  std::shared_ptr<Held> Exchange(std::unique_ptr<RequestScorer> scorer) {
    auto next = std::make_shared<Held>(std::move(scorer));
    const std::lock_guard lock(mutex_);
    return std::exchange(held_, std::move(next));
  }

  // Waits for that request and frees the scorer, so that the request need not do so.
  static void Retire(Held& held) {
    const std::lock_guard lock(held.in_use);
    held.scorer.reset();
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<Held> held_;
};

}  // namespace shoal
