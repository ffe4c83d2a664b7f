// Turns a predictor's requests into samples, with the code that decodes a file's rows.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/serving/predictor.h"
#include "io/formats/text/row_decoder.h"

namespace shoal {

class RequestDecoder {
 public:
  // `spec` outlives it.
  explicit RequestDecoder(const DataSpec& spec);
  RequestDecoder(const RequestDecoder&) = delete;
  RequestDecoder& operator=(const RequestDecoder&) = delete;

  const std::vector<std::string>& columns() const { return columns_; }
  const Samples& samples() const { return samples_; }

  // Drops the samples, and sets the fields that the next ones share.
  absl::Status Start(const Predictor::Request& shared);
  absl::Status Append(const Predictor::Request& own);

 private:
  enum class Source { kNone, kShared, kOwn };
  using NumberText = std::array<char, 32>;

  int PlaceOf(const std::string& column, bool optional);
  absl::Status Take(const Predictor::Request& fields, Source source);
  absl::Status Missing(const std::string& column, const Predictor::Request& own) const;

  const DataSpec& spec_;
  std::unordered_map<std::string_view, int> places_;
  TextLayout layout_;
  // The next six have an entry for each column, at its index in `places_`.
  std::vector<std::string> columns_;
  std::vector<bool> required_;
  std::vector<bool> holds_ids_;
  std::vector<Source> sources_;
  std::vector<std::string_view> cells_;
  std::vector<NumberText> numbers_;

  const Predictor::Request* shared_ = nullptr;
  Samples samples_;
  RowDecoder decoder_;
};

}  // namespace shoal
