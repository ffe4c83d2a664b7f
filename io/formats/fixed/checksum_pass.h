// Checks the CRC-32 of arrays that are read block by block, in any order and perhaps only in part.
//
// The threads that load blocks share the work. It runs a fixed number of bytes ahead of them, so a
// file of up to that size is checked before its first record is used, and a larger one is still
// in the page cache when its blocks are loaded.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "io/files/open_files.h"
#include "kernels/runtime/status.h"

namespace shoal {

// A member of a ZIP archive.
struct ChecksummedBytes {
  std::string path;
  std::string member;
  int64_t offset = 0;
  int64_t bytes = 0;
  uint32_t crc = 0;
};

class ChecksumPass {
 public:
  static constexpr int64_t kLeadBytes = 256 << 20;

  ChecksumPass(std::vector<ChecksummedBytes> members, std::shared_ptr<OpenFiles> files,
               int64_t lead_bytes = kLeadBytes);

  // Call it before using the records up to this share of all. The result depends on the share
  // alone: it is the verdict on all bytes if the lead reaches their end, and otherwise OK.
  absl::Status StayAheadOf(double share);

 private:
  // A step is the same share of each member. Gives what each adds to its member's CRC.
  absl::StatusOr<std::vector<uint32_t>> HashStep(int64_t step) const;
  absl::Status Verdict() const;

  const std::vector<ChecksummedBytes> members_;
  const std::shared_ptr<OpenFiles> files_;
  const int64_t lead_steps_;
  int64_t steps_ = 0;

  std::mutex mutex_;
  std::condition_variable step_finished_;
  int64_t started_ = 0;
  int64_t finished_ = 0;
  std::vector<uint32_t> crcs_;
  absl::Status read_failure_;
};

}  // namespace shoal
