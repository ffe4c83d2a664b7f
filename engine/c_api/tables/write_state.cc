#include <algorithm>
#include <functional>

#include "engine/c_api/tables/table_state.h"
#include "engine/saved/tensors/keyed_tensors.h"
#include "engine/saved/tensors/tensor_io.h"
#include "optim/step_values.h"
#include "sharding/tables/table_shard.h"

namespace shoal {

bool CheckedState::Has(const GivenTensors& given, std::string_view part) const {
  return given.contains(Cat(table_.name, ".", part));
}

absl::StatusOr<Matrix> CheckedState::TakePart(GivenTensors& given, std::string_view part,
                                              std::initializer_list<DType> types,
                                              std::initializer_list<int64_t> shape) const {
  const std::string name = Cat(table_.name, ".", part);
  const auto taken = given.extract(name);
  return ViewTensor(taken ? taken.mapped() : nullptr, name, kHostDevice, types, shape);
}

absl::StatusOr<CheckedState> CheckedState::Take(const TableSpec& table, GivenTensors& given) {
  CheckedState state(table);
  state.rows_ = table.rows;
  if (table.keyed) {
    SHOAL_RETURN_IF_ERROR(state.TakeKeys(given));
    SHOAL_RETURN_IF_ERROR(state.TakeSketch(given));
  }
  SHOAL_RETURN_IF_ERROR(state.TakeWeights(given));
  const RuleInfo& rule = RuleOf(table);
  for (int index = 0; index < rule.element_states; ++index) {
    const std::string part = Cat("state", index);
    if (state.Has(given, part)) SHOAL_RETURN_IF_ERROR(state.TakeFloats(given, part, table.dim));
  }
  if (rule.row_states > 0 && state.Has(given, "row_state")) {
    SHOAL_RETURN_IF_ERROR(state.TakeFloats(given, "row_state", table.column_blocks));
  }
  return state;
}

absl::Status CheckedState::TakeKeys(GivenTensors& given) {
  SHOAL_ASSIGN_OR_RETURN(const Matrix keys,
                         TakePart(given, kKeysPart, {DType::kUint64}, {kAnySize}));
  rows_ = keys.rows;
  keys_ = {keys.At<const uint64_t>(0), static_cast<size_t>(rows_)};
  std::vector<uint64_t> sorted(keys_.begin(), keys_.end());
  if (!std::ranges::is_sorted(sorted)) std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
    return BadInput(table_.name, ".keys: ", static_cast<int64_t>(*twice), " is there twice");
  }
  idle_steps_.resize(rows_);
  if (!Has(given, kIdleStepsPart)) return absl::OkStatus();
  SHOAL_ASSIGN_OR_RETURN(const Matrix idle,
                         TakePart(given, kIdleStepsPart, {DType::kUint32}, {rows_}));
  std::copy_n(idle.At<uint32_t>(0), rows_, idle_steps_.begin());
  return absl::OkStatus();
}

absl::Status CheckedState::TakeSketch(GivenTensors& given) {
  if (!Has(given, kCountPlacesPart)) return absl::OkStatus();
  SHOAL_ASSIGN_OR_RETURN(const Matrix places,
                         TakePart(given, kCountPlacesPart, {DType::kUint64}, {kAnySize}));
  SHOAL_ASSIGN_OR_RETURN(const Matrix words, TakePart(given, kCountWordsPart, {DType::kUint32},
                                                      {places.rows, CountCell::kWords}));
  SHOAL_ASSIGN_OR_RETURN(const Matrix source,
                         TakePart(given, kCountForPart, {DType::kUint64}, {2}));
  sketch_ = {.rows = *source.At<int64_t>(0),
             .min_count = *source.At<int64_t>(1),
             .places = {places.At<int64_t>(0), places.At<int64_t>(places.rows)},
             .words = {words.At<uint32_t>(0), words.At<uint32_t>(words.rows)}};
  return WithContext(CheckSketch(sketch_), table_.name);
}

absl::Status CheckedState::TakeFloats(GivenTensors& given, std::string_view part, int64_t cols) {
  SHOAL_ASSIGN_OR_RETURN(const Matrix values, TakePart(given, part, {DType::kFp32}, {rows_, cols}));
  const std::span<const float> all(values.At<float>(0), rows_ * cols);
  const auto bad = std::ranges::find_if_not(all, [](float value) { return IsWithin(value); });
  if (bad != all.end()) {
    return BadInput(table_.name, ".", part, ": row ", (bad - all.begin()) / cols, " has ", *bad);
  }
  tensors_.push_back({.name = TableTensorName(table_, part), .values = values});
  return absl::OkStatus();
}

