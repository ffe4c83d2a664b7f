#include "engine/serving/request_decoder.h"

#include <algorithm>
#include <charconv>

#include "io/characters.h"
#include "io/nearest_name.h"

namespace shoal {
namespace {

DataSpec WithoutEqualLengths(DataSpec spec) {
  for (IdColumn& feature : spec.features) feature.as_long_as.reset();
  return spec;
}

}  // namespace

RequestDecoder::RequestDecoder(const Config& config)
    : features_(config.data.spec.features),
      spec_(WithoutEqualLengths(config.data.spec)),
      decoder_(spec_, samples_),
      history_decoder_(spec_, histories_) {
  ColumnPlaces& places = layout_.places;
  for (const NumericColumn& numeric : spec_.numeric) {
    places.numeric.push_back(PlaceOf(numeric.column, numeric.optional));
    places.sparse_indices.push_back(kNoColumn);
  }
  for (const IdColumn& feature : spec_.features) {
    places.ids.push_back(PlaceOf(feature.column, feature.optional));
    places.id_weights.push_back(feature.weights_column.empty() || feature.has_inline_weights()
                                    ? kNoColumn
                                    : PlaceOf(feature.weights_column, feature.optional));
  }
  holds_ids_.resize(columns_.size());
  for (const int place : places.ids) holds_ids_[place] = true;
  sources_.resize(columns_.size());
  numbers_.resize(columns_.size());
  cells_.resize(2 * columns_.size() + 1, "");
  history_cells_ = cells_;
  PlaceSequences(config);
}

void RequestDecoder::PlaceSequences(const Config& config) {
  const auto columns = static_cast<int>(columns_.size());
  ColumnPlaces& places = layout_.places;
  extensible_.resize(columns);
  for (int feature = 0; feature < std::ssize(features_); ++feature) {
    int& place = places.ids[feature];
    if (features_[feature].max_length == 0) place = 2 * columns;
    if (config.features[feature].pooling != Pooling::kNone) continue;
    sequences_.push_back(feature);
    if (features_[feature].keeps_target) extensible_[place] = true;
    place += columns;
  }
  for (const std::vector<int>* list : {&places.numeric, &places.ids, &places.id_weights}) {
    for (const int place : *list) {
      if (place != kNoColumn && place < columns) extensible_[place] = false;
    }
  }
}

int RequestDecoder::PlaceOf(const std::string& column, bool optional) {
  const auto [entry, is_new] = places_.emplace(column, columns_.size());
  if (is_new) columns_.push_back(column);
  required_.resize(columns_.size());
  if (!optional) required_[entry->second] = true;
  return entry->second;
}

absl::Status RequestDecoder::Start(const Predictor::Request& shared) {
  DropSamples();
  shared_ = &shared;
  std::ranges::fill(sources_, Source::kNone);
  SHOAL_RETURN_IF_ERROR(Take(shared, Source::kShared));
  if (sequences_.empty()) return absl::OkStatus();
  for (size_t place = 0; place < columns_.size(); ++place) {
    history_cells_[columns_.size() + place] = sources_[place] == Source::kNone ? "" : cells_[place];
  }
  histories_.Reset(spec_);
  history_decoder_.StartBatch();
  return history_decoder_.Append(history_cells_, layout_);
}

void RequestDecoder::DropSamples() {
  samples_.Reset(spec_);
  decoder_.StartBatch();
}

absl::Status RequestDecoder::Append(const Predictor::Request& own) {
  std::ranges::replace(sources_, Source::kOwn, Source::kNone);
  std::ranges::replace(sources_, Source::kBoth, Source::kShared);
  SHOAL_RETURN_IF_ERROR(Take(own, Source::kOwn));
  for (size_t place = 0; place < sources_.size(); ++place) {
    if (sources_[place] != Source::kNone) continue;
    if (required_[place]) return Missing(columns_[place], own);
    cells_[place] = "";
  }
  for (const int feature : sequences_) {
    const int cell = layout_.places.ids[feature];
    const size_t place = cell - columns_.size();
    cells_[cell] = sources_[place] == Source::kShared ? "" : cells_[place];
  }
  SHOAL_RETURN_IF_ERROR(decoder_.Append(cells_, layout_));
  return CheckJoinedLengths();
}

absl::Status RequestDecoder::CheckJoinedLengths() const {
  const auto length = [&](int feature) {
    return std::ssize(histories_.features[feature].ids) + samples_.features[feature].lengths.back();
  };
  for (const int feature : sequences_) {
    const int first = features_[feature].as_long_as.value_or(feature);
    if (length(feature) == length(first)) continue;
    return WithContext(
        UnequalLengths(features_[feature], length(feature), features_[first], length(first)),
        Cat("column '", features_[feature].column, "'"));
  }
  return absl::OkStatus();
}

absl::Status RequestDecoder::Take(const Predictor::Request& fields, Source source) {
  for (const Predictor::Field& field : fields) {
    const auto entry = places_.find(field.column);
    if (entry == places_.end()) continue;
    const int place = entry->second;
    const bool extends =
        source == Source::kOwn && sources_[place] == Source::kShared && extensible_[place];
    if (sources_[place] != Source::kNone && !extends) {
      return BadInput("column '", field.column, "' is given twice");
    }
    sources_[place] = extends ? Source::kBoth : source;

    // The shortest text of a number reads back as exactly that number.
    const auto write = [&](auto number) {
      char* text = numbers_[place].data();
      return std::string_view(text, std::to_chars(text, text + sizeof(NumberText), number).ptr);
    };
    if (const auto* text = std::get_if<std::string_view>(&field.value)) {
      if (!IsUtf8(*text))
        return BadInput("column '", field.column, "': ", Excerpt(*text), " is not UTF-8");
      cells_[place] = *text;
    } else if (const auto* integer = std::get_if<int64_t>(&field.value)) {
      cells_[place] = write(*integer);
    } else if (!holds_ids_[place]) {
      cells_[place] = write(std::get<double>(field.value));
    } else {
      return BadInput("column '", field.column,
                      "' holds ids, which a double may have rounded; give text or an integer");
    }
  }
  return absl::OkStatus();
}

absl::Status RequestDecoder::Missing(const std::string& column,
                                     const Predictor::Request& own) const {
  std::vector<std::string> ignored;
  for (const Predictor::Request* fields : {shared_, &own}) {
    for (const Predictor::Field& field : *fields) {
      if (!places_.contains(field.column)) ignored.emplace_back(field.column);
    }
  }
  const std::string nearest = NearestName(column, ignored);
  return BadInput("the request has no column '", column, "'; ",
                  nearest.empty() ? "give empty text for a missing value"
                                  : Cat("is '", nearest, "' meant to be it?"));
}

}  // namespace shoal
