#include "engine/serving/shared_histories.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "engine/dense/matching/match_columns.h"

namespace shoal {
namespace {

// Appends a bag of the last `most` ids of a history and what follows it.
void AppendJoinedBag(std::span<const int64_t> history, std::span<const int64_t> added, size_t most,
                     FeatureBags& bags) {
  added = added.last(std::min(added.size(), most));
  history = history.last(std::min(history.size(), most - added.size()));
  bags.ids.insert(bags.ids.end(), history.begin(), history.end());
  bags.ids.insert(bags.ids.end(), added.begin(), added.end());
  bags.lengths.push_back(static_cast<int32_t>(history.size() + added.size()));
}

double DotInDouble(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus<>(),
                            std::multiplies<double>());
}

}  // namespace

SharedHistories::SharedHistories(const Config& config, const Samples& shared, const Samples& own)
    : config_(config), shared_(shared), own_(own), joined_(config.features.size()) {
  const ModelGraph& graph = config.model.graph;
  const auto is_sequence = [&](ValueId id) { return graph.values()[id].sequence.has_value(); };
  std::map<ValueId, Group> groups;  // By their first features.
  for (ValueId feature = 0; feature < graph.feature_count(); ++feature) {
    if (is_sequence(feature)) groups[graph.FirstJoinedWith(feature)].features.push_back(feature);
  }
  for (int index = 0; index < std::ssize(config.tasks); ++index) {
    const GraphTask& task = graph.tasks()[index];
    if (task.match && is_sequence(task.match->candidate)) {
      groups[graph.FirstJoinedWith(task.match->candidate)].next_item_tasks.push_back(index);
      continue;
    }
    for (const ValueId input : task.Inputs()) {
      for (const ValueId source : graph.SourcesOf(input)) {
        if (is_sequence(source)) groups[graph.FirstJoinedWith(source)].hides_last_token = false;
      }
    }
  }
  for (auto& entry : groups) groups_.push_back(std::move(entry.second));
}

SharedHistories::Addition SharedHistories::AdditionTo(const Group& group) const {
  const auto each_adds = [&](int32_t count) {
    return std::ranges::all_of(group.features, [&](int feature) {
      return std::ranges::count(own_.features[feature].lengths, count) == own_.size();
    });
  };
  if (each_adds(0)) return Addition::kNothing;
  return group.hides_last_token && each_adds(1) ? Addition::kNextItem : Addition::kOther;
}

bool SharedHistories::SharesAny() const {
  return std::ranges::any_of(groups_, [&](const Group& group) {
    return !shared_.features[group.features[0]].ids.empty() &&
           AdditionTo(group) != Addition::kOther;
  });
}

void SharedHistories::Arrange(std::span<RequestBags> features) {
  for (const Group& group : groups_) {
    const bool shares = AdditionTo(group) != Addition::kOther;
    for (const int feature : group.features) {
      FeatureBags& bags = joined_[feature];
      bags.Truncate(0);
      const FeatureBags& own = own_.features[feature];
      std::span<const int64_t> added = own.ids;
      for (const int32_t length : std::span(own.lengths).first(shares ? 1 : own.lengths.size())) {
        AppendJoinedBag(shared_.features[feature].ids, added.first(length),
                        config_.data.spec.features[feature].most_ids(), bags);
        added = added.subspan(length);
      }
      features[feature] = {.lengths = bags.lengths.data(), .ids = bags.ids, .shared = shares};
    }
  }
}

absl::Status SharedHistories::ScoreNextItems(ServedModel& model, std::span<float> outputs) const {
  const ModelGraph& graph = config_.model.graph;
  for (const Group& group : groups_) {
    if (AdditionTo(group) != Addition::kNextItem) continue;
    for (const int task : group.next_item_tasks) {
      const ValueId items = graph.tasks()[task].match.value().candidate;
      const int64_t dim = graph.values()[items].width;
      const std::span<const float> query =
          model.vectors().subspan(MatchColumnsOf(config_, task).query, dim);
      const double query_length = std::sqrt(DotInDouble(query, query));
      SHOAL_ASSIGN_OR_RETURN(const std::span<const float> rows,
                             model.lookup().ReadRows(items, own_.features[items].ids));
      for (int64_t i = 0; i < own_.size(); ++i) {
        const std::span<const float> row = rows.subspan(i * dim, dim);
        const double lengths = query_length * std::sqrt(DotInDouble(row, row));
        outputs[i * config_.tasks.size() + task] =
            lengths == 0 ? 0 : static_cast<float>(DotInDouble(query, row) / lengths);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace shoal
