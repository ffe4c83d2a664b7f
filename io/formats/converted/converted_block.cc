// A checksum only shows that the bytes are those that were written. So the values are checked too:
// a row outside its table would otherwise reach the GPU.
#include "io/formats/converted/converted_block.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "io/files/checksum.h"
#include "io/formats/limits.h"
#include "io/formats/numeric_transform.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

absl::Status AbsurdValues() { return DamagedData("its values are not possible"); }

template <typename T>
bool AllWithin(const std::vector<T>& values, T least, T most) {
  uint32_t outside = 0;
  const auto check = [&outside, from = values.data(), least, most](int64_t begin, int64_t end) {
    uint32_t found = 0;
#pragma omp simd reduction(| : found)
    for (int64_t i = begin; i < end; ++i) {
      found |= from[i] >= least ? 0 : ~0U;  // GCC does not vectorize an OR of booleans.
      found |= from[i] <= most ? 0 : ~0U;
    }
    outside = found;
  };
  RunWithBestSimd(check, 0, std::ssize(values));
  return outside == 0;
}

// Returns whether no value is infinite.
bool ReplaceNan(std::vector<float>& values, float by) {
  uint32_t infinite = 0;
  const auto replace = [&infinite, all = values.data(), by](int64_t begin, int64_t end) {
    uint32_t found = 0;
#pragma omp simd reduction(| : found)
    for (int64_t i = begin; i < end; ++i) {
      found |= std::abs(all[i]) > std::numeric_limits<float>::max() ? ~0U : 0;
      all[i] = std::isnan(all[i]) ? by : all[i];
    }
    infinite = found;
  };
  RunWithBestSimd(replace, 0, std::ssize(values));
  return infinite == 0;
}

class BlockLoader {
 public:
  // `file` is null if the block has been fetched.
  BlockLoader(const InputFile* file, const BlockDirectory& directory)
      : file_(file), directory_(directory), records_(directory.records) {}

  template <typename T>
  absl::Status Read(size_t index, std::vector<T>& values) const {
    const StoredArray& array = directory_.arrays[index];
    if (array.bytes % sizeof(T) != 0) return AbsurdValues();
    values.resize(array.bytes / sizeof(T));
    if (values.empty()) return absl::OkStatus();
    const std::span bytes(reinterpret_cast<char*>(values.data()), array.bytes);
    if (const auto& fetched = directory_.fetched) {
      fetched->bytes.copy(bytes.data(), bytes.size(), array.offset - fetched->offset);
    } else {
      SHOAL_RETURN_IF_ERROR(file_->Read(array.offset, bytes));
    }
    if (Checksum({bytes.data(), bytes.size()}) == array.checksum) return absl::OkStatus();
    return DamagedData("a checksum does not match");
  }

  absl::Status ReadFloats(size_t index, float least, float most, std::vector<float>& values) const {
    SHOAL_RETURN_IF_ERROR(Read(index, values));
    if (std::ssize(values) == records_ && AllWithin(values, least, most)) return absl::OkStatus();
    return AbsurdValues();
  }

  // Gives missing values the form that `wanted` asks for, if the file says which they are.
  absl::Status ReadNumeric(const ConvertedPlan::Input& input, const NumericColumn& wanted,
                           std::vector<float>& values) const {
    constexpr float kLargest = std::numeric_limits<float>::max();
    const float missing = MissingValueOf(wanted);
    if (MarksMissing(input.stored)) {
      SHOAL_RETURN_IF_ERROR(Read(input.first_array, values));
      const bool possible = std::ssize(values) == records_ && ReplaceNan(values, missing);
      return possible ? absl::OkStatus() : AbsurdValues();
    }
    SHOAL_RETURN_IF_ERROR(ReadFloats(input.first_array, -kLargest, kLargest, values));
    if (input.flag_array == 0) return absl::OkStatus();
    std::vector<float> flags;
    SHOAL_RETURN_IF_ERROR(ReadFloats(input.flag_array, 0, 1, flags));
    for (int64_t i = 0; i < records_; ++i) values[i] = flags[i] == 0 ? values[i] : missing;
    return absl::OkStatus();
  }

  // Lists the samples whose label is missing.
  absl::Status ReadLabels(size_t index, const LabelColumn& label, std::vector<float>& values,
                          std::vector<int64_t>& missing) const {
    SHOAL_RETURN_IF_ERROR(Read(index, values));
    if (std::ssize(values) != records_) return AbsurdValues();
    const float most = label.is_number ? std::numeric_limits<float>::max() : 1;
    const float least = label.is_number ? -most : 0;
    if (AllWithin(values, least, most)) return absl::OkStatus();
    for (int64_t sample = 0; sample < records_; ++sample) {
      if (values[sample] < least || values[sample] > most) return AbsurdValues();
      if (std::isnan(values[sample])) missing.push_back(sample);
    }
    return absl::OkStatus();
  }

  absl::Status ReadGroups(size_t index, std::vector<uint64_t>& groups) const {
    SHOAL_RETURN_IF_ERROR(Read(index, groups));
    return std::ssize(groups) == records_ ? absl::OkStatus() : AbsurdValues();
  }

