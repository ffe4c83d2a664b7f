#pragma once

namespace shoal {

// Within its scope, the CPU device computes the calling thread's work with this many threads.
class CpuThreads {
 public:
  explicit CpuThreads(int threads);
  CpuThreads(const CpuThreads&) = delete;
  CpuThreads& operator=(const CpuThreads&) = delete;
  ~CpuThreads();

 private:
  int before_;
};

}  // namespace shoal
