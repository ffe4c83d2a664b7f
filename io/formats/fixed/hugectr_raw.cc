#include "io/formats/fixed/hugectr_raw.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "io/files/input_file.h"
#include "io/formats/limits.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

constexpr int kWordBytes = 4;
constexpr int kUsualNumerics = 13;
constexpr int kUsualIdColumns = 26;
constexpr int64_t kSampledWords = 1 << 16;

struct RawShape {
  int numerics = 0;
  int id_columns = 0;
  int64_t words = 0;

  bool operator<(const RawShape& other) const {
    return std::pair(numerics, id_columns) < std::pair(other.numerics, other.id_columns);
  }
};

int RawBagLength(const RawSpec& raw, int column) {
  return column < std::ssize(raw.bags) ? raw.bags[column] : 1;
}

// 13 for I13, and 0 for a name of another kind.
int ColumnNumber(const std::string& name, char letter) {
  int number = 0;
  const bool numbered = !name.empty() && absl::ascii_toupper(name[0]) == letter &&
                        absl::SimpleAtoi(name.substr(1), &number);
  return numbered && number <= kMaxColumns ? number : 0;
}

// What data.raw leaves open is Criteo's, or else ends with the last column that the config reads.
std::set<RawShape> PossibleShapes(const DataSpec& spec) {
  int last_numeric = ColumnNumber(spec.weight, 'I');
  for (const NumericColumn& numeric : spec.numeric) {
    last_numeric = std::max(last_numeric, ColumnNumber(numeric.column, 'I'));
  }
  auto last_ids = static_cast<int>(spec.raw.bags.size());
  for (const IdColumn& feature : spec.features) {
    last_ids = std::max(last_ids, ColumnNumber(feature.column, 'C'));
  }
  for (const LabelColumn& label : spec.labels) {
    last_numeric = std::max(last_numeric, ColumnNumber(label.column, 'I'));
    last_ids = std::max(last_ids, ColumnNumber(label.column, 'C'));
  }
  const auto shape_of = [&](int numerics, int id_columns) {
    RawShape shape = {spec.raw.numeric_columns.value_or(numerics),
                      spec.raw.id_columns.value_or(id_columns)};
    shape.words = 1 + shape.numerics;
    for (int i = 0; i < shape.id_columns; ++i) shape.words += RawBagLength(spec.raw, i);
    return shape;
  };
  std::set<RawShape> shapes = {
      shape_of(std::max(last_numeric, kUsualNumerics), std::max(last_ids, kUsualIdColumns))};
  if (last_ids > 0) shapes.insert(shape_of(last_numeric, last_ids));
  return shapes;
}

std::string DescribeShape(const RawShape& shape) {
  return Cat(shape.words * kWordBytes, " bytes (a label, ", shape.numerics, " numeric values and ",
             Counted(shape.words - 1 - shape.numerics, "id"), " in ",
             Counted(shape.id_columns, "column"), ")");
}

// Most of them, so that one bad row does not decide.
bool HasLabels(const RawShape& shape, const std::vector<uint32_t>& words) {
  int64_t balance = 0;
  for (size_t i = 0; i < words.size(); i += shape.words) balance += words[i] <= 1 ? 1 : -9;
  return balance >= 0;
}

absl::StatusOr<RawShape> ChooseShape(const DataSpec& spec, int64_t bytes,
                                     const std::vector<uint32_t>& words) {
  constexpr char kKeys[] = "data.raw.numeric_columns, data.raw.id_columns and data.raw.bags";
  std::vector<RawShape> fitting;
  std::string tried;
  for (const RawShape& shape : PossibleShapes(spec)) {
    if (bytes % (shape.words * kWordBytes) == 0) fitting.push_back(shape);
    tried += Cat(tried.empty() ? "" : " or of ", DescribeShape(shape));
  }
  if (fitting.empty()) {
    return BadInput("its ", bytes, " bytes are no whole number of records of ", tried,
                    "; either the file is cut off, or ", kKeys, " must describe it");
  }
  if (fitting.size() == 1 || bytes == 0) return fitting.back();
  const bool first_fits = HasLabels(fitting[0], words);
  if (first_fits != HasLabels(fitting[1], words)) return fitting[first_fits ? 0 : 1];
  // Every other label of a short record is that of a long one too, but not the other way round.
  if (first_fits && fitting[1].words % fitting[0].words == 0 &&
      fitting[1].words > fitting[0].words) {
    return fitting[0];
  }
  return BadInput("the records may be of ", tried, "; set ", kKeys);
}

// Read as the other type, every value would still be a number. But integers below 2^23 make floats
// below 1e-38, and floats from 1e-6 make integers above 2^29.
absl::Status CheckNumericType(const RawShape& shape, bool integers,
                              const std::vector<uint32_t>& words) {
  int64_t like_integers = 0;
  int64_t like_floats = 0;
  for (size_t record = 0; record + shape.numerics < words.size(); record += shape.words) {
    for (int i = 1; i <= shape.numerics; ++i) {
      const uint32_t word = words[record + i];
      const uint32_t size = std::min(word, -word);
      like_integers += size > 0 && size < 1U << 23 ? 1 : 0;
      like_floats += size >= 1U << 29 ? 1 : 0;
    }
  }
  if (integers ? like_floats == 0 || like_integers > 0 : like_integers <= like_floats) {
    return absl::OkStatus();
  }
  return BadInput("the numeric values look like ", integers ? "floats" : "integers",
                  "; set data.raw.numeric_type to ", integers ? "float32" : "int32");
}

}  // namespace

absl::StatusOr<FixedLayout> RawLayout(const DataSpec& spec, const std::string& path) {
  SHOAL_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  std::vector<uint32_t> words(std::min(kSampledWords, file->bytes() / kWordBytes));
  SHOAL_RETURN_IF_ERROR(
      file->Read(0, {reinterpret_cast<char*>(words.data()), words.size() * kWordBytes}));
  const absl::StatusOr<RawShape> shape = ChooseShape(spec, file->bytes(), words);
  if (!shape.ok()) return WithContext(shape.status(), path);
  const bool integers = spec.raw.integer_numerics;
  SHOAL_RETURN_IF_ERROR(WithContext(CheckNumericType(*shape, integers, words), path));

  FixedLayout layout = {.name = path,
                        .records = file->bytes() / (shape->words * kWordBytes),
                        .arrays = {{.path = path, .width = shape->words}}};
  int64_t word = 0;
  const auto add = [&](const std::string& name, ValueKind kind, int items) {
    layout.columns.push_back({.name = name, .first_item = word, .items = items, .type = {kind}});
    word += items;
  };
  add("label", ValueKind::kSigned, 1);
  for (int i = 0; i < shape->numerics; ++i) {
    add(Cat("I", i + 1), integers ? ValueKind::kSigned : ValueKind::kFloat32, 1);
  }
  for (int i = 0; i < shape->id_columns; ++i) {
    add(Cat("C", i + 1), ValueKind::kUnsigned, RawBagLength(spec.raw, i));
  }
  return layout;
}

}  // namespace shoal
