// The `shoal` data format, which docs/reference/formats.md describes byte by byte. It holds the
// model's inputs as they are after hashing and transforms.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/formats/data_spec.h"
#include "kernels/runtime/status.h"

namespace shoal {

inline constexpr std::string_view kConvertedMagic = "\x89SHOAL\r\n";
inline constexpr uint32_t kConvertedVersion = 2;
inline constexpr int64_t kUsualBlockRecords = 4096;
inline constexpr int64_t kMostBlockRecords = 1 << 16;

// The two sides of a holdout can be read as one data set again: to data.holdout, this column is 1
// in a converted file of this name, and 0 in any other.
inline constexpr char kConvertedSideColumn[] = "is_eval";
inline constexpr char kConvertedEval[] = "eval.shoal";

// The start of a file. The list of inputs follows, and then the blocks.
struct ConvertedPreamble {
  char magic[8];
  uint32_t version;
  uint32_t inputs_bytes;
  int64_t records;
  int64_t file_bytes;
  uint64_t inputs_checksum;
  uint64_t checksum;  // The checksum covers the bytes before it.
};

// A block is a directory, and then its arrays without gaps. The directory is 64-bit words: the
// block's first record, its records, the bytes and checksum of each array, and its own checksum.
constexpr size_t DirectoryWords(size_t arrays) { return 3 + 2 * arrays; }

enum class InputKind : uint32_t { kLabel, kWeight, kNumeric, kIds, kGroup };
// The arrays of an input of kind kIds. The other kinds have one.
enum BagArray { kBagStarts, kLowWords, kHighWords, kIdWeights, kBagArrays };

struct ConvertedInput {
  size_t arrays() const { return kind == InputKind::kIds ? kBagArrays : 1; }

  InputKind kind = InputKind::kLabel;
  std::string column;
  std::string recipe;  // The keys that decided its values, apart from `rows`.
  int64_t rows = 0;    // 0 for keys, which serve a table of any size.
};

// Lists the inputs in the order of a block's arrays, which begin with that of the bad rows.
std::vector<ConvertedInput> InputsOfSpec(const DataSpec& spec);
// The earliest version that can hold them, so that earlier releases read what they can.
uint32_t ConvertedVersionFor(const DataSpec& spec);
// Whether a numeric input holds NaN for a missing value, and not the transform of 0.
bool MarksMissing(const ConvertedInput& input);
// Whether the values of a stored input are those that a spec wants of its column.
bool Serves(const ConvertedInput& stored, const ConvertedInput& wanted);

std::string FormatInputs(const std::vector<ConvertedInput>& inputs);
absl::StatusOr<std::vector<ConvertedInput>> ParseInputs(std::string_view bytes);

template <typename T>
std::string_view BytesOf(const T* values, size_t count) {
  return {reinterpret_cast<const char*>(values), count * sizeof(T)};
}

}  // namespace shoal
