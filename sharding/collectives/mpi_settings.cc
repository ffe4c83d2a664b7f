// Open MPI's parameters, as they stand before MPI starts.
#include <ifaddrs.h>
#include <mpi.h>
#include <net/if.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <set>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "kernels/runtime/status.h"
#include "sharding/collectives/launcher.h"

namespace shoal {
namespace {

constexpr char kExcludeVariable[] = "OMPI_MCA_btl_tcp_if_exclude";
constexpr char kExcludedByDefault[] = "127.0.0.1/8,sppp";

// MPI's tool interface sees flags, variables and parameter files alike. It runs in a child, since
// Open MPI 5 crashes if it starts after that interface has been closed. False if the child fails.
bool AskMpiTools(absl::FunctionRef<bool()> question) {
  std::array<int, 2> ends = {};
  if (pipe(ends.data()) != 0) return false;
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int provided = 0;
    const bool yes = MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) == MPI_SUCCESS && question();
    _exit(write(ends[1], &yes, sizeof(yes)) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  close(ends[1]);
  bool yes = false;
  while (read(ends[0], &yes, sizeof(yes)) < 0 && errno == EINTR) continue;
  close(ends[0]);
  if (child > 0) waitpid(child, nullptr, 0);
  return yes;
}

bool ParameterIs(const char* name, std::string_view expected) {
  int index = 0;
  int length = 0;
  MPI_T_cvar_handle handle = MPI_T_CVAR_HANDLE_NULL;
  if (MPI_T_cvar_get_index(name, &index) != MPI_SUCCESS ||
      MPI_T_cvar_handle_alloc(index, nullptr, &handle, &length) != MPI_SUCCESS) {
    return false;
  }
  std::string text(length + 1, '\0');
  return MPI_T_cvar_read(handle, text.data()) == MPI_SUCCESS && text.c_str() == expected;
}

bool IsNamedLikeAHostOnlyInterface(std::string_view name) {
  // Docker calls the bridge of each further network br- and 12 hex digits. br-ex is a real link.
  if (name.starts_with("br-") && name.size() == 15 &&
      name.find_first_not_of("0123456789abcdef", 3) == std::string_view::npos) {
    return true;
  }
  constexpr std::string_view kPrefixes[] = {
      "docker", "podman",       "nerdctl", "cni",   "flannel",  "cilium_",
      "kube-",  "vxlan.calico", "tunl",    "weave", "virbr",    "lxcbr",
      "lxdbr",  "incusbr",      "vboxnet", "vmnet", "mpqemubr", "nodelocaldns"};
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

// The interfaces of containers and virtual machines; empty if the host has no others.
std::set<std::string> HostOnlyInterfaces() {
  std::set<std::string> host_only;
  std::set<std::string> others;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET ||
        (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) {
      continue;
    }
    const bool has_link = (entry->ifa_flags & IFF_RUNNING) != 0;
    const bool leads_out = has_link && !IsNamedLikeAHostOnlyInterface(entry->ifa_name);
    (leads_out ? others : host_only).insert(entry->ifa_name);
  }
  freeifaddrs(list);
  // Open MPI takes each name for a prefix, so that eth1 would exclude eth10.
  std::erase_if(host_only, [&](const std::string& name) {
    return others.empty() ||
           std::ranges::any_of(others, [&](const auto& other) { return other.starts_with(name); });
  });
  return host_only;
}

}  // namespace

bool OpenMpiHasAnyOf(std::initializer_list<const char*> parameters) {
  return AskMpiTools([&] {
    return std::ranges::any_of(parameters, [](const char* name) {
      int index = 0;
      return MPI_T_cvar_get_index(name, &index) == MPI_SUCCESS;
    });
  });
}

void ExcludeHostOnlyInterfaces() {
  if (const char* list = std::getenv(kExcludeVariable)) {
    const char* guess = std::getenv("SHOAL_EXCLUDED_BY_LAUNCHER");  // Made on another host.
    if (guess == nullptr || std::string_view(guess) != list) return;
    unsetenv(kExcludeVariable);
  }
  const std::set<std::string> names = HostOnlyInterfaces();
  const auto has_no_list = [] {
    return ParameterIs("btl_tcp_if_include", "") &&
           ParameterIs("btl_tcp_if_exclude", kExcludedByDefault);
  };
  if (names.empty() || !AskMpiTools(has_no_list)) return;
  setenv(kExcludeVariable, Cat(kExcludedByDefault, ",", absl::StrJoin(names, ",")).c_str(), 1);
}

}  // namespace shoal
