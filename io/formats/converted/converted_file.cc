#include "io/formats/converted/converted_file.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/escaping.h"
#include "io/characters.h"
#include "io/files/checksum.h"
#include "io/formats/cells/column_names.h"
#include "io/formats/converted/converted_block.h"
#include "kernels/runtime/host_device.h"

namespace shoal {
namespace {

constexpr uint32_t kMostInputsBytes = 1 << 26;

absl::StatusOr<ConvertedPreamble> ReadPreamble(const InputFile& file) {
  ConvertedPreamble preamble = {};
  const auto present = std::min<size_t>(sizeof(preamble), file.bytes());
  SHOAL_RETURN_IF_ERROR(file.Read(0, {reinterpret_cast<char*>(&preamble), present}));
  const std::string_view bytes = BytesOf(&preamble, 1);
  if (!bytes.starts_with(kConvertedMagic)) return BadInput("shoal convert did not write this file");
  if (present < sizeof(preamble)) return BadInput("the file is cut off; copy it again");
  if (Checksum(bytes.substr(0, offsetof(ConvertedPreamble, checksum))) != preamble.checksum) {
    return DamagedData("the checksum of its header does not match");
  }
  if (preamble.version < 1 || preamble.version > kConvertedVersion) {
    return BadInput("the file is in version ", preamble.version,
                    " of the format, which needs a later Shoal");
  }
  if (preamble.file_bytes != file.bytes()) {
    return BadInput("the file ", file.bytes() < preamble.file_bytes ? "is cut off" : "has grown",
                    ": it has ", file.bytes(), " bytes, and was written with ",
                    preamble.file_bytes);
  }
  if (preamble.records < 0 || preamble.records > file.bytes() ||
      preamble.inputs_bytes > std::min<uint64_t>(kMostInputsBytes, file.bytes() - present)) {
    return DamagedData("its header is not possible");
  }
  return preamble;
}

std::string DescribeInput(const ConvertedInput& input) {
  const std::string recipe = IsUtf8(input.recipe) ? input.recipe : absl::CHexEscape(input.recipe);
  return Cat("{", recipe, input.rows > 0 ? Cat(", rows: ", input.rows) : "", "}");
}

// A converted file does not store the holdout's column, so only its path can give it.
absl::StatusOr<HoldoutKey> HoldoutKeyOfPath(const DataSpec& spec, const std::string& path) {
  const std::string& column = spec.sifted_by.column;
  for (const Partition& partition : PartitionsOf(path)) {
    if (FoldName(partition.column) != FoldName(column)) continue;
    return HoldoutKeyReader(spec).KeyOf(TrimSpaces(partition.value), DecimalMark::kPoint);
  }
  if (column == kConvertedSideColumn) {
    const bool is_eval = path.ends_with(Cat("/", kConvertedEval));
    return HoldoutKeyReader(spec).KeyOf(is_eval ? "1" : "0", DecimalMark::kPoint);
  }
  return BadInput("converted data has only the model's inputs, and no column ", Excerpt(column),
                  " to hold out by; run shoal convert on the original files with this config");
}

// The array of the input's missing flag among those of its column, or 0.
size_t FindMissingFlag(const DataSpec& spec, NumericColumn input,
                       const std::vector<ConvertedPlan::Input>& uses) {
  input.transform = NumericTransform::kIsMissing;
  const ConvertedInput flag =
      InputsOfSpec({.numeric = {input}, .missing = spec.missing, .labelled = false}).front();
  const auto found = std::ranges::find_if(
      uses, [&](const ConvertedPlan::Input& use) { return Serves(use.stored, flag); });
  return found == uses.end() ? 0 : found->first_array;
}

absl::StatusOr<ConvertedPlan> PlanReading(const DataSpec& spec, const std::string& path,
                                          const std::vector<ConvertedInput>& stored) {
  constexpr char kRemedy[] = "; run shoal convert on the original files with this config";
  if (!spec.kept.empty()) {
    return BadInput(
        "converted data has only the model's inputs, so --keep and --slice need the original "
        "files");
  }
  std::map<std::string, std::vector<ConvertedPlan::Input>> by_column;
  size_t array = 1;
  for (const ConvertedInput& input : stored) {
    by_column[input.column].push_back({input, std::exchange(array, array + input.arrays())});
  }
  ConvertedPlan plan = {spec, path};
  if (!spec.sifted_by.column.empty()) {
    SHOAL_ASSIGN_OR_RETURN(plan.holdout_key, HoldoutKeyOfPath(spec, path));
  }
  auto numeric = spec.numeric.begin();
  for (const ConvertedInput& wanted : InputsOfSpec(spec)) {
    const std::vector<ConvertedPlan::Input>& uses = by_column[wanted.column];
    if (uses.empty()) return BadInput("column '", wanted.column, "' was not converted", kRemedy);
    const auto found = std::ranges::find_if(
        uses, [&](const ConvertedPlan::Input& use) { return Serves(use.stored, wanted); });
    if (found == uses.end()) {
      const auto alike = std::ranges::find_if(
          uses, [&](const ConvertedPlan::Input& use) { return use.stored.kind == wanted.kind; });
      return BadInput("column '", wanted.column, "' was converted with ",
                      DescribeInput((alike != uses.end() ? *alike : uses.front()).stored),
                      ", and the config has ", DescribeInput(wanted), kRemedy);
    }
    plan.inputs.push_back(*found);
    if (wanted.kind != InputKind::kNumeric) continue;
    if (numeric->marks_missing && !MarksMissing(found->stored)) {
      plan.inputs.back().flag_array = FindMissingFlag(spec, *numeric, uses);
    }
    ++numeric;
  }
  return plan;
}

class ConvertedFile : public BlockFile {
 public:
  static absl::StatusOr<std::unique_ptr<BlockFile>> Open(const DataSpec& spec,
                                                         const std::string& path,
                                                         std::shared_ptr<OpenFiles> files,
                                                         std::shared_ptr<InputFile> file) {
    SHOAL_ASSIGN_OR_RETURN(const ConvertedPreamble preamble, ReadPreamble(*file));
    std::string bytes(preamble.inputs_bytes, '\0');
    SHOAL_RETURN_IF_ERROR(file->Read(sizeof(preamble), bytes));
    if (Checksum(bytes) != preamble.inputs_checksum) {
      return DamagedData("the checksum of its list of columns does not match");
    }
    SHOAL_ASSIGN_OR_RETURN(const std::vector<ConvertedInput> stored, ParseInputs(bytes));
    SHOAL_ASSIGN_OR_RETURN(ConvertedPlan plan, PlanReading(spec, path, stored));
    plan.files = std::move(files);

    auto opened = std::make_unique<ConvertedFile>();
    opened->plan_ = std::make_shared<const ConvertedPlan>(std::move(plan));
    opened->file_ = std::move(file);
    opened->records_ = preamble.records;
    for (const ConvertedInput& input : stored) opened->arrays_ += input.arrays();
    opened->next_.offset = static_cast<int64_t>(sizeof(preamble) + bytes.size());
    return opened;
  }

