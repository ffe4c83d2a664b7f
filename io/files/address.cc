#include "io/files/address.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "io/files/input_file.h"
#include "io/frames/frame_address.h"

namespace shoal {
namespace {

constexpr std::string_view kAfterScheme = "://";

bool FitsInBucketName(char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.'; }

// `rest` follows the scheme. A password may have a slash, and a ? is mostly a wildcard.
bool HoldsSecret(std::string_view rest) {
  const size_t at = rest.find('@');
  if (at != rest.npos && std::min(at, rest.find(':')) < rest.find('/')) return true;
  for (size_t mark = 0; (mark = rest.find('?', mark)) != rest.npos;) {
    const std::string_view query = rest.substr(++mark);
    const auto name_end = std::ranges::find_if_not(query, FitsInBucketName);
    if (name_end != query.begin() && name_end != query.end() && *name_end == '=') return true;
  }
  return false;
}

}  // namespace

std::string WithoutSecrets(std::string_view text) {
  std::string clean;
  for (size_t at = 0; (at = text.find(kAfterScheme)) != text.npos;) {
    clean += text.substr(0, at + kAfterScheme.size());
    text.remove_prefix(at + kAfterScheme.size());
    const std::string_view rest = text.substr(0, text.find_first_of(" \t\n"));
    if (!HoldsSecret(rest)) continue;
    clean += "...";
    text.remove_prefix(rest.size());
  }
  return Cat(clean, text);
}

absl::Status CheckDataAddress(std::string_view path) {
  if (!IsRemote(path) || IsFrame(path)) return absl::OkStatus();
  const std::string_view scheme = path.substr(0, path.find(kAfterScheme) + kAfterScheme.size());
  const std::string_view rest = path.substr(scheme.size());
  if (scheme != "s3://" && scheme != "gs://") {
    return BadInput("data is read from paths, s3:// and gs://, and not from ", scheme);
  }
  if (HoldsSecret(rest)) {
    return BadInput(
        "an address with a user, a password or a query would be stored with the run; write ",
        scheme, "BUCKET/KEY, and give credentials and endpoint in the environment");
  }
  const std::string_view bucket = rest.substr(0, rest.find('/'));
  if (bucket.empty() || !std::ranges::all_of(bucket, FitsInBucketName)) {
    return BadInput(scheme, " must be followed by the name of one bucket; an endpoint goes in ",
                    scheme == "s3://" ? "AWS_ENDPOINT_URL" : "STORAGE_EMULATOR_HOST");
  }
  if (rest.find("//") != rest.npos) return BadInput(path, ": the key has two slashes in a row");
  return absl::OkStatus();
}

absl::Status CheckLocalPath(std::string_view path) {
  if (IsFrame(path)) return BadInput(path, ": a frame can only be data; use a path");
  // Libraries for paths drop the second slash.
  if (!IsRemote(path) && !path.starts_with("s3:/") && !path.starts_with("gs:/"))
    return absl::OkStatus();
  return BadInput(WithoutSecrets(path),
                  ": only data is read from an object store, and nothing is "
                  "written to one; use a path on a file system, and copy to or from there");
}

}  // namespace shoal
