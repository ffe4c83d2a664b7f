// What `shoal check` has found, in plain words. Every rank holds the same.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "io/json.h"
#include "sharding/collectives/world.h"

namespace shoal {

// All ranks make each call together, but for the const ones.
class Findings {
 public:
  explicit Findings(const World& world);

  // Records a test. `fault` is what this rank found wrong, or empty. Returns whether all passed.
  bool Judge(const std::string& test, const std::string& fault);
  // The same for a fault that all ranks know.
  void JudgeAll(const std::string& test, const std::string& fault);
  // Lists this rank's problem, unless it is empty, and fails no test. Returns whether any has one.
  bool Doubt(const std::string& problem);
  // The same for a problem that all ranks know.
  void DoubtAll(const std::string& problem);

  bool passed() const;
  const Json& tests() const { return tests_; }
  const std::vector<std::string>& problems() const { return problems_; }
  const std::string& host_of(int rank) const { return hosts_[rank]; }
  std::string Name(std::span<const int> ranks) const;

 private:
  const World& world_;
  std::vector<std::string> hosts_;  // By rank.
  Json tests_ = Json::object();     // Whether each has passed.
  std::vector<std::string> problems_;
};

}  // namespace shoal
