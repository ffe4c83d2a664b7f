#include "launch/server/server.h"

#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "engine/cluster/stop_signal.h"
#include "engine/serving/scoring_config.h"
#include "io/files/disk_file.h"
#include "io/store/store.h"
#include "kernels/runtime/units.h"
#include "launch/server/routes.h"

namespace shoal {
namespace {

constexpr std::chrono::milliseconds kWatchInterval(100);
constexpr std::chrono::milliseconds kSignalInterval(50);

absl::Status CheckServeOptions(const ServeOptions& options) {
  if (options.model.empty() && options.watch.empty()) {
    return BadInput("name an export to serve, or a folder of them with --watch");
  }
  if (!options.watch.empty() && ReadManifest(options.watch).ok()) {
    return BadInput(options.watch, " is itself a model; --watch takes the folder that holds them");
  }
  if (options.name.empty() || options.name.find('/') != std::string::npos) {
    return BadInput("--name is part of a URL's path, so it must not be empty or have a '/'");
  }
  if (options.http.buffered_bytes < options.http.body_bytes) {
    return BadInput("--max-buffered must be at least --max-body, ", options.http.body_bytes);
  }
  return absl::OkStatus();
}

// Clients must leave enough file descriptors to load an export with.
void FitConnectionsToFileLimit(HttpLimits& limits, Reporter& reporter) {
  constexpr rlim_t kSpareFiles = 192;
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  const rlim_t room = std::max(files.rlim_max, kSpareFiles + 1) - kSpareFiles;
  if (std::cmp_less_equal(limits.connections, room)) return;
  limits.connections = static_cast<int>(room);
  reporter.Warn(Cat("the limit on open files leaves room for ",
                    Counted(limits.connections, "connection"), "; ulimit -n raises it"));
}

// By default, one large request would teach malloc to keep blocks of that size in every thread.
void ReturnLargeBlocksAtOnce() {
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
}

absl::Status LoadFirstModel(const ServeOptions& options, const ModelLoader& loader,
                            ExportWatcher& watcher, CurrentModel& current, Reporter& reporter) {
  if (!options.watch.empty()) SHOAL_RETURN_IF_ERROR(watcher.Poll());
  if (options.model.empty()) {
    if (current.Get() != nullptr) return absl::OkStatus();
    return BadInput(options.watch, " has no export that can be served");
  }
  if (current.Get() != nullptr) {
    if (!IsOnDisk(options.model)) reporter.Warn(Cat(options.model, " does not exist"));
    return absl::OkStatus();
  }
  SHOAL_ASSIGN_OR_RETURN(auto model, loader.Load(options.model, nullptr));
  watcher.RetryDeltasOn(*model);
  current.Replace(std::move(model));
  // The folder may hold a chain of deltas on that export. Each look takes up one of them.
  for (int64_t swaps = 0; !options.watch.empty() && swaps == watcher.swaps(); ++swaps) {
    SHOAL_RETURN_IF_ERROR(watcher.Poll());
  }
  return absl::OkStatus();
}

void WatchUntilStopped(const std::stop_token& stop, ExportWatcher& watcher, Reporter& reporter) {
  for (absl::Status last; !stop.stop_requested(); std::this_thread::sleep_for(kWatchInterval)) {
    const absl::Status status = watcher.Poll();
    if (std::exchange(last, status) != status && !status.ok()) {
      reporter.Warn(Cat(status.message(), "; the model stays as it is"));
    }
  }
}

// A GPU stays broken after a failure, so the server then ends, for its supervisor to start anew.
absl::Status AwaitStop(const Cluster& cluster, const ScoringPool& pool) {
  constexpr int kTicksBetweenTrims = 20;
  int64_t scored = 0;
  for (int64_t tick = 1; StopSignal(cluster) == 0; ++tick) {
    std::this_thread::sleep_for(kSignalInterval);
    const ScoringCounts counts = pool.counts();
    SHOAL_RETURN_IF_ERROR(counts.failure);
    // Trimming holds up other threads' allocations, so it waits for a quiet time.
    if (tick % kTicksBetweenTrims == 0 &&
        std::exchange(scored, counts.times.count) == counts.times.count) {
      malloc_trim(0);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> RunServer(ServeOptions options, const World& world, Reporter& reporter) {
  SHOAL_RETURN_IF_ERROR(CheckServeOptions(options));
  const absl::StatusOr<ListenAddress> wanted = ParseListenAddress(options.listen, /*least_port=*/0);
  SHOAL_RETURN_IF_ERROR(WithContext(wanted.status(), "--listen"));
  FitConnectionsToFileLimit(options.http, reporter);
  ReturnLargeBlocksAtOnce();
  SHOAL_ASSIGN_OR_RETURN(const auto http, HttpServer::Bind(*wanted, options.http));

  SHOAL_ASSIGN_OR_RETURN(const DeviceChoice device, DeviceForScoring(options.overrides));
  SHOAL_ASSIGN_OR_RETURN(const Cluster cluster, OpenCluster(world, device, reporter));
  SHOAL_ASSIGN_OR_RETURN(const auto loader, ModelLoader::Create(options, cluster));
  CurrentModel current;
  ExportWatcher watcher(options.watch, *loader, current, reporter);
  const absl::Status loaded = LoadFirstModel(options, *loader, watcher, current, reporter);
  watcher.ReportRefusals();
  SHOAL_RETURN_IF_ERROR(loaded);
  ScoringPool pool(options, current, loader->workers());
  CatchStopSignals();

  const ListenAddress address = http->address();
  const std::string url = Cat("http://", address.Text());
  if (!address.host.starts_with("127.") && address.host != "::1") {
    reporter.Warn(
        "other hosts can connect, and the server has no TLS and no log-in; put a proxy with both "
        "in front");
  }
  std::jthread watching;
  const std::string first = current.Get()->version->saved->store->folder();
  SHOAL_RETURN_IF_ERROR(http->Start(Routes{*http, current, pool, watcher}));
  reporter.Note(Cat("serving ", first, " as '", options.name, "' with ",
                    Counted(loader->workers(), "worker"), " on ", url));
  if (!options.watch.empty()) {
    watching = std::jthread(WatchUntilStopped, std::ref(watcher), std::ref(reporter));
  }
  const absl::Status status = AwaitStop(cluster, pool);
  watching.request_stop();
  http->Drain();
  SHOAL_RETURN_IF_ERROR(status);

  const ScoringCounts counts = pool.counts();
  return Json{{"url", url},
              {"requests", counts.times.count},
              {"candidates", counts.candidates},
              {"model_swaps", watcher.swaps()},
              {"refused_exports", watcher.refusals()}};
}

}  // namespace shoal
