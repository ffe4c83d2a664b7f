// What to read from a data set, and how to turn it into a model's input.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace shoal {

enum class DataFormat {
  kAuto,
  kCsv,
  kCriteo,
  kJsonl,
  kParquet,
  kOrc,
  kArrow,
  kTorchrecNpy,
  kHugectrRaw,
  kShoal,
  kSynthetic,
};
// kIsMissing is the input that a column's missing_flag adds after its value.
enum class NumericTransform { kSignedLog1p, kNone, kLogPlus3, kLogClamped, kIsMissing };
enum class IdMapping { kHash, kIndex, kModulo, kKey };
enum class IdDistribution { kZipf, kUniform };

// One input of the model. A vector column makes one for each of its elements, in a row.
struct NumericColumn {
  std::string column;
  NumericTransform transform = NumericTransform::kSignedLog1p;
  int width = 0;  // The elements of a vector column; 0 for a column of single numbers.
  int element = 0;
  std::vector<std::string> missing;  // In addition to DataSpec::missing.
  bool optional = false;             // A file may lack the column, whose values are then missing.
  int bins = 0;                      // The model reads so many more inputs for this one.
  bool marks_missing = false;  // A missing value reaches a batch as NaN, instead of as 0 would.
};

// As a weights_column, this says that each item of the bag is id:weight.
inline constexpr char kInlineWeights[] = "inline";

// A column of bags, and the table whose rows they name.
struct IdColumn {
  bool has_inline_weights() const { return weights_column == kInlineWeights; }
  // Whether its ids reach a batch as keys, which have all 64 bits, instead of as rows.
  bool is_keyed() const { return mapping == IdMapping::kKey; }
  // The most ids of a bag that reach a batch, which are its last. It needs a max_length.
  int64_t most_ids() const { return max_length.value() + (keeps_target ? 1 : 0); }

  std::string column;
  std::string weights_column;  // One number per id; empty for none.
  std::string table;
  int64_t rows = 0;
  IdMapping mapping = IdMapping::kHash;
  std::string separator;             // If empty, DataSpec::list_separator or a printed list.
  std::vector<std::string> missing;  // In addition to DataSpec::missing.
  bool optional = false;             // A file may lack the column, whose bags are then empty.

  std::optional<int64_t> max_length;  // Every sequence has one. It is 0 for a sequence's twin.
  // No config key sets the next two. The model's graph decides them.
  bool keeps_target = false;  // A next_item task needs one id more than max_length.
  // An earlier sequence that the model joins with this one token by token. A row in which their
  // lengths differ is a bad row.
  std::optional<int> as_long_as;
};

struct SyntheticSpec {
  int64_t records = 1 << 20;  // The records in one epoch.
  IdDistribution ids = IdDistribution::kZipf;
  std::map<std::string, int> bags;  // Ids per bag, by column; 1 if not listed.
  // For a column of uneven bags, the fewest ids. `bags` then has the most.
  std::map<std::string, int> shortest_bags;
  double new_ids = 0;  // The share of a batch's distinct keys that no other batch has.
  int64_t batch = 1;   // The records in a global batch.
};

// What makes a label of 0 or 1 out of other values. At most one is set.
struct LabelRule {
  bool is_set() const { return at_least || !positive.empty(); }

  std::optional<double> at_least;
  std::vector<std::string> positive;
};

// What one task learns.
struct LabelColumn {
  std::string column;
  LabelRule rule;
  bool is_number = false;       // Any finite number, for a regression. Otherwise from 0 to 1.
  bool may_be_missing = false;  // A missing value reads as NaN, and does not make a bad row.
  bool is_absent = false;       // The task has no label, so no column is read, and all are NaN.
};

// The records of hugectr_raw, whose files do not describe themselves.
struct RawSpec {
  bool integer_numerics = false;
  std::optional<int> numeric_columns;
  std::optional<int> id_columns;
  std::vector<int> bags;  // Ids per bag, from C1 on; 1 past its end.
};

// Which rows of the training files are kept for evaluation. Without a column, a share of them by
// their place, or the last ones. With one, the rows from a time on, or else a share of its values
// with all their rows.
struct HoldoutRule {
  bool operator==(const HoldoutRule&) const = default;
  bool is_set() const { return share > 0 || last > 0 || !from.empty(); }
  bool goes_by_place() const { return share > 0 && column.empty(); }  // Drawn by it, at random.
  bool needs_survey() const { return last > 0 || !column.empty(); }

  double share = 0;
  std::string column;
  std::string from;               // As the config spells it.
  std::optional<bool> day_first;  // Whether 01/02/2024 is in February.
  double last = 0;                // The share of the rows that end the data.
};

struct DataSpec {
  DataFormat format = DataFormat::kAuto;
  std::vector<LabelColumn> labels = {{}};  // One for each task; several may read one column.
  std::string weight;                      // Without this column, every sample weighs 1.
  std::string group;                       // What grouped metrics go by; empty for nothing.
  std::vector<NumericColumn> numeric;
  std::vector<IdColumn> features;    // Batch::lengths has the same order.
  std::vector<std::string> columns;  // Names for files without a header.
  std::string encoding;              // iconv's name, or empty for UTF-8. A byte-order mark wins.
  std::string delimiter;             // If empty, it is detected in each file.
  bool quoted = true;                // Otherwise a " in a text file is a character like any other.
  bool escaped = false;              // A backslash makes a quote, delimiter or line break text.
  std::string list_separator = "|";
  std::vector<std::string> missing;  // More spellings of a missing value.
  bool skip_bad_rows = false;
  RawSpec raw;
  SyntheticSpec synthetic;

  // These fields serve predictions, and no config key sets them.
  bool labelled = true;           // Otherwise labels and weight may be absent, and read as 0 and 1.
  std::vector<std::string> kept;  // Columns to pass on as they are written.
  bool kept_optional = false;     // A file may lack a kept column, whose cells are then empty.
  bool any_format = false;        // `format` is only for files that do not say what they are.

  // A pass over one side of a holdout by column sets this, and so has that column read.
  HoldoutRule sifted_by;
};

}  // namespace shoal
