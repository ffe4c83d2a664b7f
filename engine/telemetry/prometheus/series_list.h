// Builds the metrics of a /metrics page.
#pragma once

#include <prometheus/metric_family.h>
#include <unistd.h>

#include <ctime>
#include <fstream>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "engine/telemetry/readings.h"

namespace shoal {

// Adds series that share some labels. Those of one name must follow one another.
class SeriesList {
 public:
  using ClientMetric = prometheus::ClientMetric;
  using MetricFamily = prometheus::MetricFamily;
  using MetricType = prometheus::MetricType;
  using Labels = std::vector<ClientMetric::Label>;

  SeriesList(std::vector<MetricFamily>& families, Labels shared)
      : families_(families), shared_(std::move(shared)) {}

  void Counter(const char* name, const char* help, double value, const Labels& labels = {}) {
    Add(name, help, MetricType::Counter, labels).counter.value = value;
  }

  // A value that is not known has no series, as a 0 would pass for a measurement.
  void Gauge(const char* name, const char* help, std::optional<double> value,
             const Labels& labels = {}) {
    if (value) Add(name, help, MetricType::Gauge, labels).gauge.value = *value;
  }

  void Histogram(const char* name, const char* help, const StepTimes& times) {
    ClientMetric::Histogram& histogram = Add(name, help, MetricType::Histogram, {}).histogram;
    histogram.sample_sum = times.seconds;
    for (size_t i = 0; i < times.by_bucket.size(); ++i) {
      histogram.sample_count += times.by_bucket[i];
      const bool last = i == StepTimes::kBounds.size();
      histogram.bucket.push_back(
          {histogram.sample_count,
           last ? std::numeric_limits<double>::infinity() : StepTimes::kBounds[i]});
    }
  }

  void AddProcessUsage() {
    Gauge("process_resident_memory_bytes", "Resident memory of the process.", ResidentBytes());
    Counter("process_cpu_seconds_total", "User and system CPU time.",
            static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  }

 private:
  static std::optional<double> ResidentBytes() {
    int64_t pages = 0;
    int64_t resident_pages = 0;
    if (!(std::ifstream("/proc/self/statm") >> pages >> resident_pages)) return std::nullopt;
    return resident_pages * sysconf(_SC_PAGESIZE);
  }

  ClientMetric& Add(const char* name, const char* help, MetricType type, const Labels& labels) {
    if (families_.empty() || families_.back().name != name) {
      families_.push_back({name, help, type, {}});
    }
    ClientMetric& metric = families_.back().metric.emplace_back();
    metric.label = shared_;
    metric.label.insert(metric.label.end(), labels.begin(), labels.end());
    return metric;
  }

  std::vector<MetricFamily>& families_;
  Labels shared_;
};

}  // namespace shoal
