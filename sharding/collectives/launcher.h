// What started this process, as its environment tells, and how MPI is set up for that.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>

namespace shoal {

struct Launcher {
  int rank = 0;
  int size = 1;  // The processes that it started; the least there can be, if it does not say.
  bool has_other_hosts = true;  // It is also true if the launcher does not say.
  enum class Protocol { kNone, kPmi, kPmix } protocol = Protocol::kNone;  // How the ranks meet.
  std::string name;
  std::string remedy;  // Advice for when MPI has not joined the processes.
};

// Empty for a process that was started alone, also by a Slurm job's script or shell.
std::optional<Launcher> FindLauncher();

// Whether MPI should start. Open MPI aborts under srun if it lacks srun's protocol.
bool MpiCanJoin(const Launcher& launcher);

// Whether Open MPI knows any of these, which tells what it was built with.
bool OpenMpiHasAnyOf(std::initializer_list<const char*> parameters);

// Keeps Open MPI off the networks of this host's containers and virtual machines, unless the user
// has listed interfaces. It would try to reach other hosts through them, and hang.
void ExcludeHostOnlyInterfaces();

}  // namespace shoal
