// Makes the model's sequences from the history that a call shares and from what each candidate
// adds, so that the layers encode a history once wherever the candidates allow it.
#pragma once

#include <span>
#include <vector>

#include "engine/serving/served_model.h"
#include "io/formats/samples.h"

namespace shoal {

class SharedHistories {
 public:
  // All three outlive it. `shared` has one sample, and `own` one for each candidate.
  SharedHistories(const Config& config, const Samples& shared, const Samples& own);

  // Whether one pass over the present candidates would encode any history once for all of them.
  bool SharesAny() const;
  // Sets the bags of each sequence, cut to its max_length. They are valid until the next call.
  void Arrange(std::span<RequestBags> features);
  // After the model has run on those bags: corrects the outputs, as [candidate][task], of the tasks
  // for which the first candidate's item stood in for all.
  absl::Status ScoreNextItems(ServedModel& model, std::span<float> outputs) const;

 private:
  // What the candidates add to a history.
  enum class Addition { kNothing, kNextItem, kOther };
  // Sequences that the model joins token by token.
  struct Group {
    std::vector<int> features;
    std::vector<int> next_item_tasks;
    // Only those tasks read it. Their queries come before the last token, and so do not see it.
    bool hides_last_token = true;
  };

  Addition AdditionTo(const Group& group) const;

  const Config& config_;
  const Samples& shared_;
  const Samples& own_;
  std::vector<Group> groups_;
  std::vector<FeatureBags> joined_;  // By feature.
};

}  // namespace shoal
