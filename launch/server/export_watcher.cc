#include "launch/server/export_watcher.h"

#include <sys/stat.h>

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "io/store/store.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

// A copy in progress looks damaged, so a refusal is told only once its files have stopped changing.
constexpr std::chrono::milliseconds kSettleTime(500);
// A folder may be removed only to be written again, which should not bring back an older export.
constexpr std::chrono::seconds kGoneTime(3);
// A lack of memory or a failing disk may pass without any change to the files.
constexpr std::chrono::seconds kRetryTime(30);

// The last by name comes first. Hidden entries are left out: `export` and rsync write to such.
std::set<std::string, std::greater<>> ListVisible(const fs::path& folder, std::error_code& error) {
  std::set<std::string, std::greater<>> names;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.')) names.insert(name);
  }
  return names;
}

// As much of an export and its bases as the manifests show.
struct ExportChain {
  std::vector<fs::path> folders;
  std::string checksum;
  std::string base_checksum;
};

ExportChain FindChain(const fs::path& folder) {
  ExportChain chain = {{folder}};
  std::error_code error;
  const fs::path parent = fs::canonical(folder, error).parent_path();
  while (true) {
    const absl::StatusOr<Manifest> manifest = ReadManifest(chain.folders.back());
    if (!manifest.ok()) return chain;
    const std::optional<Manifest::Base>& base = manifest->base;
    if (chain.folders.size() == 1) {
      chain.checksum = manifest->checksum;
      if (base) chain.base_checksum = base->checksum;
    }
    if (!base || std::ranges::count(chain.folders, parent / base->folder) > 0) return chain;
    chain.folders.push_back(parent / base->folder);
  }
}

}  // namespace

ExportWatcher::Stamp ExportWatcher::Stamp::Of(std::vector<fs::path> folders) {
  std::string text;
  for (const fs::path& folder : folders) {
    std::error_code error;
    for (const std::string& name : ListVisible(folder, error)) {
      struct stat file = {};
      stat((folder / name).c_str(), &file);
      text += Cat(name, "/", file.st_ino, " ", file.st_size, " ", file.st_ctim.tv_sec, " ",
                  file.st_ctim.tv_nsec, "/");
    }
    text += Cat(error.value(), "/");
  }
  return {std::move(folders), std::move(text)};
}

ExportWatcher::ExportWatcher(fs::path folder, const ModelLoader& loader, CurrentModel& current,
                             Reporter& reporter)
    : folder_(std::move(folder)), loader_(loader), current_(current), reporter_(reporter) {}

absl::Status ExportWatcher::Poll() {
  std::error_code error;
  auto names = ListVisible(folder_, error);
  if (error) return BadInput("cannot list ", folder_.string(), ": ", error.message());
  std::erase_if(names, [&](const auto& name) { return !fs::is_directory(folder_ / name, error); });
  std::erase_if(refused_, [&](const auto& entry) { return !names.contains(entry.first); });
  if (names.contains(served_)) served_seen_ = Clock::now();

  for (const std::string& name : names) {
    if (name < served_ && Clock::now() - served_seen_ < kGoneTime) break;
    // Damage to the served export's files is no reason to leave the model, which is whole.
    if (TryToServe(name) || name == served_) break;
  }
  return absl::OkStatus();
}

bool ExportWatcher::TryToServe(const std::string& name) {
  if (name == served_ && served_stamp_.IsCurrent()) return true;
  if (IsStillRefused(name)) return false;

  const Stamp own = Stamp::Of({folder_ / name});
  const ExportChain chain = FindChain(folder_ / name);
  Stamp of_chain = Stamp::Of(chain.folders);
  std::shared_ptr<const LoadedModel> old = current_.Get();
  if (name == served_ && chain.checksum == old->card.checksum) {
    served_stamp_ = own;
    return true;
  }
  absl::StatusOr<std::shared_ptr<const LoadedModel>> model =
      loader_.Load(folder_ / name, old.get());
  if (!own.IsCurrent()) return false;  // It is still being written, and gets another try.
  if (!model.ok()) {
    Refusal& refusal = refused_[name];
    refusal.is_reported &= refusal.cause == model.status();
    refusal = {std::move(of_chain), chain.base_checksum, model.status(), Clock::now(),
               refusal.is_reported};
    return false;
  }

  served_ = name;
  served_stamp_ = own;
  served_seen_ = Clock::now();
  refused_.erase(name);
  RetryDeltasOn(**model);
  const bool is_swap = std::exchange(old, nullptr) != nullptr;
  current_.Replace(*std::move(model));
  if (!is_swap) return true;
  ++swaps_;
  reporter_.Note(Cat("serving ", (folder_ / name).string()));
  return true;
}

void ExportWatcher::RetryDeltasOn(const LoadedModel& model) {
  std::erase_if(refused_,
                [&](const auto& entry) { return entry.second.base == model.card.checksum; });
}

bool ExportWatcher::IsStillRefused(const std::string& name) {
  const auto found = refused_.find(name);
  if (found == refused_.end() || !found->second.stamp.IsCurrent()) return false;
  Refusal& refusal = found->second;
  const Clock::duration age = Clock::now() - refusal.time;
  if (age > kSettleTime) Report(name, refusal);
  return absl::IsInvalidArgument(refusal.cause) || age < kRetryTime;
}

void ExportWatcher::ReportRefusals() {
  for (auto& [name, refusal] : refused_) Report(name, refusal);
}

void ExportWatcher::Report(const std::string& name, Refusal& refusal) {
  if (std::exchange(refusal.is_reported, true)) return;
  reporter_.Warn(Cat((folder_ / name).string(), " is not served: ", refusal.cause.message()));
  ++refusal_count_;
}

}  // namespace shoal
