// The history of a run in its folder: metrics.jsonl, and the same figures for TensorBoard.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/cluster/reporter.h"
#include "kernels/runtime/status.h"

namespace shoal {

struct TaggedScalar {
  std::string tag;
  float value;
};

// Times are Unix seconds. An event file starts with this, which also makes TensorBoard forget what
// earlier files say of `first_step` and later steps.
std::string EventFileHeader(double time, int64_t first_step);
std::string ScalarsEvent(double time, int64_t step, std::span<const TaggedScalar> scalars);

// A file that grows by whole records, which wait in memory until they are flushed.
class AppendFile {
 public:
  // The first flush creates it, and its folder.
  explicit AppendFile(std::filesystem::path path) : path_(std::move(path)) {}
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;
  ~AppendFile();

  // Drops the record if a megabyte is waiting.
  void Append(std::string_view record);
  // After a failure the file is as it was, and the records wait for the next try.
  absl::Status Flush();

  // Whether every record is in the file.
  bool is_whole() const { return waiting_.empty() && !dropped_; }

 private:
  int Write();

  std::filesystem::path path_;
  int descriptor_ = -1;
  std::string waiting_;
  bool dropped_ = false;
};

double UnixSeconds();

struct LogField {
  const char* key;
  std::variant<int64_t, std::optional<double>> value;  // JSON has null if it is not a number.
  const char* section = nullptr;  // With one, TensorBoard shows it as SECTION/KEY.
  std::string_view task;          // With one, it is tasks.TASK.KEY, and SECTION/TASK/KEY.
};

// A file that cannot be written costs a warning, and never the run.
class RunLog {
 public:
  // Forgets what follows `step`, since the run goes on from there.
  RunLog(const std::filesystem::path& run, int64_t step, Reporter& reporter);

  void Add(const char* event, int64_t step, const std::vector<LogField>& fields);
  void Flush();

  // Why the files lack something, if they do.
  std::optional<std::string> problem() const;

 private:
  void Check(const absl::Status& status);

  Reporter& reporter_;
  AppendFile lines_;
  AppendFile events_;
  bool lines_usable_ = true;
  absl::Status first_failure_;
};

}  // namespace shoal
