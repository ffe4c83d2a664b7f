// Finds where the next file starts in one that was joined from several, as by `cat`.
#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "io/formats/cells/cell_splitter.h"
#include "io/formats/text/text_layout.h"

namespace shoal {

class FileJoints {
 public:
  FileJoints() = default;
  // `opening` is the text before the file's first row: its titles and its header.
  FileJoints(const TextLayout& layout, std::string_view opening);

  // Rules out most rows by their first byte.
  bool MayBeJoint(std::string_view row) const {
    return first_bytes_[static_cast<uint8_t>(row.front())];
  }

  // Whether the row repeats the header or a title. A header with other columns is an error.
  absl::StatusOr<bool> IsRepeat(std::string_view row);

 private:
  // A hash of how the first cell that is not empty starts, whatever its case and quotes.
  uint64_t HashStart(std::string_view text) const;
  void AllowStart(char first);
  absl::StatusOr<bool> CompareWithHeader(std::string_view row);

  RowSyntax syntax_;
  std::vector<std::string> opening_lines_;
  std::vector<std::string> header_;  // Folded, and without empty names at its end.
  std::set<std::string> words_;      // The header's names that no number could be taken for.
  std::unordered_set<uint64_t> word_starts_;
  std::array<bool, 256> first_bytes_ = {};
  CellSplitter splitter_;
};

}  // namespace shoal
