#include "engine/saved/run_state.h"

#include <array>
#include <bit>
#include <cmath>
#include <random>
#include <tuple>

#include "absl/strings/str_replace.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

RunState SampleRunState() {
  const RowPlaces rows = {22, 23, {{0, 24}, {21, ~uint64_t{0}}}, 25};
  const DataFile file = {"\xff.csv", 14, 15, -19, 13, 20, {{26, 27, 28}}, {{0, {}}, {29, rows}}};
  RunState run = {1, 2, 3,   4, 0,    true, 18,         5,
                  6, 7, 8.5, 9, 10.5, 11.5, "buy.gauc", "data.group user"};
  run.last = {42, 0.625};
  run.best = {12, 0.875, 0.75};
  run.value_to_beat = 0.5;
  run.evaluations_without_gain = 13;
  run.lanes = {2, 30, {{0, 1, 0, 31}, {0, 0, 29, 32}}};
  run.position = {33, {{{34, 35, 36, 37}, 38, 39, 40, 41}, {}}};
  run.train_files = {file};
  run.eval_files = {{"test.csv", 16, 17}};
  return run;
}

RunState ThroughManifest(const RunState& run) {
  const Manifest manifest = Must(ParseManifest(FormatManifest({.run = FormatRunState(run)})));
  return Must(ReadRunState(manifest, "saved"));
}

TEST(RunStateTest, ComesBackWhole) {
  const RunState sample = SampleRunState();
  const RunState back = ThroughManifest(sample);
  const auto fields = [](const RunState& r) {
    const DataFile& file = r.train_files.at(0);
    const RowPlaces& rows = file.rows.at(29);
    return std::tie(r.steps, r.samples, r.epoch, r.record, r.skipped_rows, r.skipped_steps,
                    r.skipped_in_a_row, r.dropped_updates, r.epoch_loss, r.epoch_samples,
                    r.train_seconds, r.train_loss, r.monitor, r.monitor_settings, r.last, r.best,
                    r.value_to_beat, r.evaluations_without_gain, file.path, file.bytes,
                    file.ends_hash, file.modified_us, file.hashed_bytes, file.hash, rows.read,
                    rows.total, rows.marks.at(1).row, rows.marks.at(1).hash, rows.cut_hash,
                    file.ranges.at(0).begin, file.ranges.at(0).end, file.ranges.at(0).crc,
                    r.eval_files.at(0).ends_hash, r.lanes.lanes, r.lanes.window_bytes,
                    r.lanes.splits, r.position.batch, r.position.lanes);
  };
  EXPECT_TRUE(fields(back) == fields(sample));
}

TEST(RunStateTest, WithoutAMonitorTheValuesAreTheAucs) {
  const std::string stored = absl::StrReplaceAll(FormatRunState(SampleRunState()),
                                                 {{R"("monitor")", R"("auc_to_beat": 0.25, "x")"}});
  const RunState run = Must(ReadRunState({.run = stored}, "saved"));
  EXPECT_EQ(run.monitor, "auc");
  EXPECT_EQ(run.best, (RunScore{12, 0.75, 0.75}));
  EXPECT_EQ(ThroughManifest(run).value_to_beat, 0.25);
}

TEST(RunStateTest, KeepsEveryBitOfADouble) {
  std::vector<double> values = {0.0,  -0.0,  5e-324,   0.1,       1e19,
                                1e22, -1e19, HUGE_VAL, -HUGE_VAL, NAN};
  std::mt19937_64 random(1);
  while (values.size() < 500) values.push_back(std::bit_cast<double>(random()));
  for (const double value : values) {
    const double back = ThroughManifest({.epoch_loss = value}).epoch_loss;
    EXPECT_TRUE(std::isnan(value) ? std::isnan(back)
                                  : std::bit_cast<uint64_t>(back) == std::bit_cast<uint64_t>(value))
        << value;
  }
}

TEST(RunStateTest, RefusesAbsurdValues) {
  const std::array<const char*, 3> cases[] = {
      {R"("steps")", R"("step")", "run lacks the key 'steps'"},
      {R"("steps": 1)", R"("steps": -1)", "run.steps must be a whole number from 0"},
      {R"("0 0 29 32")", R"("0 2 29 32")", "must be the next split of the files"},
      {R"("0 0 29 32")", R"("2 0 0 32")", "must be the next split of the files"},
      {R"("0 0 29 32")", R"("0 0 -29 32")", "must be 4 whole numbers"},
      {R"("count": 2)", R"("count": 3)", "must have one entry for each lane"},
      {R"("steps": 1)", R"("steps": 1.5)", "run.steps must be a whole number"},
      {R"("steps": 1)", R"("steps": "1")", "run.steps must be a number"},
      {R"("steps": 1)", R"("steps": 9223372036854775808)", "run.steps must be a whole number"},
      {"8.5", R"("many")", "run.epoch_loss must be a number"},
      {" 21:", " 0:", "run.train_files[0].splits[0].row_marks must list"},
      {" 21:", " 22:", "row_marks must list"},
      {" 21:", " -1:", "row_marks must list"},
      {" 21:", " 21;", "row_marks must list"}};
  for (const auto& [from, to, cause] : cases) {
    const std::string run = absl::StrReplaceAll(FormatRunState(SampleRunState()), {{from, to}});
    EXPECT_THAT(ReadRunState({.run = run}, "saved").status(),
                IsBadInput("saved/manifest.json", cause));
  }
}

}  // namespace
}  // namespace shoal
