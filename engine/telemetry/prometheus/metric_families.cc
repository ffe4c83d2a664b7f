// The names, types and labels of the metrics.
#include <utility>

#include "absl/strings/str_replace.h"
#include "engine/telemetry/prometheus/metrics_server.h"
#include "engine/telemetry/prometheus/series_list.h"

namespace shoal {
namespace {

using prometheus::MetricFamily;
using Labels = SeriesList::Labels;

void AddWorkSeries(const RankReadings& rank, SeriesList& list) {
  list.Counter("shoal_samples_total", "Samples that this rank has trained on.", rank.samples);
  list.Histogram("shoal_step_duration_seconds",
                 "Time from one training step to the next, waiting included.", rank.step_times);
  list.Counter("shoal_input_wait_seconds_total",
               "Time that training waited for the next batch of all ranks.",
               rank.input_wait_seconds);
  list.Counter("shoal_exchange_wait_seconds_total",
               "Time that training steps waited for data from other ranks.",
               rank.exchange_wait_seconds);
  list.Counter("shoal_exchange_sent_bytes_total", "Bytes that training steps sent to other ranks.",
               rank.sent_bytes);
  for (size_t i = 0; i < kPhaseNames.size(); ++i) {
    list.Gauge("shoal_phase", "1 for what the rank is doing, and 0 for the rest.",
               rank.phase == static_cast<Phase>(i), {{"phase", kPhaseNames[i]}});
  }
  for (size_t i = 0; i < kPhaseNames.size(); ++i) {
    list.Counter("shoal_phase_seconds_total", "Time spent in each phase.", rank.phase_seconds[i],
                 {{"phase", kPhaseNames[i]}});
  }
}

void AddCacheSeries(const CacheCounts& cache, double wait_seconds, SeriesList& list) {
  list.Counter("shoal_cache_lookups_total", "Ids looked up in cached tables.", cache.ids);
  list.Counter("shoal_cache_hits_total", "Ids whose row was in the cache before their batch came.",
               cache.hits);
  list.Counter("shoal_cache_wait_seconds_total", "Time that steps waited for rows to be fetched.",
               wait_seconds);
  list.Counter("shoal_host_read_bytes_total", "Bytes read from tables in host memory.",
               cache.read_bytes);
  list.Counter("shoal_host_written_bytes_total", "Bytes written to tables in host memory.",
               cache.written_bytes);
}

void AddKeySeries(const std::vector<KeyReadings>& tables, SeriesList& list) {
  for (const KeyReadings& table : tables) {
    list.Gauge("shoal_keys", "Ids that have a row in a keyed table.", table.counts.keys,
               {{"table", table.name}});
  }
  for (const KeyReadings& table : tables) {
    list.Gauge("shoal_key_capacity", "The rows of a keyed table.", table.rows,
               {{"table", table.name}});
  }
  const auto add = [&](const char* name, const char* help, int64_t KeyCounts::*count) {
    for (const KeyReadings& table : tables) {
      list.Counter(name, help, table.counts.*count, {{"table", table.name}});
    }
  };
  add("shoal_keys_admitted_total", "Times that an id got a row.", &KeyCounts::admitted);
  add("shoal_keys_evicted_total", "Times that an id lost its row to another.", &KeyCounts::evicted);
  add("shoal_keys_refused_total", "Times that an id was due a row and found none.",
      &KeyCounts::refused);
  add("shoal_keys_returned_total", "Admissions of an id that had lately been evicted.",
      &KeyCounts::returned);
}

void AddProcessSeries(const RunIdentity& identity, const RankReadings& rank, SeriesList& list) {
  list.Gauge(
      "shoal_build_info", "Always 1; the labels name the program and its device.", 1,
      {{"version", identity.version}, {"build", identity.build}, {"hardware", identity.hardware}});
  list.Gauge("shoal_device_memory_peak_bytes", "The most device memory that Shoal has held.",
             rank.peak_device_bytes);
  list.Gauge("shoal_device_memory_capacity_bytes", "All memory of the device.",
             identity.device_bytes);
  list.Gauge("shoal_host_table_bytes", "Host memory that holds tables.", rank.host_table_bytes);
  list.AddProcessUsage();
}

void AddEvalSeries(const EvalReadings& eval, SeriesList& list) {
  const auto of_task = [](const std::string& name) {
    return name.empty() ? Labels() : Labels{{"task", name}};
  };
  for (const MetricKind& kind : kMetricKinds) {
    const bool is_ratio = kind.best == MetricKind::Best::kNearestToOne;
    const std::string name = Cat("shoal_eval_", absl::StrReplaceAll(kind.name, {{"@", "_at_"}}),
                                 is_ratio ? "_ratio" : "");
    const std::string help = Cat("The ", kind.title, " of the latest evaluation.");
    for (const TaskMetrics& task : eval.tasks) {
      list.Gauge(name.c_str(), help.c_str(), task.*kind.figure, of_task(task.name));
    }
  }
  list.Gauge("shoal_eval_best_value", "The best value of train.monitor in the run.",
             eval.best_value, {{"monitor", eval.monitor}});
  list.Gauge("shoal_eval_best_auc", "The AUC of the monitored task in the best evaluation.",
             eval.best_auc, of_task(eval.monitored_task));
}

void AddRunSeries(const RunIdentity& identity, const RunReadings& run, SeriesList& list) {
  list.Gauge("shoal_ranks", "Ranks in the run.", identity.ranks);
  list.Gauge("shoal_start_timestamp_seconds", "When the run started or was last resumed.",
             identity.start_time);
  list.Gauge("shoal_step", "Steps since the run began.", run.step);
  list.Gauge("shoal_epoch", "The epoch of the latest step, from 1.", run.epoch);
  list.Gauge("shoal_progress_ratio", "An estimate of the share of the run that is done.", run.done);
  list.Counter("shoal_steps_total", "Training steps, skipped ones included.", run.steps);
  list.Counter("shoal_skipped_steps_total", "Steps whose loss was not finite.", run.skipped_steps);
  list.Counter("shoal_skipped_rows_total", "Bad rows of the training data.", run.skipped_rows);
  list.Gauge("shoal_train_loss", "Mean loss of the latest steps.", run.loss);
  for (const auto& [name, rate] : {std::pair("sparse", run.sparse_lr), {"dense", run.dense_lr}}) {
    list.Gauge("shoal_learning_rate", "The optimizer's lr times the schedule's factor.", rate,
               {{"optimizer", name}});
  }
  if (run.eval != nullptr) AddEvalSeries(*run.eval, list);
  list.Gauge("shoal_checkpoint_timestamp_seconds", "When the latest checkpoint was written.",
             run.checkpoint_time);
  list.Gauge("shoal_checkpoint_duration_seconds", "Time that the latest save took.",
             run.checkpoint_seconds);
  list.Gauge("shoal_checkpoint_bytes", "Size of the latest save.", run.checkpoint_bytes);
}

}  // namespace

std::vector<MetricFamily> MetricFamilies(const RunIdentity& identity, const Readings& readings) {
  std::vector<MetricFamily> families;
  const RankReadings& rank = readings.rank;
  SeriesList of_rank(families, {{"run", identity.run}, {"rank", std::to_string(identity.rank)}});
  AddWorkSeries(rank, of_rank);
  if (rank.cache) AddCacheSeries(*rank.cache, rank.cache_wait_seconds, of_rank);
  if (rank.keyed_tables != nullptr) AddKeySeries(*rank.keyed_tables, of_rank);
  AddProcessSeries(identity, rank, of_rank);
  if (identity.rank == 0) {
    SeriesList of_run(families, {{"run", identity.run}});
    AddRunSeries(identity, readings.run, of_run);
  }
  return families;
}

}  // namespace shoal
