// A bounded sample of the labels and numeric inputs of a pass, which the data alone decides.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/batches/batch_reader.h"

namespace shoal {

struct Moments {
  void Add(double value);
  double deviation() const;

  int64_t count = 0;
  double mean = 0;
  double squares = 0;  // The sum of the squared distances from the mean.
};

// Missing values, bad rows and rows of weight 0 do not count. All others count alike.
struct TrainingSample {
  std::vector<Moments> labels;              // By task.
  std::vector<std::vector<float>> numeric;  // By input, after its transform.
};

struct SampleLimits {
  int64_t rows = 1 << 18;  // Long rows are fewer.
  // Smaller files are read to their end, so that their format does not change the sample.
  int64_t whole_bytes = 64'000'000;
  // Each place is the start of a stretch, so a sorted column seems lower by half a stretch.
  int64_t least_places = 16;
};

// Samples the files, plan, holdout and seed of `pass`. Large data is read at places all over its
// files, where a holdout that goes by place is not known. Damage is left to the pass to report,
// but a failure that may not come again, such as a store's, is returned.
absl::StatusOr<TrainingSample> SampleTrainingRows(const DataSpec& spec, const ReadOptions& pass,
                                                  absl::FunctionRef<void()> on_progress,
                                                  const SampleLimits& limits = {});

}  // namespace shoal
