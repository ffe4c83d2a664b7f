#include "io/formats/fixed/checksum_pass.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <new>
#include <span>
#include <utility>

#include "io/formats/limits.h"
#include "kernels/runtime/host_device.h"

namespace shoal {
namespace {

constexpr int64_t kChecksumStepBytes = 4 << 20;

}  // namespace

ChecksumPass::ChecksumPass(std::vector<ChecksummedBytes> members, std::shared_ptr<OpenFiles> files,
                           int64_t lead_bytes)
    : members_(std::move(members)),
      files_(std::move(files)),
      lead_steps_(lead_bytes / kChecksumStepBytes),
      crcs_(members_.size()) {
  int64_t bytes = 0;
  for (const ChecksummedBytes& member : members_) bytes += member.bytes;
  steps_ = CeilDiv(bytes, kChecksumStepBytes);
}

absl::Status ChecksumPass::StayAheadOf(double share) {
  const auto reached = static_cast<int64_t>(std::ceil(share * static_cast<double>(steps_)));
  const int64_t goal = std::min(steps_, reached + lead_steps_);
  std::unique_lock lock(mutex_);
  while (started_ < goal) {
    const int64_t step = started_++;
    lock.unlock();
    const absl::StatusOr<std::vector<uint32_t>> parts = HashStep(step);
    lock.lock();
    read_failure_.Update(parts.status());
    for (size_t i = 0; parts.ok() && i < crcs_.size(); ++i) crcs_[i] ^= (*parts)[i];
    ++finished_;
    step_finished_.notify_all();
  }
  if (goal < steps_) return absl::OkStatus();
  step_finished_.wait(lock, [&] { return finished_ == steps_; });
  return Verdict();
}

absl::StatusOr<std::vector<uint32_t>> ChecksumPass::HashStep(int64_t step) const try {
  std::vector<uint32_t> parts;
  std::vector<char> buffer;
  std::shared_ptr<InputFile> file;  // Outside the loop, since the members share a file.
  for (const ChecksummedBytes& member : members_) {
    SHOAL_ASSIGN_OR_RETURN(file, files_->Get(member.path));
    buffer.resize(file->good_read_bytes());
    const int64_t step_bytes = CeilDiv(member.bytes, steps_);
    const int64_t end = std::min(member.bytes, (step + 1) * step_bytes);
    uLong crc = 0;
    for (int64_t at = step * step_bytes; at < end; at += std::ssize(buffer)) {
      const std::span bytes(buffer.data(), std::min(std::ssize(buffer), end - at));
      SHOAL_RETURN_IF_ERROR(file->Read(member.offset + at, bytes));
      crc = crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    }
    // A CRC is the exclusive or of its parts' CRCs, each shifted past the bytes that follow it.
    parts.push_back(crc32_combine(crc, 0, member.bytes - end));
  }
  return parts;
} catch (const std::bad_alloc&) {
  return ReaderOutOfMemory();  // Other threads wait for this step.
}

absl::Status ChecksumPass::Verdict() const {
  SHOAL_RETURN_IF_ERROR(read_failure_);
  for (size_t i = 0; i < members_.size(); ++i) {
    if (crcs_[i] == members_[i].crc) continue;
    return BadInput(members_[i].path, ", ", members_[i].member,
                    ": the array is damaged, and fails its checksum; copy the file again");
  }
  return absl::OkStatus();
}

}  // namespace shoal
