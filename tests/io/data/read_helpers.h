// Reads whole passes into plain values that tests can compare.
#pragma once

#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <ostream>
#include <string>
#include <tuple>
#include <vector>

#include "io/batches/batch_reader.h"
#include "io/formats/converted/converted_writer.h"
#include "io/formats/spec_views.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {

// It stands for NaN in a Sample, so that samples can be compared.
inline constexpr float kNoLabel = -12345;

struct Sample {
  float label = 0;
  std::vector<float> numeric;
  std::vector<std::vector<int64_t>> bags;
  float weight = 1;
  std::vector<float> id_weights;    // The weights of all bags' ids, if any feature has weights.
  std::vector<float> later_labels;  // Those of the tasks after the first.
  uint64_t group = kNoGroup;

  bool operator==(const Sample&) const = default;
};

inline std::ostream& operator<<(std::ostream& out, const Sample& sample) {
  return out << testing::PrintToString(std::tie(sample.label, sample.numeric, sample.bags,
                                                sample.weight, sample.id_weights,
                                                sample.later_labels, sample.group));
}

inline Device& TestDevice() {
  static const std::unique_ptr<Device> device = OpenCpuDevice(1);
  return *device;
}

// Padding included.
inline std::vector<Sample> Unpack(const Batch& batch, const DataSpec& spec) {
  std::vector<Sample> samples(batch.samples);
  const float* numeric = batch.numeric.data();
  for (int64_t i = 0; i < batch.samples; ++i, numeric += spec.numeric.size()) {
    for (size_t task = 0; task < spec.labels.size(); ++task) {
      const float label = batch.labels.data()[i * spec.labels.size() + task];
      (task == 0 ? samples[i].label : samples[i].later_labels.emplace_back()) =
          std::isnan(label) ? kNoLabel : label;
    }
    if (ReadsGroup(spec)) samples[i].group = batch.groups.data()[i];
    samples[i].weight = batch.sample_weights.data()[i];
    samples[i].numeric.assign(numeric, numeric + spec.numeric.size());
  }
  const int32_t* length = batch.lengths.data();
  int64_t at = 0;
  EXPECT_EQ(batch.ids_per_feature.size(), spec.features.size());
  for (const int64_t count : batch.ids_per_feature) {
    const int64_t end = at + count;
    for (Sample& sample : samples) {
      sample.bags.emplace_back(batch.ids.data() + at, batch.ids.data() + at + *length);
      if (const float* weights = batch.id_weights.data()) {
        sample.id_weights.insert(sample.id_weights.end(), weights + at, weights + at + *length);
      }
      at += *length++;
    }
    EXPECT_EQ(at, end);
  }
  return samples;
}

// The real samples of one pass, with the slices of all ranks put together again.
inline absl::StatusOr<std::vector<Sample>> ReadAll(const DataSpec& spec, ReadOptions options) {
  std::vector<std::unique_ptr<BatchReader>> readers(options.ranks);
  for (options.rank = 0; options.rank < options.ranks; ++options.rank) {
    SHOAL_ASSIGN_OR_RETURN(readers[options.rank], OpenBatchReader(TestDevice(), spec, options));
  }
  const Sample padding{.numeric = std::vector<float>(spec.numeric.size()),
                       .bags = std::vector<std::vector<int64_t>>(spec.features.size()),
                       .weight = 0,
                       .later_labels = std::vector<float>(spec.labels.size() - 1)};
  std::vector<Sample> all;
  while (true) {
    std::vector<std::shared_ptr<const Batch>> slices;
    for (const auto& reader : readers) {
      SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<const Batch> slice, reader->Next());
      if (slice != nullptr) slices.push_back(slice);
    }
    if (slices.empty()) return all;
    EXPECT_EQ(slices.size(), readers.size());
    EXPECT_EQ(std::ssize(all) % options.batch, 0) << "only the last batch may be partial";
    const int64_t before = std::ssize(all);
    for (int rank = 0; rank < std::ssize(slices); ++rank) {
      const std::vector<Sample> samples = Unpack(*slices[rank], spec);
      EXPECT_EQ(std::ssize(samples), SliceSize(options.batch, rank, options.ranks));
      const auto real_end = samples.begin() + slices[rank]->real_samples;
      all.insert(all.end(), samples.begin(), real_end);
      EXPECT_EQ(std::count(real_end, samples.end(), padding), samples.end() - real_end);
    }
    EXPECT_GT(std::ssize(all), before);
    for (const auto& slice : slices)
      EXPECT_EQ(slice->global_real_samples, std::ssize(all) - before);
  }
}

// Reads `bytes` as a file named data.csv.
inline absl::StatusOr<std::vector<Sample>> ReadText(const DataSpec& spec, std::string_view bytes) {
  const TempDir dir;
  return ReadAll(spec, {.files = {dir.Write("data.csv", bytes)}, .batch = 64});
}

// Writes `text` to log.csv, and converts that to data.shoal, whose path it returns.
inline std::string ConvertLog(const TempDir& dir, const DataSpec& spec, const std::string& text,
                              int64_t block) {
  std::string path = dir.Path("data.shoal");
  const auto reader = Must(
      OpenBatchReader(TestDevice(), spec, {.files = {dir.Write("log.csv", text)}, .batch = block}));
  ConvertedWriter writer = Must(ConvertedWriter::Create(spec, path));
  while (const auto batch = Must(reader->Next()))
    Must(writer.Append(batch, reader->notes().bad_rows));
  Must(writer.Finish());
  return path;
}

inline std::string Gzip(std::string_view text) {
  z_stream stream{};
  constexpr int kGzipWindowBits = 31;
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindowBits, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(text.data()));
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

inline std::string Repeat(std::string_view text, int64_t times) {
  std::string repeated;
  for (int64_t i = 0; i < times; ++i) repeated += text;
  return repeated;
}

}  // namespace shoal
