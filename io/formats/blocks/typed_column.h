// Some rows of one column of a typed file, as the file has them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/runtime/status.h"

namespace shoal {

enum class ValueKind { kBoolean, kSigned, kUnsigned, kFloat32, kFloat64, kText };

constexpr bool IsReal(ValueKind kind) {
  return kind == ValueKind::kFloat32 || kind == ValueKind::kFloat64;
}

// Past this, neighbouring integers are one and the same float.
constexpr double LargestExactId(ValueKind kind) {
  return kind == ValueKind::kFloat32 ? 0x1p24 : 0x1p53;
}

struct TypedValues {
  using Digits = std::array<char, 32>;

  bool is_real() const { return IsReal(kind); }
  size_t size() const;
  void DropFirst(size_t count);

  void AddText(std::string_view text) {
    bytes.append(text);
    ends.push_back(bytes.size());
  }
  std::string_view TextAt(size_t i) const {
    const size_t begin = i == 0 ? 0 : ends[i - 1];
    return {bytes.data() + begin, ends[i] - begin};
  }
  // A value of any kind as pandas would write it to a CSV file, and so NaN as empty text.
  std::string_view Spell(size_t i, Digits& digits) const;
  // The same, but an interval is its seconds. As an id it is its bytes.
  std::string_view SpellNumber(size_t i, Digits& digits) const;

  ValueKind kind = ValueKind::kSigned;
  // Each text is Parquet's 12 bytes for months, days and milliseconds.
  bool intervals = false;
  // The kind decides which are in use.
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::string bytes;
  std::vector<size_t> ends;
};

struct TypedColumn {
  size_t Lookup(size_t value) const { return coded ? codes[value] : value; }

  bool is_list = false;
  // The values in each row, without nulls. Both may go on past the rows that were asked for.
  std::vector<int32_t> counts;
  TypedValues values;
  // Then `values` is a dictionary, which stays the same for as long as the source lives.
  bool coded = false;
  std::vector<int32_t> codes;
};

class ColumnSource {
 public:
  virtual ~ColumnSource() = default;
  // The next rows, valid until the next call.
  virtual absl::StatusOr<const TypedColumn*> Read(int64_t rows) = 0;
};

}  // namespace shoal
