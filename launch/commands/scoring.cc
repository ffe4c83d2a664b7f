#include "launch/commands/scoring.h"

#include "engine/config/tuning_section.h"
#include "engine/serving/scoring_config.h"

namespace shoal {
namespace {

// Each rank opens it by itself, and a run that is still training may save between two of them.
absl::Status CheckSameModel(const World& world, const TensorStore& store) {
  const Manifest& manifest = store.manifest();
  const std::string mine =
      Cat(manifest.state_digest, " ", manifest.table_type, " ", manifest.dense_type);
  std::string first = mine;
  world.Broadcast(first, 0);
  if (mine == first) return world.Agree(absl::OkStatus());
  return world.Agree(BadInput(
      store.folder().string(),
      " is not the model that rank 0 opened; name a checkpoint or an export that every host sees"));
}

}  // namespace

absl::StatusOr<Config> Scoring::OpenModel() {
  SHOAL_ASSIGN_OR_RETURN(saved_, OpenForScoring(score_.model, options_.overrides));
  Config config = saved_.config;
  config.data.train = config.data.eval = score_.data;  // The planner samples data.train.
  SHOAL_ASSIGN_OR_RETURN(config.tuning, TuningWithoutConfig(options_.overrides));
  return config;
}

absl::StatusOr<std::unique_ptr<Scorer>> Scoring::Load(Session& session) {
  SHOAL_ASSIGN_OR_RETURN(std::unique_ptr<Scorer> scorer, LoadWeights(session));
  SHOAL_RETURN_IF_ERROR(session.TuneScoring(*scorer));
  return scorer;
}

absl::StatusOr<std::unique_ptr<Scorer>> Scoring::LoadWeights(Session& session) {
  SHOAL_RETURN_IF_ERROR(CheckSameModel(session.world(), store()));
  if (store().manifest().kind == Manifest::Kind::kExport) {
    SHOAL_RETURN_IF_ERROR(session.OpenDevice());
    return Scorer::ForExport(saved_, session.cluster(), session.console());
  }
  session.console().Note(Cat("checkpoint: ", store().folder().string()));
  SHOAL_RETURN_IF_ERROR(session.BuildModel());
  return Scorer::ForCheckpoint(saved_, session.cluster(), session.model(), session.pipeline());
}

Json Scoring::Describe(const Session& session, const Scorer& scorer) const {
  Json json = session.Describe(scorer.precision());
  json.update({{"model", store().folder().string()}, {"steps", store().manifest().run.steps}});
  return json;
}

}  // namespace shoal
