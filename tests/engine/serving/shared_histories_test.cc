#include "engine/serving/shared_histories.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/serving/request_decoder.h"

namespace shoal {
namespace {

using ::testing::ElementsAre;

constexpr char kNextItemModel[] = R"(
data: {train: /none.csv}
table_defaults: {rows: 10, dim: 8, ids: index}
tables:
  item: {features: [{column: items, pooling: none, max_length: 3}]}
  deed: {features: [{column: deeds, pooling: none, max_length: 3}]}
model:
  blocks:
    encoder: {op: hstu, in: [items, deeds], layers: 1, heads: 1}
tasks:
  next: {loss: next_item, items: items}
optimizer: {sparse: {name: sgd, lr: 0.1}, dense: {name: sgd, lr: 0.1}}
train: {batch: 4}
)";

// The answers are the same either way, so only the bags show that a history is encoded once.
class SharedHistoriesTest : public ::testing::Test {
 protected:
  // Returns the bags of `items`.
  RequestBags Arrange(const Predictor::Request& shared,
                      const std::vector<Predictor::Request>& candidates) {
    EXPECT_TRUE(decoder_.Start(shared).ok());
    for (const Predictor::Request& own : candidates) EXPECT_TRUE(decoder_.Append(own).ok());
    std::vector<RequestBags> features(2);
    histories_.Arrange(features);
    EXPECT_EQ(features[0].shared, features[1].shared);
    EXPECT_EQ(features[0].shared, histories_.SharesAny());
    return features[0];
  }

 private:
  const Config config_ = ParseConfig(kNextItemModel, "the model", {}).value();
  RequestDecoder decoder_{config_};
  SharedHistories histories_{config_, decoder_.histories(), decoder_.samples()};
};

TEST_F(SharedHistoriesTest, CandidatesThatAddNothingOrTheNextItemShareTheHistory) {
  const Predictor::Request history = {{"items", "1|2|3|4|5"}, {"deeds", "0|0|0|0|0"}};
  RequestBags bags = Arrange(history, {{}, {}});
  EXPECT_TRUE(bags.shared);
  EXPECT_THAT(bags.ids, ElementsAre(2, 3, 4, 5));

  bags = Arrange(history, {{{"items", "6"}, {"deeds", "1"}}, {{"items", "7"}, {"deeds", "1"}}});
  EXPECT_TRUE(bags.shared);
  EXPECT_THAT(bags.ids, ElementsAre(3, 4, 5, 6));
}

TEST_F(SharedHistoriesTest, JoinedSequencesAreSharedTogetherOrNotAtAll) {
  const RequestBags bags = Arrange({{"items", "1|2"}}, {{{"deeds", "0|1"}}, {{"deeds", "1|1"}}});
  EXPECT_FALSE(bags.shared);
  EXPECT_THAT(bags.ids, ElementsAre(1, 2, 1, 2));
}

}  // namespace
}  // namespace shoal
