// How threads share the loading of blocks.
#include "io/formats/blocks/gather.h"

#include <chrono>
#include <future>

#include "io/batches/lanes/lane_source.h"
#include "io/formats/blocks/sample_block.h"
#include "tests/io/data/read_helpers.h"

namespace shoal {
namespace {

using testing::ElementsAre;

TEST(GatherTest, AThreadLoadsAnotherBlockWhileItWaitsForOne) {
  const DataSpec spec = {.labels = {{"y"}}};
  const auto fill = [&](SampleBlock& block, float label) {
    block.Shape(spec);
    block.labels[0] = {label};
    return absl::OkStatus();
  };
  std::promise<void> second_is_loaded;
  LazyBlock first({}, [&](SampleBlock& block) {
    EXPECT_EQ(second_is_loaded.get_future().wait_for(std::chrono::minutes(1)),
              std::future_status::ready);
    return fill(block, 0);
  });
  LazyBlock second({}, [&](SampleBlock& block) {
    second_is_loaded.set_value();
    return fill(block, 1);
  });
  const auto decode = [&] {
    const Record records[] = {{.block = &first}, {.block = &second}};
    Samples samples;
    samples.Reset(spec);
    Must(BlockGatherer(spec).Decode(records, /*is_last=*/true, samples));
    return samples.labels;
  };
  auto other = std::async(std::launch::async, decode);
  EXPECT_THAT(decode(), ElementsAre(0, 1));
  EXPECT_THAT(other.get(), ElementsAre(0, 1));
}

// Only then does a batch's thread see the blocks of all lanes at once.
TEST(GatherTest, LanesHaveOneDecoder) {
  const DataSpec spec = {.labels = {{"y"}}, .numeric = {{"n"}}};
  const TempDir dir;
  const std::string path = ConvertLog(dir, spec, "y,n\n" + Repeat("0,1\n1,2\n", 500), 100);
  const auto plan = std::make_shared<LanePlan>(Must(PlanLanes(spec, {path}, {.lanes = 2})));
  ASSERT_EQ(plan->lanes, 2);
  const LaneSetting setting(spec, {.files = {path}, .plan = plan});
  const auto decoder_of = [&](int64_t lane) {
    LaneSource source(setting, lane, {}, /*threads=*/1);
    LaneChunk chunk;
    while (chunk.rows.records.empty() && !chunk.is_last) chunk = source.Next(10);
    return chunk.rows.decoder;
  };
  const auto decoder = decoder_of(0);
  ASSERT_NE(decoder, nullptr);
  EXPECT_EQ(decoder_of(1), decoder);
}

}  // namespace
}  // namespace shoal
