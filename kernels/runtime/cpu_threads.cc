#include "kernels/runtime/cpu_threads.h"

#include <omp.h>

namespace shoal {

CpuThreads::CpuThreads(int threads) : before_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}

CpuThreads::~CpuThreads() { omp_set_num_threads(before_); }

}  // namespace shoal
