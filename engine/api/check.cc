#include "engine/api/engine.h"
#include "engine/api/session.h"
#include "engine/check/checks.h"
#include "engine/cluster/build_id.h"
#include "engine/cluster/libraries.h"

namespace shoal {
namespace {

constexpr int kCheckVersion = 1;

Json SuggestedKeys(const Json& links) {
  Json keys = Json::object();
  for (const auto& [key, link] : {std::pair("cluster.link_inside", "inside_node"),
                                  std::pair("cluster.link_between", "between_nodes")}) {
    if (links.contains(link) && !links[link].is_null()) keys[key] = links[link];
  }
  return keys;
}

absl::StatusOr<Json> RunCheck(Session& session, const CheckOptions& options) {
  const World& world = session.world();
  Findings findings(world);
  session.Note("checking the folder");
  SHOAL_ASSIGN_OR_RETURN(const Json folder, TryFolder(world, options.folder, findings));
  SHOAL_RETURN_IF_ERROR(session.PinFiles());
  SHOAL_RETURN_IF_ERROR(session.OpenDevice());
  Cluster& cluster = session.cluster();
  const Json hosts = SurveyHosts(cluster, findings);
  Json json = {{"check_version", kCheckVersion},
               {"passed", nullptr},
               {"problems", nullptr},
               {"ranks", world.size()},
               {"hosts", hosts.size()},
               {"nodes", world.topology().nodes()},
               {"device", cluster.device->kind() == DeviceKind::kCuda ? "cuda" : "cpu"},
               {"links", Json::object()},
               {"latency_us", Json::object()},
               {"folder", folder},
               {"training", Json::object()}};

  session.Note("checking the collectives");
  SHOAL_ASSIGN_OR_RETURN(const bool intact, VerifyCollectives(cluster, findings));
  if (intact) {
    session.Note("measuring the links");
    SHOAL_ASSIGN_OR_RETURN(const Json figures, MeasureLinks(cluster, findings));
    json.update(figures);
    session.Note("training with each sharding");
    SHOAL_ASSIGN_OR_RETURN(json["training"], CompareTraining(session.config(), cluster, findings));
  } else {
    findings.DoubtAll("since messages arrive damaged, no link was measured and no model trained");
  }
  json.update({{"passed", findings.passed()},
               {"problems", findings.problems()},
               {"suggested", SuggestedKeys(json["links"])},
               {"tests", findings.tests()},
               {"version", ShoalVersion()},
               {"build", BuildId()},
               {"libraries", LibraryVersions()},
               {"host_list", hosts}});
  return json;
}

}  // namespace

absl::StatusOr<Json> Engine::Check(const CheckOptions& options) {
  return Run(
      options.folder.empty() ? "check" : "check --folder",
      [&] { return CheckModelConfig(options.overrides); },
      [&](Session& session) { return RunCheck(session, options); });
}

}  // namespace shoal