  const ConvertedPlan& plan() const { return *plan_; }
  int64_t records() const override { return records_; }

  // The file has no index. So this reads on from where the record should lie to the next
  // directory, and repeats that until the record is a few blocks away.
  absl::StatusOr<int64_t> SkipTowards(int64_t record) override {
    Place beyond = {file_->bytes(), records_};  // The first directory from here on is too late.
    for (int probe = 1; next_.record < record; ++probe) {
      const Place before = next_;
      SHOAL_ASSIGN_OR_RETURN(const BlockDirectory directory, ReadDirectory(/*fetches=*/false));
      if (next_.record > record) return (next_ = before).record;
      const int64_t ahead = record - next_.record - 2 * directory.records;
      if (ahead < directory.records || beyond.offset <= next_.offset) continue;
      // Halving now and then bounds the probes where the records' sizes change along the file.
      const double share = probe % 3 == 0 ? 0.5
                                          : static_cast<double>(ahead) /
                                                static_cast<double>(beyond.record - next_.record);
      const int64_t guess =
          next_.offset +
          static_cast<int64_t>(share * static_cast<double>(beyond.offset - next_.offset));
      SHOAL_ASSIGN_OR_RETURN(const Place found,
                             FindDirectory(guess, beyond, next_.offset - before.offset));
      if (found.record <= record) {
        next_ = found;
      } else {
        beyond = {guess, found.record};
      }
    }
    return next_.record;
  }

  absl::StatusOr<Block> Next() override {
    // A request for each array would be far too slow.
    SHOAL_ASSIGN_OR_RETURN(BlockDirectory directory, ReadDirectory(IsRemote(plan_->path)));
    const int64_t records = directory.records;
    auto load = [plan = plan_, directory = std::move(directory)](SampleBlock& block) mutable {
      const absl::Status status = LoadConvertedBlock(*plan, directory, block);
      directory.fetched.reset();
      return status;
    };
    return Block{.records = records, .load = std::move(load)};
  }

 private:
  // Where a block starts.
  struct Place {
    int64_t offset = 0;
    int64_t record = 0;
  };

  int64_t directory_bytes() const {
    return static_cast<int64_t>(DirectoryWords(arrays_) * sizeof(uint64_t));
  }

  static uint64_t WordAt(std::string_view bytes, size_t word) {
    uint64_t value = 0;
    std::memcpy(&value, &bytes[word * sizeof(value)], sizeof(value));
    return value;
  }

  static bool MatchesItsChecksum(std::string_view directory) {
    const size_t last = directory.size() / sizeof(uint64_t) - 1;
    return Checksum(directory.substr(0, last * sizeof(uint64_t))) == WordAt(directory, last);
  }

