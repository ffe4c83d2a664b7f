#include "kernels/jagged/copy_runs.h"

#include <cstring>

#include "kernels/runtime/cpu/parallel.h"

namespace shoal {

void CopyRuns::RunOnCpu() const {
  ParallelFor(count, WordRun::kMostWords / 4, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const WordRun run = runs[index];
      auto* to = static_cast<uint32_t*>(run.to);
      if (run.source == WordRun::kWords) {
        std::memcpy(to, run.from, run.words * sizeof(uint32_t));
      } else {
        for (int32_t i = 0; i < run.words; ++i) to[i] = run.Word(i);
      }
    }
  });
}

}  // namespace shoal
