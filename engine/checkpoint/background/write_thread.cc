#include "engine/checkpoint/background/write_thread.h"

#include <exception>
#include <filesystem>
#include <system_error>
#include <utility>

#include "engine/checkpoint/retention.h"
#include "io/files/disk_file.h"

namespace shoal {
namespace {

constexpr char kListingExtension[] = ".listing";

std::filesystem::path ListingPath(const CheckpointDraft& draft, int rank) {
  return draft.partial / Cat(rank, kListingExtension);
}

// Reading the folder makes a network file system ask its server. It would remember for a while that
// a single name was missing.
absl::StatusOr<int> CountListings(const CheckpointDraft& draft) {
  int count = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(draft.partial, error), end; !error && entry != end;
       entry.increment(error)) {
    count += entry->path().extension() == kListingExtension ? 1 : 0;
  }
  if (error) return DiskFailure("read", draft.partial, error.value());
  return count;
}

absl::StatusOr<std::string> ReadListing(const std::filesystem::path& path) {
  SHOAL_ASSIGN_OR_RETURN(const auto file, DiskFile::Open(path));
  std::string text(file->bytes(), '\0');
  SHOAL_RETURN_IF_ERROR(file->Read(0, text, /*direct=*/false));
  return text;
}

}  // namespace

WriteThread::WriteThread(const Job& job) : job_(job) {
  const auto run = [this](const std::stop_token& stop) {
    try {
      if (absl::Status status = Run(stop); !absl::IsCancelled(status)) status_ = std::move(status);
    } catch (const std::exception& failure) {
      status_ = absl::InternalError(failure.what());
    }
    stage_ = Stage::kEnded;
  };
  try {
    thread_ = std::jthread(run);
  } catch (const std::system_error& failure) {  // Like a full disk, this may pass.
    status_ = absl::UnavailableError(Cat("cannot start a thread to write it: ", failure.what()));
    stage_ = Stage::kEnded;
  }
}

absl::Status WriteThread::Run(const std::stop_token& stop) {
  const CheckpointDraft& draft = job_.draft;
  Manifest mine;
  if (!job_.snapshot.empty()) {
    SHOAL_RETURN_IF_ERROR(job_.snapshot.Write(draft.partial, TensorFileName(job_.rank), mine,
                                              [&] { return NoteProgress(stop); }));
  }
  SHOAL_RETURN_IF_ERROR(NoteProgress(stop));
  if (job_.rank != 0) return LeaveListing(FormatFiles(mine));

  stage_ = Stage::kPublishing;
  std::vector<std::string> listings = {FormatFiles(mine)};
  SHOAL_RETURN_IF_ERROR(CollectListings(stop, listings));
  SHOAL_ASSIGN_OR_RETURN(const int64_t bytes, PublishDraft(draft, listings));
  published_ = Published{bytes, Clock::now()};
  last_progress_ = published_->time;
  return LinkAndPrune(draft.run, job_.keep, draft.state);
}

absl::Status WriteThread::NoteProgress(const std::stop_token& stop) {
  last_progress_ = Clock::now();
  return stop.stop_requested() ? absl::CancelledError() : absl::OkStatus();
}

// Nothing may follow the rename, since the first rank may then move the folder at any moment.
absl::Status WriteThread::LeaveListing(const std::string& listing) const {
  const std::filesystem::path path = ListingPath(job_.draft, job_.rank);
  const std::filesystem::path staged = Cat(path.native(), ".tmp");
  {
    SHOAL_ASSIGN_OR_RETURN(const auto file, DiskFile::Create(staged, std::ssize(listing)));
    SHOAL_RETURN_IF_ERROR(file->Write(0, listing));
    SHOAL_RETURN_IF_ERROR(file->Sync());
  }
  std::error_code error;
  std::filesystem::rename(staged, path, error);
  return error ? DiskFailure("write", path, error.value()) : absl::OkStatus();
}

// A rank that fails leaves no listing. It tells the training threads, which cancel this wait. They
// also end it when all have succeeded, since a network file system may show a folder as it was.
absl::Status WriteThread::CollectListings(const std::stop_token& stop,
                                          std::vector<std::string>& listings) {
  constexpr std::chrono::milliseconds kLookEvery(20);
  for (int seen = 0; !all_are_written_; std::this_thread::sleep_for(kLookEvery)) {
    SHOAL_ASSIGN_OR_RETURN(const int count, CountListings(job_.draft));
    if (count >= job_.ranks - 1) break;
    if (stop.stop_requested()) return absl::CancelledError();
    if (std::exchange(seen, count) != count) last_progress_ = Clock::now();
  }
  for (int rank = 1; rank < job_.ranks; ++rank) {
    const std::filesystem::path path = ListingPath(job_.draft, rank);
    SHOAL_ASSIGN_OR_RETURN(listings.emplace_back(), ReadListing(path));
    std::error_code error;
    std::filesystem::remove(path, error);
    if (error) return DiskFailure("delete", path, error.value());
    SHOAL_RETURN_IF_ERROR(NoteProgress(stop));
  }
  return absl::OkStatus();
}

bool WriteThread::NeedsAttention(double timeout_s) const {
  if (stage_ == Stage::kEnded) return job_.rank == 0 || !status_.ok();
  return Clock::now() - last_progress_.load() > std::chrono::duration<double>(timeout_s);
}

absl::Status WriteThread::Await(Stage stage, const OnProgress& on_progress) const {
  for (Clock::time_point seen = last_progress_; stage_ < stage;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const Clock::time_point latest = last_progress_;
    if (std::exchange(seen, latest) != latest) on_progress();
  }
  return stage_ == Stage::kEnded ? status_ : absl::OkStatus();
}

absl::Status WriteThread::AwaitFile(const OnProgress& on_progress) const {
  return Await(Stage::kPublishing, on_progress);
}

absl::Status WriteThread::AwaitEnd(const OnProgress& on_progress) const {
  return Await(Stage::kEnded, on_progress);
}

}  // namespace shoal
