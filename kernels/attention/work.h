// What the profile counts for attention. Without `host_offsets`, it assumes sequences of equal
// length that fill all rows. Candidates count as if they saw each other.
#pragma once

#include "kernels/attention/hstu_attention.h"
#include "kernels/attention/target_attention.h"
#include "kernels/profile/work.h"

namespace shoal {

KernelWork WorkOf(const HstuAttentionForward& op);
KernelWork WorkOf(const HstuAttentionBackward& op);
KernelWork WorkOf(const TargetAttentionForward& op);
KernelWork WorkOf(const TargetAttentionBackward& op);

}  // namespace shoal
