#include "engine/train/loop/match_tally.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/dense/matching/candidate_keys.h"
#include "kernels/retrieval/steps.h"

namespace shoal {
namespace {

constexpr float kAbsurdElement = 1e6;
constexpr float kTiedCosines = 1e-6F;
constexpr int64_t kLeastComparisons = 20;

ValueId CandidateOf(const Config& config, int task) {
  return config.model.graph.tasks()[task].match.value().candidate;
}

bool BothReadNumeric(const ModelGraph& graph, int task) {
  return std::ranges::all_of(graph.tasks()[task].Inputs(), [&](ValueId tower) {
    return graph.SourcesOf(tower).back() == graph.numeric();
  });
}

// It is in fp32, so that it overflows where the loss does.
float CosineAsTrained(std::span<const float> a, std::span<const float> b) {
  const auto dot = [](std::span<const float> x, std::span<const float> y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0F);
  };
  return dot(a, b) * retrieval::InverseNorm(dot(a, a)) * retrieval::InverseNorm(dot(b, b));
}

}  // namespace

MatchLossLevels LossLevelsOf(const Config& config, int task, int64_t samples) {
  const TaskConfig& settings = config.tasks[task];
  const int64_t candidates =
      settings.loss == LossKind::kNextItem ? settings.negatives + 1 : samples;
  const double guessing = std::log(std::max<int64_t>(candidates, 1));
  const double largest_logit = 1.0 / settings.temperature;
  // A random cosine has a variance of 1 / width, and a softmax pays half that of its logits.
  const double noise =
      largest_logit * largest_logit / static_cast<double>(2 * MatchColumnsOf(config, task).width);
  return {guessing, guessing + std::min(noise, largest_logit), guessing + 2 * largest_logit};
}

double QueryWeightOf(const Config& config, int task, const Batch& batch) {
  const float* weights = batch.sample_weights.data();
  if (config.tasks[task].loss == LossKind::kRetrieval) {
    return std::reduce(weights, weights + batch.real_samples, 0.0);
  }
  const ValueId items = CandidateOf(config, task);
  const int32_t* lengths = batch.lengths.data() + items * batch.samples;
  double sum = 0;
  for (int64_t row = 0; row < batch.real_samples; ++row) {
    sum += double{weights[row]} * std::max(lengths[row] - 1, 0);
  }
  return sum * static_cast<double>(batch.global_real_samples) /
         static_cast<double>(std::max<int64_t>(batch.global_targets[items], 1));
}

// By real sample: its candidate's key, unless it has no pair.
std::vector<std::optional<uint64_t>> MatchTally::CandidatesOf(const Batch& batch) const {
  if (config_.tasks[task_].loss == LossKind::kRetrieval) {
    const std::vector<uint64_t> keys = CandidateKeys(config_, task_).Of(batch);
    return {keys.begin(), keys.begin() + batch.real_samples};
  }
  const ValueId items = CandidateOf(config_, task_);
  const auto counts = batch.ids_per_feature.begin();
  int64_t end = std::reduce(counts, counts + items);
  std::vector<std::optional<uint64_t>> keys(batch.real_samples);
  for (int64_t row = 0; row < batch.real_samples; ++row) {
    const int32_t length = batch.lengths.data()[items * batch.samples + row];
    end += length;
    if (length > 1) keys[row] = static_cast<uint64_t>(batch.ids.data()[end - 1]);
  }
  return keys;
}

void MatchTally::Add(const StepResult& step) {
  const int64_t stride = MatchWidth(config_);
  int64_t row = 0;
  for (const std::optional<uint64_t>& key : CandidatesOf(step.batch)) {
    const std::span<const float> vectors = step.vectors.subspan(row * stride, stride);
    if (step.batch.sample_weights.data()[row++] == 0 || !key) continue;
    AddPair(vectors.subspan(columns_.query, columns_.width),
            vectors.subspan(columns_.candidate, columns_.width), *key);
  }
}

void MatchTally::AddPair(std::span<const float> query, std::span<const float> candidate,
                         uint64_t key) {
  const auto is_absurd = [](float x) { return !(std::abs(x) <= kAbsurdElement); };
  ++counts_.pairs;
  if (std::ranges::any_of(query, is_absurd) || std::ranges::any_of(candidate, is_absurd)) {
    ++counts_.absurd;
  }
  if (!last_candidate_.empty() && key != last_key_) {
    const float lead = CosineAsTrained(query, candidate) - CosineAsTrained(query, last_candidate_);
    ++counts_.compared;
    counts_.wins += lead > kTiedCosines ? 1 : 0;
    counts_.ties += std::abs(lead) <= kTiedCosines ? 1 : 0;
  }
  last_candidate_.assign(candidate.begin(), candidate.end());
  last_key_ = key;
}

void MatchTally::Finish(const World& world) {
  for (const Counts& part : world.AllGatherOne(std::exchange(counts_, {}))) {
    for (const auto count :
         {&Counts::pairs, &Counts::absurd, &Counts::compared, &Counts::wins, &Counts::ties}) {
      counts_.*count += part.*count;
    }
  }
}

// A cosine does not depend on the lengths, so a model with huge vectors may still rank.
std::optional<std::string> MatchTally::Symptom() const {
  constexpr double kLeastShareOfWins = 0.6;
  const auto compared = static_cast<double>(counts_.compared);
  const double by_chance = compared / 2 + std::sqrt(compared);  // Two deviations above a coin.
  if (2 * counts_.absurd <= counts_.pairs ||
      static_cast<double>(counts_.wins) > std::max(kLeastShareOfWins * compared, by_chance)) {
    return std::nullopt;
  }
  return "its vectors are beyond a million, and on the latest batches a query hardly prefers its "
         "own candidate to another";
}

std::optional<std::string> MatchTally::Flaw() const {
  if (config_.tasks[task_].loss == LossKind::kRetrieval) {
    if (config_.train.batch == 1) {
      return "a batch of one row has no other candidate, so nothing was learned; raise train.batch";
    }
    if (BothReadNumeric(config_.model.graph, task_)) {
      return "the query and the candidate both read the numeric columns, which so give the answer "
             "away and inflate the metrics; leave numeric to one of them";
    }
  } else if (counts_.pairs == 0) {
    return "no row of the latest batches has two items, so they had no next item to learn";
  }
  return std::nullopt;
}

std::optional<std::string> MatchTally::Doubt() const {
  if (2 * counts_.absurd > counts_.pairs) {
    return "its vectors are beyond a million, so it has probably learned far less than it could";
  }
  if (counts_.compared < kLeastComparisons || 10 * counts_.ties <= 9 * counts_.compared) {
    return std::nullopt;
  }
  return "on the latest batches nearly every query gives different candidates the same score, so "
         "the model may be useless; its inputs may be empty or have no rows yet, or its units may "
         "have died";
}

}  // namespace shoal
