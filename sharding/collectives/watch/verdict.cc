#include "sharding/collectives/watch/verdict.h"

#include <algorithm>
#include <map>
#include <vector>

#include "kernels/runtime/status.h"
#include "sharding/collectives/rank_names.h"

namespace shoal {
namespace {

using Ranks = std::vector<int>;

constexpr size_t kMostListed = 4;

std::string Name(const Ranks& ranks, std::span<const Answer> answers) {
  std::vector<std::string> hosts;
  for (const Answer& answer : answers) hosts.push_back(answer.host);
  return NameRanks(ranks, hosts);
}

std::string DescribeSilence(const Ranks& silent, std::span<const Answer> answers, Trouble trouble) {
  const bool one = silent.size() == 1;
  // A launcher sends SIGTERM to the survivors when a rank dies.
  const char* guess = trouble == Trouble::kSignal ? "crashed or killed, perhaps for lack of memory"
                                                  : "stopped, dead or cut off";
  return Cat("; ", Name(silent, answers), one ? " does" : " do", " not answer (", guess, ")");
}

// The ranks that do something else than `waiter`. The fewest come first, as the likeliest cause.
std::string DescribeOthers(const RankState& waiter, std::span<const Answer> answers) {
  std::map<std::pair<std::string, int64_t>, Ranks> by_activity;
  for (int rank = 0; rank < std::ssize(answers); ++rank) {
    by_activity[{answers[rank].state->waits_for, answers[rank].state->step}].push_back(rank);
  }
  by_activity.erase({waiter.waits_for, waiter.step});
  if (by_activity.empty()) return ", and all other ranks wait for the same";

  std::multimap<size_t, std::string> by_size;
  for (const auto& [activity, ranks] : by_activity) {
    const auto& [what, step] = activity;
    std::string text = Cat("; ", Name(ranks, answers), ranks.size() == 1 ? " is " : " are ",
                           what.empty() ? "busy" : Cat("waiting for ", what));
    if (step != waiter.step && step > 0) text += Cat(" in step ", step);
    by_size.emplace(ranks.size(), text);
  }
  while (by_size.size() > kMostListed) by_size.erase(std::prev(by_size.end()));
  std::string text;
  for (const auto& [size, line] : by_size) text += line;
  return text;
}

}  // namespace

Verdict Judge(std::span<const Answer> answers) {
  Ranks silent;
  int worst = -1;
  for (int rank = 0; rank < std::ssize(answers); ++rank) {
    if (!answers[rank].state) {
      silent.push_back(rank);
    } else if (worst < 0 || answers[rank].state->trouble > answers[worst].state->trouble) {
      worst = rank;
    }
  }
  RankState state = *answers[worst].state;
  if (!silent.empty()) {
    state.cause += DescribeSilence(silent, answers, state.trouble);
  } else if (state.trouble == Trouble::kDeadline) {
    state.cause += DescribeOthers(state, answers);
  }
  return {Complaint(Name({worst}, answers), state), state.exit_status};
}

std::string Complaint(const std::string& who, const RankState& state) {
  const std::string text = Locate(who, state.step, state.cause);
  if (state.trouble != Trouble::kDeadline) return text;
  return text + "; if so long a wait is normal, raise cluster.timeout_s";
}

std::string Locate(const std::string& who, int64_t step, const std::string& text) {
  const std::string place = step > 0 ? Cat(who, who.empty() ? "" : ", ", "step ", step) : who;
  return place.empty() ? text : Cat(place, ": ", text);
}

}  // namespace shoal
