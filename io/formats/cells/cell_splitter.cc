#include "io/formats/cells/cell_splitter.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "absl/strings/str_replace.h"
#include "io/characters.h"
#include "io/formats/limits.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Sixteen bytes that are compared at once. A comparison gives -1 or 0 in each lane.
using Lanes = signed char __attribute__((vector_size(16)));
constexpr size_t kLanes = sizeof(Lanes);

// One bit for each lane that is true.
uint64_t Bits(Lanes lanes) {
#ifdef __SSE2__
  return _mm_movemask_epi8(reinterpret_cast<__m128i>(lanes));
#else
  uint64_t bits = 0;
  for (size_t i = 0; i < kLanes; ++i) bits |= static_cast<uint64_t>(lanes[i] & 1) << i;
  return bits;
#endif
}

// Where the next delimiter starts, or the row ends.
size_t FindCellEnd(std::string_view row, size_t from, std::string_view delimiter, bool escaped) {
  if (!escaped) {
    return std::min(row.size(), delimiter.size() == 1 ? row.find(delimiter.front(), from)
                                                      : row.find(delimiter, from));
  }
  while (from < row.size() && !row.substr(from).starts_with(delimiter)) {
    from += row[from] == '\\' ? 2 : 1;
  }
  return std::min(from, row.size());
}

}  // namespace

absl::Status CellSplitter::Split(std::string_view row, const RowSyntax& syntax) {
  rewritten_.clear();
  const bool escaped = syntax.escaped && row.find('\\') != kNotFound;
  bool is_split = false;
  if (!escaped && syntax.delimiter.size() == 1) {
    // Beside wider vectors, that brings the instruction that counts bits.
    RunWithBestSimd(
        [&](int64_t, int64_t) { is_split = SplitAtEveryDelimiter(row, syntax.delimiter.front()); },
        0, 0);
  }
  if (is_split) return absl::OkStatus();
  bare_ = false;
  return SplitCarefully(row, syntax, escaped);
}

void CellSplitter::Adopt(std::span<const std::string_view> values) {
  rewritten_.clear();
  count_ = 0;
  bare_ = false;
  for (const std::string_view value : values) Add(UnifyLineEnds(value));
}

void CellSplitter::Extend(size_t own, std::span<const std::string> values) {
  while (count_ < own) Add("");
  count_ = own;
  for (const std::string& value : values) Add(UnifyLineEnds(value));
}

bool CellSplitter::SplitAtEveryDelimiter(std::string_view row, char delimiter) {
  if (std::ssize(row) >= kMaxColumns) return false;  // Such a row may have too many cells.
  constexpr size_t kStep = 64;
  constexpr int kEndsAtOnce = 8;
  if (ends_.size() <= row.size() + kEndsAtOnce) ends_.resize(row.size() + kEndsAtOnce + 1);
  Lanes needs_care{};
  Lanes not_bare{};
  uint32_t* next_end = ends_.data();
  char last_step[kStep];
  for (size_t offset = 0; offset < row.size(); offset += kStep) {
    const char* step = row.data() + offset;
    if (row.size() - offset < kStep) {
      std::memset(last_step, delimiter == 'a' ? 'b' : 'a', kStep);
      std::memcpy(last_step, step, row.size() - offset);
      step = last_step;
    }
    uint64_t delimiters = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < kStep; i += kLanes) {
      Lanes bytes;
      std::memcpy(&bytes, step + i, kLanes);
      const Lanes is_delimiter = bytes == static_cast<signed char>(delimiter);
      delimiters |= Bits(is_delimiter) << i;
      // Spaces and control characters are below the quote, and so is non-ASCII, being negative.
      needs_care |= (bytes <= '"') & ~is_delimiter;
      not_bare |=
          ((bytes == '[') | (bytes == static_cast<signed char>(list_mark_))) & ~is_delimiter;
    }
    // A loop that stopped at the last delimiter would end with a mispredicted branch. So this one
    // writes spare ends, which the next step overwrites.
    uint32_t* ends = std::exchange(next_end, next_end + std::popcount(delimiters));
    for (; delimiters != 0; ends += kEndsAtOnce) {
#pragma GCC unroll kEndsAtOnce
      for (int i = 0; i < kEndsAtOnce; ++i) {
        ends[i] = offset + std::countr_zero(delimiters | uint64_t{1} << (kStep - 1));
        delimiters &= delimiters - 1;
      }
    }
  }
  *next_end++ = row.size();
  count_ = next_end - ends_.data();
  if (cells_.size() < count_) cells_.resize(count_);
  std::string_view* cell = cells_.data();
  size_t begin = 0;
