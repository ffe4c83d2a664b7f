#include "io/files/object_store.h"

#include <arrow/filesystem/gcsfs.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/util/io_util.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/time/time.h"
#include "io/files/address.h"
#include "io/files/checksum.h"

namespace shoal {
namespace {

constexpr size_t kSchemeBytes = 5;  // The length of s3:// and of gs://.
// The pauses between S3's attempts double, and add up to 13 s.
constexpr int kUsualAttempts = 10;
constexpr int kMostAttempts = 14;
constexpr double kConnectSeconds = 5;
constexpr double kStalledSeconds = 20;
constexpr double kGcsRetrySeconds = 30;

struct Bucket {
  std::shared_ptr<arrow::fs::FileSystem> files;
  bool is_anonymous = false;
};

std::string StoreSetting(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

arrow::Result<Bucket> ConnectToS3(const std::string& bucket) {
  static const arrow::Status started = [] {
    // The SDK's log would go to standard output, and has the session token.
    if (!arrow::fs::IsS3Initialized())
      ARROW_RETURN_NOT_OK(arrow::fs::InitializeS3({arrow::fs::S3LogLevel::Off}));
    return arrow::fs::Initialize({.tls_ca_file_path = StoreSetting("AWS_CA_BUNDLE")});
  }();
  ARROW_RETURN_NOT_OK(started);
  std::string region = StoreSetting("AWS_REGION");
  if (region.empty()) region = StoreSetting("AWS_DEFAULT_REGION");
  // This reads the endpoint's variables. Without them or a region, it asks AWS where the bucket is.
  ARROW_ASSIGN_OR_RAISE(
      auto options,
      arrow::fs::S3Options::FromUri(region.empty() ? bucket : Cat(bucket, "?region=", region)));
  // Otherwise each request would search for credentials anew.
  const bool is_anonymous = options.GetAccessKey().empty();
  if (is_anonymous) options.ConfigureAnonymousCredentials();
  int attempts = 0;
  if (!absl::SimpleAtoi(StoreSetting("AWS_MAX_ATTEMPTS"), &attempts)) attempts = kUsualAttempts;
  options.retry_strategy = arrow::fs::S3RetryStrategy::GetAwsDefaultRetryStrategy(
      std::clamp(attempts, 1, kMostAttempts) - 1);
  options.connect_timeout = kConnectSeconds;
  options.request_timeout = kStalledSeconds;
  ARROW_ASSIGN_OR_RAISE(auto files, arrow::fs::S3FileSystem::Make(options));
  return Bucket{std::move(files), is_anonymous};
}

arrow::Result<Bucket> ConnectToGcs() {
  const std::string endpoint = StoreSetting("STORAGE_EMULATOR_HOST");
  auto options =
      endpoint.empty() ? arrow::fs::GcsOptions::Defaults() : arrow::fs::GcsOptions::Anonymous();
  if (!endpoint.empty()) {
    const size_t colon = endpoint.find("://");
    options.scheme = colon == endpoint.npos ? "http" : endpoint.substr(0, colon);
    options.endpoint_override = colon == endpoint.npos ? endpoint : endpoint.substr(colon + 3);
  }
  options.retry_limit_seconds = kGcsRetrySeconds;
  ARROW_ASSIGN_OR_RAISE(auto files, arrow::fs::GcsFileSystem::Make(options));
  return Bucket{std::move(files), !endpoint.empty()};
}

std::string BucketOf(const std::string& address) {
  return address.substr(0, address.find('/', kSchemeBytes));
}

absl::Status NoSuchBucket(const std::string& address) {
  return BadInput(address, ": there is no such bucket");
}

// Arrow tells S3's causes apart only in its text. A refusal's own text is left out, since a store
// may quote the credentials there.
absl::Status StoreFailure(const std::string& address, const arrow::Status& status,
                          bool is_anonymous = false) {
  const auto says = [&](std::initializer_list<const char*> signs) {
    return std::ranges::any_of(
        signs, [&](const char* sign) { return absl::StrContains(status.message(), sign); });
  };
  const int cause = arrow::internal::ErrnoFromStatus(status);
  if (says({"NO_SUCH_BUCKET"}) || absl::StartsWith(status.message(), "Bucket '"))
    return NoSuchBucket(address);
  if (cause == ENOENT) return BadInput(address, ": the file is missing");
  if (says({"configured region is"})) {
    return BadInput(
        address,
        ": the bucket is in another region; mend or unset AWS_REGION and AWS_DEFAULT_REGION");
  }
  if (cause == EACCES ||
      says({"ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH", "ExpiredToken",
            "InvalidToken", "HTTP status 400", "HTTP status 401"})) {
    return BadInput(address, ": access is denied",
                    is_anonymous ? ", and no credentials were found"
                                 : "; the credentials are wrong, have expired, or do not allow it");
  }
  return absl::UnavailableError(Cat(address,
                                    says({"NETWORK_CONNECTION", "UNAVAILABLE"})
                                        ? ": the store's endpoint cannot be reached: "
                                        : ": cannot read: ",
                                    WithoutSecrets(status.message())));
}

absl::StatusOr<Bucket> ConnectTo(const std::string& address) {
  const std::string name = BucketOf(address);
  SHOAL_RETURN_IF_ERROR(CheckDataAddress(name));
  static std::mutex mutex;
  static auto& buckets = *new std::map<std::string, Bucket>;  // Outlives the SDK's clean-up.
  const std::lock_guard lock(mutex);
  if (const auto known = buckets.find(name); known != buckets.end()) return known->second;
  const bool is_s3 = name.starts_with("s3");
  const arrow::Result<Bucket> bucket = is_s3 ? ConnectToS3(name) : ConnectToGcs();
  // Registered now, this runs before the destructors of what Arrow has just set up.
  if (is_s3) std::atexit([] { static_cast<void>(arrow::fs::EnsureS3Finalized()); });
  if (!bucket.ok()) return StoreFailure(address, bucket.status());
  return buckets[name] = *bucket;
}

// Explains why nothing is at the address. Its bucket gets the blame only if that is surely missing.
absl::Status CheckBucketExists(const Bucket& bucket, const std::string& address) {
  const auto info = bucket.files->GetFileInfo(BucketOf(address).substr(kSchemeBytes));
  return info.ok() && info->type() == arrow::fs::FileType::NotFound ? NoSuchBucket(address)
                                                                    : absl::OkStatus();
}

struct ObjectVersion {
  std::shared_ptr<arrow::io::RandomAccessFile> file;
  std::string tag;  // Changes with the contents.
  InputStat stat;
};

// Takes one request.
arrow::Result<ObjectVersion> OpenVersion(const Bucket& bucket, const std::string& address) {
  ObjectVersion version;
  ARROW_ASSIGN_OR_RAISE(version.file, bucket.files->OpenInputFile(address.substr(kSchemeBytes)));
  ARROW_ASSIGN_OR_RAISE(version.stat.bytes, version.file->GetSize());
  ARROW_ASSIGN_OR_RAISE(const auto metadata, version.file->ReadMetadata());
  const bool is_s3 = address.starts_with("s3");
  const std::string written = metadata->Get(is_s3 ? "Last-Modified" : "updated").ValueOr("");
  version.tag = metadata->Get(is_s3 ? "ETag" : "generation").ValueOr(written);
  absl::Time time = absl::UnixEpoch();
  absl::ParseTime(absl::RFC3339_full, written, &time, nullptr);
  // S3 gives whole seconds, so the fraction is made to tell two versions within a second apart.
  version.stat.modified_us = StorableTime(absl::ToUnixSeconds(time),
                                          static_cast<int64_t>(Checksum(version.tag) % 1'000'000));
  return version;
}

class ObjectReader {
 public:
  ObjectReader(Bucket bucket, std::string address, ObjectVersion version)
      : bucket_(std::move(bucket)), address_(std::move(address)), version_(std::move(version)) {}

  absl::Status Read(int64_t offset, std::span<char> into) {
    if (into.empty()) return absl::OkStatus();
    const int64_t bytes = version_.stat.bytes;
    if (offset > bytes - std::ssize(into)) return CutShort();
    std::unique_lock lock(mutex_);
    // A GCS file sets itself up at its first use, which two threads must not do at once.
    if (const auto used = version_.file->Tell(); !used.ok()) return Judge(used, 0);
    if (whole_.empty() && ++reads_ > kReadsBeforeWhole && bytes <= kMostWholeBytes) {
      std::string whole(bytes, '\0');
      SHOAL_RETURN_IF_ERROR(Fetch(0, whole));
      whole_ = std::move(whole);
    }
    if (whole_.empty()) {
      lock.unlock();
      return Fetch(offset, into);
    }
    whole_.copy(into.data(), into.size(), offset);
    return absl::OkStatus();
  }

 private:
  // A small object is fetched whole once more than its ends are read, as with each column's chunk.
  static constexpr int64_t kReadsBeforeWhole = 2;
  static constexpr int64_t kMostWholeBytes = 4 << 20;

  absl::Status CutShort() const {
    return BadInput(address_, ": it was cut short while it was read");
  }

  absl::Status Fetch(int64_t offset, std::span<char> into) const {
    return Judge(version_.file->ReadAt(offset, std::ssize(into), into.data()), std::ssize(into));
  }

  // From GCS, Arrow asks for the version that it has opened. From S3 it takes any, so the version
  // is looked up again after each read.
  absl::Status Judge(const arrow::Result<int64_t>& count, int64_t wanted) const {
    const bool is_whole = count.ok() && *count == wanted;
    if (is_whole && address_.starts_with("gs")) return absl::OkStatus();
    const arrow::Result<ObjectVersion> now = OpenVersion(bucket_, address_);
    if (!now.ok()) return StoreFailure(address_, now.status(), bucket_.is_anonymous);
    if (now->tag != version_.tag || now->stat.bytes != version_.stat.bytes) {
      return BadInput(address_, ": it was replaced while it was read");
    }
    if (!count.ok()) return StoreFailure(address_, count.status(), bucket_.is_anonymous);
    return is_whole ? absl::OkStatus() : CutShort();
  }

  const Bucket bucket_;
  const std::string address_;
  const ObjectVersion version_;
  std::mutex mutex_;
  int64_t reads_ = 0;
  std::string whole_;
};

ObjectEntry ToObjectEntry(const std::string& asked, const arrow::fs::FileInfo& info) {
  ObjectEntry entry = {asked.substr(0, kSchemeBytes) + info.path(), info.IsDirectory(),
                       std::max<int64_t>(0, info.size())};
  if (entry.address.ends_with('/')) entry.address.pop_back();
  return entry;
}

}  // namespace

absl::StatusOr<OpenedObject> OpenObject(const std::string& address) {
  SHOAL_ASSIGN_OR_RETURN(const Bucket bucket, ConnectTo(address));
  const arrow::Result<ObjectVersion> version = OpenVersion(bucket, address);
  if (!version.ok()) return StoreFailure(address, version.status(), bucket.is_anonymous);
  const auto reader = std::make_shared<ObjectReader>(bucket, address, *version);
  return OpenedObject{version->stat, std::bind_front(&ObjectReader::Read, reader)};
}

absl::StatusOr<std::optional<ObjectEntry>> FindObject(const std::string& address) {
  SHOAL_ASSIGN_OR_RETURN(const Bucket bucket, ConnectTo(address));
  // Who may list a bucket may still not be allowed to ask about it.
  if (address == BucketOf(address)) return ObjectEntry{address, /*is_folder=*/true};
  const auto info = bucket.files->GetFileInfo(address.substr(kSchemeBytes));
  if (!info.ok()) return StoreFailure(address, info.status(), bucket.is_anonymous);
  if (info->type() != arrow::fs::FileType::NotFound) return ToObjectEntry(address, *info);
  SHOAL_RETURN_IF_ERROR(CheckBucketExists(bucket, address));
  return std::nullopt;
}

absl::StatusOr<std::vector<ObjectEntry>> ListObjects(const std::string& folder, bool recursive) {
  SHOAL_ASSIGN_OR_RETURN(const Bucket bucket, ConnectTo(folder));
  arrow::fs::FileSelector selector;
  selector.base_dir = folder.substr(kSchemeBytes);
  selector.allow_not_found = true;
  selector.recursive = recursive;
  const auto infos = bucket.files->GetFileInfo(selector);
  if (!infos.ok()) return StoreFailure(folder, infos.status(), bucket.is_anonymous);
  if (infos->empty()) SHOAL_RETURN_IF_ERROR(CheckBucketExists(bucket, folder));
  std::vector<ObjectEntry> entries;
  for (const arrow::fs::FileInfo& info : *infos) entries.push_back(ToObjectEntry(folder, info));
  return entries;
}

}  // namespace shoal