  absl::Status ReadBags(const ConvertedPlan::Input& input, const IdColumn& feature,
                        BlockBags& bags) const {
    SHOAL_RETURN_IF_ERROR(Read(input.first_array + kBagStarts, bags.starts));
    SHOAL_RETURN_IF_ERROR(Read(input.first_array + kLowWords, bags.low_words));
    SHOAL_RETURN_IF_ERROR(Read(input.first_array + kHighWords, bags.high_words));
    SHOAL_RETURN_IF_ERROR(Read(input.first_array + kIdWeights, bags.weights));
    const int64_t ids = std::ssize(bags.low_words);
    bags.length = ids / records_;
    constexpr float kLargest = std::numeric_limits<float>::max();
    const bool has_ids = feature.is_keyed() ? std::ssize(bags.high_words) == ids
                                            : NamesRows(bags, input.stored.rows);
    const bool possible = ids <= kMaxIdsPerBatch && HasWholeBags(bags) && has_ids &&
                          std::ssize(bags.weights) == (feature.weights_column.empty() ? 0 : ids) &&
                          AllWithin(bags.weights, -kLargest, kLargest);
    return possible ? absl::OkStatus() : AbsurdValues();
  }

 private:
  bool HasWholeBags(const BlockBags& bags) const {
    const std::vector<uint32_t>& starts = bags.starts;
    const size_t ids = bags.low_words.size();
    if (starts.empty()) return ids % records_ == 0 && bags.length <= kMaxBagLength;
    const auto is_no_bag = [](uint32_t start, uint32_t end) {
      return end < start || end - start > kMaxBagLength;
    };
    return std::ssize(starts) == records_ + 1 && starts.front() == 0 && starts.back() == ids &&
           std::ranges::adjacent_find(starts, is_no_bag) == starts.end();
  }

  static bool NamesRows(const BlockBags& bags, int64_t rows) {
    if (!HasWideRows(rows)) {
      return rows > 0 && bags.high_words.empty() &&
             AllWithin<uint32_t>(bags.low_words, 0, rows - 1);
    }
    return std::ranges::equal(bags.low_words, bags.high_words, [&](uint64_t low, uint64_t high) {
      return (high << 32 | low) < static_cast<uint64_t>(rows);
    });
  }

  const InputFile* const file_;
  const BlockDirectory& directory_;
  const int64_t records_;
};

absl::Status ReadBadRows(const BlockLoader& loader, const ConvertedPlan& plan,
                         const BlockDirectory& directory, SampleBlock& block) {
  std::vector<uint32_t> samples;
  SHOAL_RETURN_IF_ERROR(loader.Read(0, samples));
  if (std::ranges::adjacent_find(samples, std::greater_equal()) != samples.end() ||
      !AllWithin<uint32_t>(samples, 0, directory.records - 1)) {
    return AbsurdValues();
  }
  for (const uint32_t sample : samples) {
    block.bad_rows.push_back(
        {sample, BadInput(plan.path, ", row ", directory.first_record + sample + 1,
                          ": the row was bad when it was converted with data.bad_rows: skip")});
  }
  return absl::OkStatus();
}

absl::Status LoadLabels(const BlockLoader& loader, const ConvertedPlan& plan,
                        const BlockDirectory& directory, size_t task, size_t array,
                        SampleBlock& block) {
  const LabelColumn& label = plan.spec.labels[task];
  std::vector<int64_t> missing;
  SHOAL_RETURN_IF_ERROR(loader.ReadLabels(array, label, block.labels[task], missing));
  if (label.may_be_missing || missing.empty()) return absl::OkStatus();
  std::vector<BadRow> bad_rows;
  bad_rows.reserve(missing.size());
  for (const int64_t sample : missing) {
    bad_rows.push_back(
        {sample, BadInput(plan.path, ", row ", directory.first_record + sample + 1, ", column '",
                          label.column, "': the label is missing, which only `tasks` allows")});
  }
  block.AddBadRows(std::move(bad_rows));
  return absl::OkStatus();
}

}  // namespace

absl::Status DamagedData(std::string_view what) {
  return BadInput("the file is damaged: ", what, "; copy or convert it again");
}

absl::Status LoadConvertedBlock(const ConvertedPlan& plan, const BlockDirectory& directory,
                                SampleBlock& block) {
  std::shared_ptr<InputFile> file;
  if (directory.fetched == nullptr) {
    SHOAL_ASSIGN_OR_RETURN(file, plan.files->Get(plan.path));
  }
  const BlockLoader loader(file.get(), directory);
  block.Shape(plan.spec);
  if (plan.holdout_key) {
    block.holdout.keys.assign(directory.records, *plan.holdout_key);
    block.holdout.is_constant = true;
  }
  const auto place = [&] {
    return Cat(plan.path, ", rows ", directory.first_record + 1, " to ",
               directory.first_record + directory.records);
  };
  if (const absl::Status status = ReadBadRows(loader, plan, directory, block); !status.ok()) {
    return WithContext(status, place());
  }

  constexpr float kLargest = std::numeric_limits<float>::max();
  size_t task = 0;
  size_t numeric = 0;
  size_t feature = 0;
  for (const ConvertedPlan::Input& input : plan.inputs) {
    absl::Status status;
    switch (input.stored.kind) {
      case InputKind::kLabel:
        while (plan.spec.labels[task].is_absent) ++task;
        status = LoadLabels(loader, plan, directory, task++, input.first_array, block);
        break;
      case InputKind::kGroup:
        status = loader.ReadGroups(input.first_array, block.groups);
        break;
      case InputKind::kWeight:
        status = loader.ReadFloats(input.first_array, 0, kLargest, block.weights);
        break;
      case InputKind::kNumeric:
        status = loader.ReadNumeric(input, plan.spec.numeric[numeric], block.numeric[numeric]);
        ++numeric;
        break;
      case InputKind::kIds:
        status = loader.ReadBags(input, plan.spec.features[feature], block.features[feature]);
        ++feature;
    }
    if (!status.ok())
      return WithContext(status, Cat(place(), ", column '", input.stored.column, "'"));
  }
  block.CheckJoinedLengths(plan.spec, plan.path, directory.first_record, directory.records);
  return absl::OkStatus();
}

}  // namespace shoal