#pragma GCC unroll 4
  for (const uint32_t end : std::span(ends_.data(), next_end)) {
    *cell++ = {row.data() + begin, end - begin};
    begin = end + 1;
  }
  bare_ = Bits(not_bare) == 0;
  return Bits(needs_care) == 0;
}

absl::Status CellSplitter::SplitCarefully(std::string_view row, const RowSyntax& syntax,
                                          bool escaped) {
  count_ = 0;
  if (row.find('\0') != kNotFound) {
    return BadInput("the line has a zero byte (NUL), which text cannot hold; the file is damaged, ",
                    "or its writer left the byte in a cell");
  }
  const std::string_view delimiter = syntax.delimiter;

  for (size_t begin = 0, end = 0; begin <= row.size(); begin = end + delimiter.size()) {
    if (count_ == kMaxColumns) return BadInput("more than the limit of ", kMaxColumns, " columns");
    end = FindCellEnd(row, begin, delimiter, escaped);
    std::string_view cell = row.substr(begin, end - begin);
    const std::string_view trimmed = TrimSpaces(cell);
    if (syntax.quoted && trimmed.starts_with('"')) {
      const size_t open = trimmed.data() - row.data();
      const size_t close = FindClosingQuote(row, open, escaped);
      if (close == kNotFound) return BadInput("a quote opens a cell and is never closed");
      end = FindCellEnd(row, close, delimiter, escaped);
      const std::string_view inside = row.substr(open + 1, close - open - 1);
      if (TrimSpaces(row.substr(close + 1, end - close - 1)).empty()) {
        Add(UnifyLineEnds(escaped ? Unescape(inside, delimiter.front(), true) : Unquote(inside)));
        continue;
      }
      if (inside.find(delimiter) != kNotFound || inside.find_first_of("\r\n") != kNotFound) {
        return BadInput("text follows the quote that closes a cell; either a closing quote is ",
                        "missing or a quote inside the cell is not doubled; ", kQuoteAdvice);
      }  // Otherwise the quotes are part of the text, as in: "Heroes" (live).
    }
    Add(escaped ? UnifyLineEnds(Unescape(cell, delimiter.front(), false)) : cell);
  }
  return absl::OkStatus();
}

// Before any other character a backslash stays, so that \N can be a missing token.
std::string_view CellSplitter::Unescape(std::string_view cell, char delimiter, bool in_quotes) {
  if (cell.find_first_of("\\\"") == kNotFound) return cell;
  const char special[] = {'\\', '"', '\r', '\n', delimiter, '\0'};
  std::string& text = rewritten_.emplace_front();
  for (size_t i = 0; i < cell.size(); ++i) {
    const bool escapes =
        cell[i] == '\\' && i + 1 < cell.size() && std::strchr(special, cell[i + 1]) != nullptr;
    if (escapes || (in_quotes && cell[i] == '"')) ++i;
    text += cell[i];
  }
  return text;
}

std::string_view CellSplitter::Unquote(std::string_view quoted) {
  if (quoted.find('"') == kNotFound) return quoted;
  return rewritten_.emplace_front(absl::StrReplaceAll(ToAbsl(quoted), {{"\"\"", "\""}}));
}

// An id must not change when the file's line ends are converted.
std::string_view CellSplitter::UnifyLineEnds(std::string_view cell) {
  if (verbatim_ || cell.find('\r') == kNotFound) return cell;
  return rewritten_.emplace_front(
      absl::StrReplaceAll(ToAbsl(cell), {{"\r\n", "\n"}, {"\r", "\n"}}));
}

void CellSplitter::Add(std::string_view cell) {
  if (!verbatim_) cell = TrimSpaces(cell);
  if (count_ == cells_.size()) cells_.emplace_back();
  cells_[count_++] = cell;
}

}  // namespace shoal
