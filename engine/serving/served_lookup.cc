#include "engine/serving/served_lookup.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace shoal {

absl::Status ServedLookup::Allocate() {
  const int64_t samples = dense_.pooled().values.rows;
  history_offsets_.resize(config_.features.size());
  batches_.resize(config_.features.size());
  scored_ids_.resize(config_.features.size());
  std::vector<PackedFeature> all;
  std::vector<PackedFeature> pooled;
  std::vector<int32_t> counting;
  for (int i = 0; i < std::ssize(config_.features); ++i) {
    PackedFeature packed = all.emplace_back(tables_.Describe(config_.features[i].table));
    if (const Sequence* sequence = dense_.sequence(i); sequence != nullptr) {
      sequences_.push_back(i);
      counting.resize(std::max<size_t>(counting.size(), sequence->room() + 1));
      SHOAL_RETURN_IF_ERROR(history_offsets_[i].Reserve(device_, samples + 1));
      continue;
    }
    pooled_.push_back(i);
    packed.column = dense_.feature_columns()[i];
    packed.pooling = config_.features[i].pooling;
    pooled.push_back(packed);
    max_pooled_dim_ = std::max(max_pooled_dim_, packed.dim);
    weighted_ |= !config_.data.spec.features[i].weights_column.empty();
  }
  std::iota(counting.begin(), counting.end(), 0);
  SHOAL_RETURN_IF_ERROR(counting_.Assign(device_, stream_, counting));
  SHOAL_RETURN_IF_ERROR(all_features_.Assign(device_, stream_, all));
  SHOAL_RETURN_IF_ERROR(pooled_features_.Assign(device_, stream_, pooled));
  const int64_t bags = samples * std::ssize(pooled_);
  SHOAL_RETURN_IF_ERROR(bag_offsets_.Reserve(device_, bags + 1));
  SHOAL_RETURN_IF_ERROR(id_weights_.Reserve(device_, weighted_ ? bags : 0));
  return ids_.Reserve(device_, bags + std::ssize(counting));
}

absl::Status ServedLookup::Launch(int64_t samples, std::span<const RequestBags> features) {
  int64_t count = 0;
  for (const RequestBags& bags : features) count += std::ssize(bags.ids);
  SHOAL_RETURN_IF_ERROR(ids_.Reserve(device_, count));
  SHOAL_RETURN_IF_ERROR(id_weights_.Reserve(device_, weighted_ ? count : 0));

  const int64_t pooled_ids = StagePooled(samples, features);
  int64_t first = pooled_ids;
  for (const int feature : sequences_) {
    const RequestBags& bags = features[feature];
    FindRows(feature, bags.ids, std::exchange(first, first + std::ssize(bags.ids)));
    const int64_t histories = bags.shared ? 1 : samples;
    const SentArray<int32_t>& offsets = history_offsets_[feature];  // The first stays 0.
    std::partial_sum(bags.lengths, bags.lengths + histories, offsets.host() + 1);
    batches_[feature] = {.offsets = offsets.Send(stream_, histories + 1),
                         .tokens = std::ssize(bags.ids),
                         .shared = bags.shared};
  }

  const int64_t* rows = ids_.Send(stream_, count);
  if (!pooled_.empty()) {
    stream_.Launch(
        PackedLookup{.features = pooled_features_.data(),
                     .feature_count = static_cast<int32_t>(pooled_.size()),
                     .max_dim = max_pooled_dim_,
                     .samples = static_cast<int32_t>(samples),
                     .offsets = bag_offsets_.Send(stream_, samples * std::ssize(pooled_) + 1),
                     .ids = rows,
                     .id_weights = weighted_ ? id_weights_.Send(stream_, pooled_ids) : nullptr,
                     .vectors = FirstRows(dense_.pooled().values, samples)});
  }
  rows += pooled_ids;
  for (const int feature : sequences_) {
    const int64_t tokens = batches_[feature].tokens;
    LaunchTokens(feature, rows, FirstRows(dense_.tokens()[feature].values, tokens));
    rows += tokens;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::span<const float>> ServedLookup::ReadRows(int feature,
                                                              std::span<const int64_t> ids) {
  const int64_t count = std::ssize(ids);
  const int64_t dim = config_.model.graph.values()[feature].width;
  SHOAL_RETURN_IF_ERROR(ids_.Reserve(device_, count));
  SHOAL_RETURN_IF_ERROR(read_rows_.Reserve(device_, count * dim));
  SHOAL_RETURN_IF_ERROR(read_rows_on_host_.Reserve(device_, count * dim, Memory::kStaging));
  FindRows(feature, ids, 0);
  LaunchTokens(feature, ids_.Send(stream_, count), FloatMatrix(read_rows_.data(), count, dim));
  stream_.Copy(read_rows_on_host_.data(), read_rows_.data(), count * dim);
  SHOAL_RETURN_IF_ERROR(stream_.Synchronize());
  return std::span<const float>(read_rows_on_host_.data(), count * dim);
}

std::vector<ScoredIds> ServedLookup::TakeScoredIds() {
  return std::exchange(scored_ids_, std::vector<ScoredIds>(scored_ids_.size()));
}

// Writes the rows into `ids_`, from its place `first` on.
void ServedLookup::FindRows(int feature, std::span<const int64_t> ids, int64_t first) {
  const int table = config_.features[feature].table;
  const int64_t unknown = tables_.FindRows(table, ids, ids_.host() + first);
  if (!config_.tables[table].keyed) return;
  scored_ids_[feature].ids += std::ssize(ids);
  scored_ids_[feature].unknown += unknown;
}

int64_t ServedLookup::StagePooled(int64_t samples, std::span<const RequestBags> features) {
  int32_t* offset = bag_offsets_.host();  // The first stays 0.
  for (const int feature : pooled_) {
    const RequestBags& bags = features[feature];
    FindRows(feature, bags.ids, *offset);
    if (bags.weights != nullptr && weighted_) {
      std::copy_n(bags.weights, bags.ids.size(), id_weights_.host() + *offset);
    } else if (weighted_) {
      std::fill_n(id_weights_.host() + *offset, bags.ids.size(), 1.0F);
    }
    for (int64_t i = 0; i < samples; ++i, ++offset) offset[1] = offset[0] + bags.lengths[i];
  }
  return *offset;
}

void ServedLookup::LaunchTokens(int feature, const int64_t* rows, const Matrix& vectors) const {
  const int64_t most = counting_.size() - 1;
  for (int64_t first = 0; first < vectors.rows; first += most) {
    const int64_t count = std::min(most, vectors.rows - first);
    stream_.Launch(PackedLookup{.features = all_features_.data() + feature,
                                .feature_count = 1,
                                .max_dim = config_.tables[config_.features[feature].table].dim,
                                .samples = static_cast<int32_t>(count),
                                .offsets = counting_.data(),
                                .ids = rows + first,
                                .vectors = vectors.Block(first, 0, count, vectors.cols)});
  }
}

}  // namespace shoal
