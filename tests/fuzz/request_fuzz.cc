#include "tests/fuzz/request_fuzz.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "launch/server/protocol/infer_request.h"

namespace shoal {
namespace {

constexpr InferLimits kFuzzLimits = {.body_bytes = 1 << 16, .candidates = 300};

// Each kind of column. The last two features are sequences that a next_item task joins.
DataSpec SpecOfRequests() {
  DataSpec spec;
  spec.numeric = {{.column = "price", .missing = {"-1"}, .optional = true},
                  {.column = "vec", .width = 2, .optional = true},
                  {.column = "vec", .width = 2, .element = 1, .optional = true}};
  spec.features = {
      {.column = "item", .rows = 100, .mapping = IdMapping::kIndex},
      {.column = "user", .rows = 100, .mapping = IdMapping::kKey, .optional = true},
      {.column = "tags", .weights_column = "dwell", .rows = 7, .optional = true, .max_length = 3},
      {.column = "seen", .weights_column = kInlineWeights, .rows = 7, .optional = true},
      {.column = "history", .rows = 9, .optional = true, .max_length = 3, .keeps_target = true},
      {.column = "deeds",
       .rows = 9,
       .mapping = IdMapping::kModulo,
       .optional = true,
       .max_length = 3,
       .keeps_target = true,
       .as_long_as = 4}};
  return spec;
}

bool IsRequestAccepted(const absl::Status& status) {
  if (status.ok()) return true;
  SHOAL_CHECK(absl::IsInvalidArgument(status) || absl::IsOutOfRange(status));
  SHOAL_CHECK(status.message().size() < 4096);
  return false;
}

void CheckRequestBags(const DataSpec& spec, const Samples& samples, int64_t count) {
  for (size_t i = 0; i < spec.features.size(); ++i) {
    const IdColumn& feature = spec.features[i];
    const FeatureBags& bags = samples.features[i];
    SHOAL_CHECK(std::ssize(bags.lengths) == count);
    SHOAL_CHECK(std::reduce(bags.lengths.begin(), bags.lengths.end()) == std::ssize(bags.ids));
    SHOAL_CHECK(bags.weights.size() == (feature.weights_column.empty() ? 0 : bags.ids.size()));
    for (const int64_t id : bags.ids)
      SHOAL_CHECK(feature.is_keyed() || (id >= 0 && id < feature.rows));
  }
}

}  // namespace

int64_t FuzzInferRequest(std::string_view input) {
  static const DataSpec spec = SpecOfRequests();
  // One for all inputs, as a worker has, so that what a request leaves behind is tried too.
  static ColumnRequestDecoder decoder(spec, {false, false, false, false, true, true});

  // The JSON ends at the first line break, since a mutation would seldom keep a length right.
  const bool is_packed = input.starts_with("\x1f\x8b");
  const size_t line_end = is_packed ? input.npos : input.find('\n');
  const std::string json_length = line_end == input.npos ? "" : Cat(line_end + 1);
  const absl::StatusOr<InferRequest> request =
      ParseInferRequest({input, json_length, is_packed ? "gzip" : ""}, kFuzzLimits);
  if (!IsRequestAccepted(request.status())) return 0;
  const int64_t candidates = request->inputs.candidates;
  SHOAL_CHECK(candidates >= 0 && candidates <= kFuzzLimits.candidates);
  if (!IsRequestAccepted(decoder.Decode(request->inputs))) return 0;

  Samples samples;
  decoder.Histories(samples);
  CheckRequestBags(spec, samples, 1);
  samples.Reset(spec);
  decoder.Append(0, candidates / 2, samples);
  decoder.Append(candidates / 2, candidates - candidates / 2, samples);
  CheckRequestBags(spec, samples, candidates);
  SHOAL_CHECK(samples.numeric.size() == candidates * spec.numeric.size());
  SHOAL_CHECK(std::ranges::all_of(samples.numeric, [](float x) { return std::isfinite(x); }));
  return candidates;
}

}  // namespace shoal
