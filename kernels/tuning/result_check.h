// Decides whether a candidate computes what the default does.
#pragma once

#include <string>

#include "kernels/tuning/tunable.h"

namespace shoal {

class ResultCheck {
 public:
  // The tunable is prepared. With a `tolerance` of 0 the bits must be equal.
  ResultCheck(const Tunable& tunable, Stream& stream, double tolerance)
      : tunable_(tunable), stream_(stream), tolerance_(tolerance) {}

  absl::Status KeepReference(Arena& scratch, const KernelSetting& setting);
  // Why the candidate may not win; empty if it may. It must also give the same bits twice.
  absl::StatusOr<std::string> FindFault(const KernelSetting& setting) const;

 private:
  absl::StatusOr<uint64_t> Digest(const Matrix& result) const;

  const Tunable& tunable_;
  Stream& stream_;
  double tolerance_;
  Matrix reference_;
  uint64_t reference_digest_ = 0;
  uint64_t* digest_ = nullptr;
  uint32_t* largest_ = nullptr;
};

}  // namespace shoal
