// The sections that say how long and where a model trains: train, checkpoint, cluster and metrics.
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "engine/config/fields.h"
#include "engine/config/limits.h"
#include "engine/config/listen_address.h"
#include "engine/config/monitor.h"
#include "engine/config/sections.h"
#include "io/yaml/scalar.h"
#include "kernels/runtime/batch.h"

namespace shoal::schema {
namespace {

// The bytes in "GB", "GiB" or "G", in any letter case. A bare "G" is binary, as in Slurm and
// Docker.
std::optional<double> UnitBytes(const std::string& unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgtp").find(unit[0]) + 1;
  const std::string rest = unit.substr(1);
  if (power == 0 || !(rest.empty() || rest == "b" || rest == "ib")) return std::nullopt;
  return std::pow(rest == "b" ? 1000.0 : 1024.0, static_cast<double>(power));
}

void CheckIdsInBatch(const YamlValue& batch, const Config& config) {
  const DataSpec& spec = config.data.spec;
  int64_t ids_per_sample = 0;
  for (const IdColumn& feature : spec.features) {
    const auto bag = spec.synthetic.bags.find(feature.column);
    ids_per_sample += bag == spec.synthetic.bags.end() ? 1 : bag->second;
  }
  if (ids_per_sample > kMaxIdsPerBatch / config.train.batch) {
    batch.Fail(config.train.batch, " samples of ", ids_per_sample, " ids pass the limit of ",
               kMaxIdsPerBatch, " ids in a batch");
  }
}

void CheckMonitor(const YamlValue& train, const Config& config) {
  const absl::StatusOr<Monitor> monitor = FindMonitor(config);
  train["monitor"].Check(monitor.status());
  if (monitor.ok() && config.train.stop_at_auc &&
      config.tasks[monitor->task].loss != LossKind::kBinary) {
    train["stop_at_auc"].Fail("it goes by the task of train.monitor, and ",
                              config.tasks[monitor->task].name, " has no AUC");
  }
}

}  // namespace

int64_t ReadByteSize(const YamlValue& value) {
  const std::string text = absl::AsciiStrToLower(value.Text());
  const size_t end = text.find_last_of("0123456789") + 1;
  const std::optional<double> number = ParseYamlNumber<double>(text.substr(0, end));
  const std::optional<double> unit =
      UnitBytes(std::string(absl::StripAsciiWhitespace(text.substr(end))));
  const double bytes = std::round(number.value_or(0) * unit.value_or(0));
  if (bytes >= 1 && bytes <= kMaxMemoryBytes) return static_cast<int64_t>(bytes);
  value.Fail("expected a size such as 80GB or 512MiB, from 1 B to 8 PiB, not ", value.Text());
  return 0;
}

Field TrainSection(Config& config) {
  TrainConfig& train = config.train;
  const WhyUnread evaluates =
      ReadOnlyIf([&config] { return config.data.has_eval(); }, "without data.eval or data.holdout");
  const Field keys = Section({
      {"batch", Count(train.batch, 1, kMaxBatch), "the samples in a step, over all ranks",
       kRequired | kWarnsOnResume | kFreeWhenScoring},
      {"epochs", Count(train.epochs, 1, kMaxEpochs), "the passes over the data", kFreeOnResume},
      {"max_steps", Count(train.max_steps, 0, kMaxSteps), "the step after which the run stops",
       kFreeOnResume},
      {"eval_every_steps", Count(train.eval_every_steps, 1, kMaxSteps),
       "the steps between evaluations", kFreeOnResume, evaluates},
      {"evals_per_epoch", Count(train.evals_per_epoch, 1, kMaxEvalsPerEpoch),
       "the evaluations in each epoch", kFreeOnResume, evaluates},
      {"stop_at_auc", Number(train.stop_at_auc, {.max = 1}), "the AUC at which the run stops",
       kFreeOnResume, evaluates},
      {"patience", Count(train.patience, 1, kMaxSteps),
       "the evaluations without a better value after which the run stops", kFreeOnResume,
       evaluates},
      {"monitor", Text(train.monitor), "the metric that the best checkpoint and patience go by",
       kFreeOnResume},
      {"average", Number(train.average, {.max = 1, .excludes_max = true}),
       "the decay of a moving average of the dense weights", kWarnsOnResume},
      Key{"finish_on_holdout", Boolean(train.finish_on_holdout),
          "whether the best checkpoint is trained on the holdout at the end", kFreeOnResume}
          .UnprintedIf(!train.finish_on_holdout),
  });
  return Checked(keys, [&config](const YamlValue& value) {
    CheckIdsInBatch(value["batch"], config);
    CheckMonitor(value, config);
  });
}

Field CheckpointSection(CheckpointConfig& checkpoint) {
  return Section({
      {"enabled", Boolean(checkpoint.enabled), "whether the run saves checkpoints"},
      {"keep", Count(checkpoint.keep, 1, kMaxSteps), "how many of the newest checkpoints are kept"},
      {"every_steps", Count(checkpoint.every_steps, 1, kMaxSteps), "the steps between checkpoints"},
      {"every_minutes", Number(checkpoint.every_minutes, {.excludes_min = true}),
       "the minutes between checkpoints"},
      {"background", OrAuto(Value(checkpoint.background, &YamlValue::Boolean)),
       "whether checkpoints are written while training goes on", kNotInManifest},
      {"init_from", Value(checkpoint.init_from, ReadPath),
       "the run, checkpoint or export whose weights the run starts from"},
  });
}

Field ClusterSection(ClusterConfig& cluster) {
  constexpr NumberRange kRates = {.min = 1e-6, .max = 1e6};
  return Section({
      {"timeout_s", Number(cluster.timeout_s, {.max = kMaxTimeoutSeconds, .excludes_min = true}),
       "the deadline of each wait, in seconds", kFreeByRank},
      {"wire_dtype", OneOf(cluster.wire_dtype, kWireNames),
       "the number type of the vectors that ranks exchange"},
      {"device_memory", Value(cluster.device_memory, ReadByteSize),
       "the device memory that a rank may use"},
      {"host_memory", Value(cluster.host_memory, ReadByteSize),
       "the host memory that a rank may use"},
      {"link_inside", Number(cluster.link_inside, kRates),
       "the GB/s that a rank sends inside its node"},
      {"link_between", Number(cluster.link_between, kRates),
       "the GB/s that a rank sends to other nodes"},
  });
}

Field MetricsSection(MetricsConfig& metrics) {
  const Field address = Checked(Text(metrics.listen), [](const YamlValue& value) {
    const absl::StatusOr<ListenAddress> parsed = ParseListenAddress(value.Text());
    const bool is_ipv6 = parsed.ok() && parsed->is_ipv6();
    value.Check(is_ipv6 ? BadInput("a run serves its metrics only on IPv4") : parsed.status());
  });
  return Section({{"listen", address, "the HOST:PORT that serves /metrics"}});
}

}  // namespace shoal::schema
