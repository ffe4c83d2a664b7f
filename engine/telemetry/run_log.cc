#include "engine/telemetry/run_log.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "engine/saved/run_layout.h"
#include "io/files/disk_file.h"
#include "io/json.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

constexpr int kLogVersion = 1;

// TensorBoard reads event files in name order, which the clocks of two hosts could upset.
fs::path NextEventFile(const fs::path& run) {
  int64_t last = 0;
  for (const auto& [file, number] : ListEventFiles(run)) last = std::max(last, number);
  return run / kEventsFolder / Cat(kEventsPrefix, absl::Dec(last + 1, absl::kZeroPad6));
}

// Ends the file before its first line that is past `step`, or is not whole. The line of a
// checkpoint that was written in the background comes after those of later steps.
absl::Status CutLinesAfter(const fs::path& path, int64_t step) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return absl::OkStatus();
  std::ifstream file(path, std::ios::binary);
  uintmax_t read = 0;
  uintmax_t kept = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    read += line.size() + 1;
    const auto record = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    const auto its_step = record.find("step");
    if (its_step == record.end() || !its_step->is_number()) continue;
    if (*its_step > step) break;
    kept = read;
  }
  if (file.fail() && !file.eof()) return DiskFailure("read", path);
  fs::resize_file(path, kept, error);
  return error ? DiskFailure("write", path, error.value()) : absl::OkStatus();
}

}  // namespace

AppendFile::~AppendFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void AppendFile::Append(std::string_view record) {
  constexpr size_t kMostWaitingBytes = 1 << 20;
  if (waiting_.size() < kMostWaitingBytes) {
    waiting_ += record;
  } else {
    dropped_ = true;
  }
}

absl::Status AppendFile::Flush() {
  if (waiting_.empty()) return absl::OkStatus();
  if (const int error = Write(); error != 0) return DiskFailure("write", path_, error);
  waiting_.clear();
  return absl::OkStatus();
}

// Returns an errno, or 0.
int AppendFile::Write() {
  if (descriptor_ < 0) {
    if (mkdir(path_.parent_path().c_str(), 0777) != 0 && errno != EEXIST) return errno;
    // O_NONBLOCK, since the path may be a pipe that nobody reads.
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0666);
    if (descriptor_ < 0) return errno;
  }
  for (size_t done = 0; done < waiting_.size();) {
    const ssize_t written = write(descriptor_, waiting_.data() + done, waiting_.size() - done);
    if (written < 0) {
      const int error = errno;
      const off_t start = lseek(descriptor_, 0, SEEK_END) - static_cast<off_t>(done);
      // What cannot be taken back must not be written twice.
      if (done > 0 && ftruncate(descriptor_, start) != 0) waiting_.erase(0, done);
      return error;
    }
    done += written;
  }
  return 0;
}

double UnixSeconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

RunLog::RunLog(const fs::path& run, int64_t step, Reporter& reporter)
    : reporter_(reporter), lines_(run / kLogFile), events_(NextEventFile(run)) {
  Check(CutLinesAfter(run / kLogFile, step));
  lines_usable_ = first_failure_.ok();  // New lines could follow half of one, or later steps.
  events_.Append(EventFileHeader(UnixSeconds(), step + 1));
}

void RunLog::Add(const char* event, int64_t step, const std::vector<LogField>& fields) {
  const double time = std::round(UnixSeconds() * 1000) / 1000;
  Json line = {{"version", kLogVersion}, {"event", event}, {"step", step}, {"time", time}};
  std::vector<TaggedScalar> scalars;
  for (const LogField& field : fields) {
    const std::string task(field.task);
    Json& value = (task.empty() ? line : line["tasks"][task])[field.key];
    if (const auto* count = std::get_if<int64_t>(&field.value)) {
      value = *count;
    } else if (const auto& figure = std::get<1>(field.value); figure && std::isfinite(*figure)) {
      value = *figure;
    }
    if (field.section == nullptr || value.is_null()) continue;
    scalars.push_back({Cat(field.section, "/", task, task.empty() ? "" : "/", field.key), value});
  }
  if (lines_usable_) lines_.Append(JsonLine(line));
  if (!scalars.empty()) events_.Append(ScalarsEvent(time, step, scalars));
}

void RunLog::Flush() {
  Check(lines_.Flush());
  Check(events_.Flush());
}

void RunLog::Check(const absl::Status& status) {
  if (status.ok() || !first_failure_.ok()) return;
  first_failure_ = status;
  reporter_.Warn(Cat(status.message(), "; training goes on"));
}

std::optional<std::string> RunLog::problem() const {
  if (lines_usable_ && lines_.is_whole() && events_.is_whole()) return std::nullopt;
  return std::string(first_failure_.message());
}

}  // namespace shoal
