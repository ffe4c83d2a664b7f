// The subcommands. Each runs on every rank and returns the exit status.
#pragma once

#include <string>
#include <vector>

namespace shoal {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadInput = 2;

struct RunOptions {
  std::string config;
  std::vector<std::string> overrides;
  bool json = false;
  std::string command;  // With the flags that all ranks must share.
};

int Train(const RunOptions& options);
int Bench(const RunOptions& options, int rounds);
int Version(bool json);

}  // namespace shoal
