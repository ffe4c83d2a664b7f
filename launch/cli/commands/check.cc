#include <algorithm>

#include "absl/strings/str_join.h"
#include "launch/cli/commands/commands.h"

namespace shoal {
namespace {

void AddLinkFields(const Json& result, std::vector<TextRow>& fields) {
  const auto figure = [&](const char* kind, const char* key) {
    return result[kind].contains(key) && !result[kind][key].is_null()
               ? Cat(result[kind][key].get<double>())
               : "";
  };
  const auto add = [&](const char* name, const char* key, const char* unit) {
    if (figure("links", key).empty()) return;
    fields.push_back(
        {name, Cat(figure("links", key), unit, ", ", figure("latency_us", key), " us")});
  };
  add("inside a node", "inside_node", " GB/s a rank");
  add("between nodes", "between_nodes", " GB/s a rank");
  add("all-reduce", "all_reduce", " GB/s");
  const std::string round = figure("latency_us", "host_round");
  if (!round.empty()) fields.push_back({"host round", round + " us"});
}

std::string CheckText(const Json& result) {
  std::vector<TextRow> fields = {
      {"ranks", Cat(result["ranks"].get<int>(), " on ", Counted(result["hosts"], "host"), ", in ",
                    Counted(result["nodes"], "node"))},
      {"device", result["host_list"][0]["ranks"][0]["hardware"]}};
  AddLinkFields(result, fields);
  if (const Json& rate = result["folder"]["write_gb_s"]; !rate.is_null()) {
    fields.push_back({"folder", Cat(result["folder"]["path"].get<std::string>(), ", written at ",
                                    Decimals(rate, 3), " GB/s")});
  }
  std::vector<std::string> keys;
  for (const auto& key : result["suggested"].items()) {
    keys.push_back(Cat("--set ", key.key(), "=", key.value().get<double>()));
  }
  if (!keys.empty()) fields.push_back({"for the plan", absl::StrJoin(keys, " ")});
  for (const Json& problem : result["problems"]) fields.push_back({"problem", problem});
  const Json& tests = result["tests"];
  const auto failed = std::count(tests.begin(), tests.end(), false);
  fields.push_back({"result", failed == 0 ? Cat("all ", tests.size(), " tests passed")
                                          : Cat(failed, " of ", tests.size(), " tests failed")});
  return AlignFields(fields);
}

}  // namespace

int Check(const CheckOptions& options, bool json) {
  return RunOnAllRanks(json, [&](Engine& engine) -> absl::StatusOr<Report> {
    SHOAL_ASSIGN_OR_RETURN(const Json result, engine.Check(options));
    return Report{result, CheckText, result["passed"] ? 0 : kExitFailure};
  });
}

}  // namespace shoal
