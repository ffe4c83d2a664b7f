#include "engine/cluster/libraries.h"

#include "io/formats/columnar/columnar_file.h"
#include "sharding/collectives/collectives.h"

namespace shoal {

Json LibraryVersions() {
  Json libraries = {
      {"mpi", World::MpiVersion()}, {"cpu_blas", CpuBlasVersion()}, {"arrow", ArrowVersion()}};
  if (kCudaBuilt) {
    const CudaReport cuda = ReportCuda();
    libraries.update({{"cuda", cuda.runtime}, {"cublaslt", cuda.blas}, {"nccl", NcclVersion()}});
  }
  return libraries;
}

}  // namespace shoal
