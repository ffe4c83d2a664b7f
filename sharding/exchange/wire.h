// What the exchanges of a step have in common.
#pragma once

#include "kernels/types.h"

namespace shoal {

// Names the one transfer that runs a batch ahead of its step.
inline constexpr char kIdTransfer[] = "the exchange of ids";
// Names the one sum that tells a rank of rows to update.
inline constexpr char kReplicaTransfer[] = "the sum of the replicated tables' gradients";

// How vectors travel.
struct Wire {
  DType type = DType::kFp32;
  // Gradients are a mean over the batch, and without this factor would vanish in fp16.
  float gradient_scale = 1;

  // What the tables pool into. They do not write fp16. The vectors of sequences also travel in this
  // type, since the summed gradient of a hot id could overflow fp16.
  DType pooled_type() const { return type == DType::kFp16 ? DType::kFp32 : type; }
};

}  // namespace shoal