  // Returns the first directory from `offset` on, or `beyond` if none starts before that.
  absl::StatusOr<Place> FindDirectory(int64_t offset, const Place& beyond,
                                      int64_t block_bytes) const {
    constexpr int64_t kItemBytes = 4;  // Every array's size is a multiple of this.
    offset += (next_.offset - offset) & (kItemBytes - 1);
    const int64_t read_bytes = std::min(RoundUp(block_bytes, 1 << 14), file_->good_read_bytes());
    for (std::string bytes; offset < beyond.offset;) {
      const int64_t span = std::min(read_bytes, beyond.offset - offset);
      bytes.resize(std::min(span + directory_bytes(), file_->bytes() - offset));
      SHOAL_RETURN_IF_ERROR(file_->Read(offset, bytes));
      for (int64_t at = 0; at < span && at + directory_bytes() <= std::ssize(bytes);
           at += kItemBytes) {
        const std::string_view directory(&bytes[at], directory_bytes());
        const auto record = static_cast<int64_t>(WordAt(directory, 0));
        if (record >= next_.record && record < records_ &&
            WordAt(directory, 1) - 1 < kMostBlockRecords && MatchesItsChecksum(directory)) {
          return Place{offset + at, record};
        }
      }
      offset += span;
    }
    return beyond;
  }

  // Makes `fetched_` hold the next block up to `end`.
  absl::Status FetchUpTo(int64_t end) {
    if (fetched_ != nullptr && end <= fetched_->offset + std::ssize(fetched_->bytes)) {
      return absl::OkStatus();
    }
    const auto fetched = std::make_shared<FetchedBytes>();
    fetched->offset = next_.offset;
    // What has been fetched of this block is not fetched again.
    if (fetched_ != nullptr)
      fetched->bytes = fetched_->bytes.substr(next_.offset - fetched_->offset);
    const int64_t kept = std::ssize(fetched->bytes);
    end = std::clamp(next_.offset + kept + file_->good_read_bytes(), end, file_->bytes());
    fetched->bytes.resize(end - next_.offset);
    SHOAL_RETURN_IF_ERROR(
        file_->Read(next_.offset + kept, std::span(fetched->bytes).subspan(kept)));
    fetched_ = fetched;
    return absl::OkStatus();
  }

  // Moves `next_` past the block.
  absl::StatusOr<BlockDirectory> ReadDirectory(bool fetches) {
    const auto damaged = [&](std::string_view what) {
      return WithContext(DamagedData(what), Cat(plan_->path, ", row ", next_.record + 1));
    };
    if (directory_bytes() > file_->bytes() - next_.offset) return damaged("a block is missing");
    int64_t offset = next_.offset + directory_bytes();
    std::string words(directory_bytes(), '\0');
    SHOAL_RETURN_IF_ERROR(fetches ? FetchUpTo(offset) : file_->Read(next_.offset, words));
    if (fetches) words = fetched_->bytes.substr(next_.offset - fetched_->offset, words.size());
    if (!MatchesItsChecksum(words)) return damaged("a checksum does not match");
    constexpr char kAbsurd[] = "a block is out of place";
    const uint64_t records = WordAt(words, 1);
    if (std::cmp_not_equal(WordAt(words, 0), next_.record) || records == 0 ||
        std::cmp_greater(records, std::min(kMostBlockRecords, records_ - next_.record))) {
      return damaged(kAbsurd);
    }
    BlockDirectory directory = {next_.record, static_cast<int64_t>(records)};
    for (size_t word = 2; word + 1 < DirectoryWords(arrays_); word += 2) {
      const uint64_t bytes = WordAt(words, word);
      if (std::cmp_greater(bytes, file_->bytes() - offset)) return damaged(kAbsurd);
      directory.arrays.push_back({offset, static_cast<int64_t>(bytes), WordAt(words, word + 1)});
      offset += directory.arrays.back().bytes;
    }
    if (fetches) SHOAL_RETURN_IF_ERROR(FetchUpTo(offset));
    directory.fetched = fetched_;
    next_ = {offset, next_.record + directory.records};
    return directory;
  }

  std::shared_ptr<const ConvertedPlan> plan_;
  std::shared_ptr<InputFile> file_;
  int64_t records_ = 0;
  size_t arrays_ = 1;
  Place next_;
  std::shared_ptr<const FetchedBytes> fetched_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BlockFile>> OpenConvertedFile(const DataSpec& spec,
                                                             const std::string& path,
                                                             const BlockFileOptions& options) {
  const auto files = std::make_shared<OpenFiles>(options.log);
  SHOAL_ASSIGN_OR_RETURN(auto file, files->Get(path));
  auto opened = ConvertedFile::Open(spec, path, files, std::move(file));
  if (opened.ok()) return opened;
  return WithContext(opened.status(), path);
}

std::vector<std::string> UnmarkedColumns(const DataSpec& spec, const std::string& path) {
  const DataSpec only_numeric = {
      .numeric = spec.numeric, .missing = spec.missing, .labelled = false};
  const auto file = OpenConvertedFile(only_numeric, path);
  if (!file.ok()) return {};
  const auto& inputs = static_cast<const ConvertedFile&>(**file).plan().inputs;
  std::vector<std::string> columns;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (spec.numeric[i].marks_missing && spec.numeric[i].element == 0 &&
        !MarksMissing(inputs[i].stored) && inputs[i].flag_array == 0) {
      columns.push_back(Excerpt(spec.numeric[i].column));
    }
  }
  return columns;
}

}  // namespace shoal
