// For the fuzzers alone, which are built without OpenMP.
#include "kernels/runtime/host/cpu_threads.h"

namespace shoal {

int DefaultThreads() { return 1; }

}  // namespace shoal