absl::Status CheckedState::TakeWeights(GivenTensors& given) {
  if (table_.dtype != DType::kInt8 || !Has(given, "scale")) {
    SHOAL_RETURN_IF_ERROR(TakeFloats(given, "weight", table_.dim));
    return table_.dtype == DType::kFp32 || rows_ == 0 ? absl::OkStatus() : Narrow();
  }
  SHOAL_ASSIGN_OR_RETURN(const Matrix codes,
                         TakePart(given, "weight", {DType::kByte}, {rows_, table_.dim}));
  tensors_.push_back({.name = TableTensorName(table_), .values = codes});
  SHOAL_RETURN_IF_ERROR(TakeFloats(given, "scale", table_.column_blocks));
  return TakeFloats(given, "bias", table_.column_blocks);
}

// Rounds the weights as a table does, by writing them to one without state in host memory.
absl::Status CheckedState::Narrow() {
  TableSpec frozen = table_;
  frozen.trainable = false;
  host_ = OpenCpuDevice(0);
  const TableView view =
      AllocateShard(narrowed_.emplace(*host_), frozen, {.rows = rows_, .cols = table_.dim}, 0);
  SHOAL_RETURN_IF_ERROR(narrowed_->status());
  const std::unique_ptr<Stream> stream = host_->BorrowStream(nullptr);
  const std::span<const float> values(tensors_.back().values.At<float>(0), rows_ * table_.dim);
  SHOAL_RETURN_IF_ERROR(
      ShardAccess{*host_, *stream, frozen, view}.Write(TablePart::kWeights, 0, values));
  tensors_ = ShardTensors(frozen, view);
  return absl::OkStatus();
}

absl::Status CheckedState::WriteTo(const OwnShard& shard, Device& device, Stream& stream) const {
  std::vector<int64_t> places;
  if (shard.keyed) {
    SHOAL_RETURN_IF_ERROR(shard.keyed->ReplaceSketch(stream, sketch_));
    SHOAL_ASSIGN_OR_RETURN(places, shard.keyed->ReplaceKeys(stream, keys_, idle_steps_));
  }
  const int64_t rows = shard.keyed ? rows_ : shard.view.rows;
  // Writes the columns `to` of the shard, from the rows that from(first row, count) gives.
  const auto scatter = [&](const Matrix& to, int64_t step, const auto& from) {
    for (int64_t done = 0; done < rows; done += step) {
      const int64_t count = std::min(step, rows - done);
      SHOAL_RETURN_IF_ERROR(ScatterRows(from(done, count),
                                        to.Block(shard.keyed ? 0 : done, 0, count, to.cols),
                                        shard.keyed ? &places[done] : nullptr, device, stream));
    }
    return absl::OkStatus();
  };
  for (const NamedTensor& target : ShardTensors(table_, shard.view)) {
    const Matrix& stored = target.values;
    if (std::ranges::count(tensors_, target.name, &NamedTensor::name) == 0) {
      std::vector<float> zeros(std::min(rows, RowsPerBlock(stored)) * stored.cols);
      SHOAL_RETURN_IF_ERROR(scatter(stored, RowsPerBlock(stored), [&](int64_t, int64_t count) {
        return FloatMatrix(zeros.data(), count, stored.cols);
      }));
    }
    for (const NamedTensor& source : tensors_) {
      const int64_t left = std::max(source.first_col, target.first_col);
      const int64_t cols =
          std::min(source.first_col + source.values.cols, target.first_col + stored.cols) - left;
      if (source.name != target.name || cols <= 0) continue;
      const auto from = [&](int64_t first, int64_t count) {
        return source.values.Block((shard.keyed ? 0 : target.first_row) + first,
                                   left - source.first_col, count, cols);
      };
      SHOAL_RETURN_IF_ERROR(scatter(stored.Columns(left - target.first_col, cols),
                                    RowsPerBlock(source.values), from));
    }
  }
  return absl::OkStatus();
}

}  // namespace shoal
