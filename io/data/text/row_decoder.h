// Turns rows of text into samples. A decoder serves one thread.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "io/data/samples.h"
#include "io/data/text/bag_splitter.h"
#include "io/data/text/cell_splitter.h"
#include "io/data/text/text_layout.h"

namespace shoal {

class RowDecoder {
 public:
  RowDecoder(const DataSpec& spec, Samples& samples);

  // To use it for another batch, once the samples are reset.
  void StartBatch() { ids_ = 0; }

  absl::Status Append(std::string_view row, int64_t line, const TextLayout& layout);
  // A sample from no file: the text of each of its cells.
  absl::Status Append(std::span<const std::string_view> values, const TextLayout& layout);

 private:
  absl::Status AppendCells(const TextLayout& layout);
  absl::Status AppendKept(std::string_view row, const TextLayout& layout);
  absl::Status CheckWidth(const TextLayout& layout) const;
  absl::Status AppendLabelAndWeight(const TextLayout& layout);
  absl::Status AppendNumeric(const TextLayout& layout);
  absl::Status AppendBags(const TextLayout& layout);
  absl::Status AppendIds(std::string_view cell, DecimalMark mark, const IdColumn& feature,
                         FeatureBags& bags);
  absl::Status AppendIdWeights(std::string_view cell, DecimalMark mark, const IdColumn& feature,
                               FeatureBags& bags);

  const DataSpec& spec_;
  Samples& samples_;
  CellSplitter row_;
  CellSplitter written_ = CellSplitter::Verbatim();
  BagSplitter bag_;
  int64_t ids_ = 0;
  const std::string* column_ = nullptr;  // The one being read, for the message if it fails.
};

}  // namespace shoal
