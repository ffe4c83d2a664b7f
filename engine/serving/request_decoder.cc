#include "engine/serving/request_decoder.h"

#include <algorithm>
#include <charconv>

#include "io/characters.h"
#include "io/nearest_name.h"

namespace shoal {

RequestDecoder::RequestDecoder(const DataSpec& spec) : spec_(spec), decoder_(spec, samples_) {
  ColumnPlaces& places = layout_.places;
  for (const NumericColumn& numeric : spec.numeric) {
    places.numeric.push_back(PlaceOf(numeric.column, numeric.optional));
    places.sparse_indices.push_back(kNoColumn);
  }
  for (const IdColumn& feature : spec.features) {
    places.ids.push_back(PlaceOf(feature.column, feature.optional));
    places.id_weights.push_back(feature.weights_column.empty() || feature.has_inline_weights()
                                    ? kNoColumn
                                    : PlaceOf(feature.weights_column, feature.optional));
  }
  holds_ids_.resize(columns_.size());
  for (const int place : places.ids) holds_ids_[place] = true;
  sources_.resize(columns_.size());
  cells_.resize(columns_.size());
  numbers_.resize(columns_.size());
}

int RequestDecoder::PlaceOf(const std::string& column, bool optional) {
  const auto [entry, is_new] = places_.emplace(column, columns_.size());
  if (is_new) columns_.push_back(column);
  required_.resize(columns_.size());
  if (!optional) required_[entry->second] = true;
  return entry->second;
}

absl::Status RequestDecoder::Start(const Predictor::Request& shared) {
  samples_.Reset(spec_);
  decoder_.StartBatch();
  shared_ = &shared;
  std::ranges::fill(sources_, Source::kNone);
  return Take(shared, Source::kShared);
}

absl::Status RequestDecoder::Append(const Predictor::Request& own) {
  std::ranges::replace(sources_, Source::kOwn, Source::kNone);
  SHOAL_RETURN_IF_ERROR(Take(own, Source::kOwn));
  for (size_t place = 0; place < sources_.size(); ++place) {
    if (sources_[place] != Source::kNone) continue;
    if (required_[place]) return Missing(columns_[place], own);
    cells_[place] = "";
  }
  return decoder_.Append(cells_, layout_);
}

absl::Status RequestDecoder::Take(const Predictor::Request& fields, Source source) {
  for (const Predictor::Field& field : fields) {
    const auto entry = places_.find(field.column);
    if (entry == places_.end()) continue;
    const int place = entry->second;
    if (sources_[place] != Source::kNone)
      return BadInput("column '", field.column, "' is given twice");
    sources_[place] = source;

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
