#include "sharding/collectives/launcher.h"

#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "absl/strings/numbers.h"

namespace shoal {
namespace {

#ifdef OPEN_MPI
constexpr bool kIsOpenMpi = true;
#else
constexpr bool kIsOpenMpi = false;
#endif

template <typename T = int>
std::optional<T> NumberIn(const char* variable) {
  const char* text = std::getenv(variable);
  T number = 0;
  return text != nullptr && absl::SimpleAtoi(text, &number) ? std::optional(number) : std::nullopt;
}

// A command typed into salloc's shell, or into that of srun --pty, runs once however many tasks
// the step has. Only the first task of such a step has a terminal.
bool IsTypedIntoSlurmShell() {
  constexpr int64_t kInteractiveStep = 0xfffffffa;
  if (NumberIn<int64_t>("SLURM_STEP_ID") == kInteractiveStep) return true;
  if (!NumberIn("SLURM_PTY_PORT") || NumberIn("SLURM_TASK_PID") == getpid()) return false;
  const int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
  if (terminal >= 0) close(terminal);
  return terminal >= 0;
}

}  // namespace

std::optional<Launcher> FindLauncher() {
  using enum Launcher::Protocol;
  const auto of = [](int rank, std::optional<int> size, Launcher launcher) {
    launcher.rank = rank;
    launcher.size = std::max(rank + 1, size.value_or(1));
    return launcher;
  };
  // The inner launcher comes first: an mpiexec starts its own daemons with srun.
  if (const std::optional<int> rank = NumberIn("OMPI_COMM_WORLD_RANK")) {
    const std::optional<int> size = NumberIn("OMPI_COMM_WORLD_SIZE");
    return of(*rank, size,
              {.has_other_hosts = size != NumberIn("OMPI_COMM_WORLD_LOCAL_SIZE"),
               .protocol = kPmix,
               .name = "mpirun",
               .remedy = "use the mpirun of the MPI that shoal version names"});
  }
  const bool by_hydra = NumberIn("MPI_LOCALNRANKS").has_value();  // The mpiexec of MPICH.
  // SLURM_NTASKS is no sign of several processes: a batch script has it too.
  const std::optional<int> tasks = NumberIn("SLURM_STEP_NUM_TASKS");
  const std::optional<int> pmi_rank = NumberIn("PMI_RANK");
  const std::optional<int> pmi_size = NumberIn("PMI_SIZE");
  const char* pmix_job = std::getenv("PMIX_NAMESPACE");
  const bool by_srun = tasks && !by_hydra && pmi_size.value_or(*tasks) == tasks &&
                       (pmix_job == nullptr || std::string_view(pmix_job).starts_with("slurm"));
  if (by_srun && IsTypedIntoSlurmShell()) return std::nullopt;
  if (const std::optional<int> rank = NumberIn("PMIX_RANK"); rank && !by_hydra) {
    return of(*rank, by_srun ? tasks : std::nullopt,
              {.protocol = kPmix,
               .name = by_srun ? "srun" : "a launcher",
               .remedy = "use an MPI that was built with the launcher's PMIx, or mpirun"});
  }
  if (pmi_rank || pmi_size) {
    return of(
        pmi_rank.value_or(0), pmi_size ? pmi_size : tasks,
        {.protocol = kPmi,
         .name = by_srun ? "srun" : "a launcher with PMI, such as MPICH's mpiexec,",
         .remedy = by_srun
                       ? "use srun --mpi=pmix"
                       : "use Open MPI's mpirun, or unset PMI_RANK and PMI_SIZE if that is meant"});
  }
  if (!tasks) return std::nullopt;
  return of(0, tasks,
            {.name = "srun",
             .remedy = "use srun --mpi=pmix, or unset SLURM_STEP_NUM_TASKS if that is meant"});
}

bool MpiCanJoin(const Launcher& launcher) {
  using enum Launcher::Protocol;
  if (launcher.protocol != kPmi) return launcher.protocol == kPmix;
  if (launcher.size == 1) return false;
  // Open MPI 4 has PMI only as an option, and Open MPI 5 not at all.
  return !kIsOpenMpi || std::getenv("FLUX_JOB_ID") != nullptr ||
         OpenMpiHasAnyOf({"pmix_s1_priority", "pmix_s2_priority", "pmix_cray_priority"});
}

}  // namespace shoal
