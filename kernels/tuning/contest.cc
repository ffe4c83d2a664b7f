#include "kernels/tuning/contest.h"

#include <algorithm>

#include "kernels/dense/tensor_ops.h"
#include "kernels/tuning/probes.h"
#include "kernels/tuning/result_check.h"

namespace shoal {
namespace {

// Runs are timed in laps, each one graph, since a launch from the host outlasts a small kernel.
constexpr int kMostRunsPerLap = 20;
constexpr int kFewestLaps = 5;  // The limits should leave room for this many laps.
constexpr int64_t kSweepColumns = 256;

// A point in a stream's work.
class TimeMark {
 public:
  TimeMark(Device& device, const FakeClock& clock) : event_(device.NewEvent()), clock_(clock) {}

  void Set(Stream& stream) {
    stream.Record(*event_);
    if (clock_) fake_ms_ = clock_();
  }
  double Since(const TimeMark& earlier) const {
    return clock_ ? fake_ms_ - earlier.fake_ms_ : event_->MillisecondsSince(*earlier.event_);
  }

 private:
  std::unique_ptr<Event> event_;
  const FakeClock& clock_;
  double fake_ms_ = 0;
};

class LapTimer {
 public:
  LapTimer(Tunable& tunable, const TuningSettings& settings, Device& device, Stream& stream,
           const FakeClock& clock)
      : tunable_(tunable),
        settings_(settings),
        stream_(stream),
        before_(device, clock),
        start_(device, clock),
        end_(device, clock) {}

  absl::Status Prepare(Arena& scratch, int64_t rotating_bytes) {
    SHOAL_ASSIGN_OR_RETURN(copies_,
                           tunable_.Prepare(scratch, stream_, {rotating_bytes, kMostRunsPerLap}));
    const int64_t rows = CeilDiv(rotating_bytes, kSweepColumns * SizeOf(DType::kFp32));
    sweep_ = {.values = scratch.NewMatrix(DType::kFp32, rows, kSweepColumns),
              .digest = scratch.New<uint64_t>(1)};
    SHOAL_RETURN_IF_ERROR(scratch.status());
    // Pages that were never written are all one page to a CPU's cache.
    if (rows > 0) stream_.Launch(FillRandom{.values = sweep_.values, .range = 1});
    return absl::OkStatus();
  }

  // The median time of a run.
  absl::StatusOr<double> Measure(const KernelSetting& setting) {
    SHOAL_ASSIGN_OR_RETURN(const double estimate, WarmUp(setting));
    const TimingLimit& limit = settings_.timed;
    const int runs = RunsPerLap(estimate);
    Graph graph;
    const auto lap = [&] {
      stream_.Replay(graph, [&] {
        for (int i = 0; i < runs; ++i) tunable_.Run(stream_, setting, i % std::max(copies_, 1));
      });
    };
    if (stream_.cuda_queue() != nullptr) lap();  // Captures the graph.

    std::vector<double> times;
    double spent = 0;
    do {
      before_.Set(stream_);
      ClearCaches();
      SHOAL_ASSIGN_OR_RETURN(const double ms, Time(lap));
      times.push_back(ms / runs);
      spent += end_.Since(before_);
    } while (spent < limit.ms && (std::ssize(times) + 1) * runs <= limit.iterations);
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

 private:
  absl::StatusOr<double> Time(absl::FunctionRef<void()> work) {
    start_.Set(stream_);
    work();
    end_.Set(stream_);
    SHOAL_RETURN_IF_ERROR(stream_.Synchronize());
    return end_.Since(start_);
  }

  // Returns the time of the last run, or 0 if the limits allow none.
  absl::StatusOr<double> WarmUp(const KernelSetting& setting) {
    double last = 0;
    double spent = 0;
    for (int64_t i = 0; i < settings_.warmup.iterations && spent < settings_.warmup.ms; ++i) {
      SHOAL_ASSIGN_OR_RETURN(last, Time([&] { tunable_.Run(stream_, setting, 0); }));
      spent += last;
    }
    return last;
  }

  // The first candidate decides for all, so that a lap's fixed cost favours none.
  int RunsPerLap(double estimate) {
    if (runs_per_lap_ > 0) return runs_per_lap_;
    // Caches are cleared between laps, so a run that needs that has a lap to itself.
    const bool alone = settings_.flush_icache || (copies_ == 0 && sweep_.values.rows > 0);
    auto runs = static_cast<double>(settings_.timed.iterations);
    if (estimate > 0) runs = std::min(runs, settings_.timed.ms / estimate);
    runs = std::clamp<double>(runs / kFewestLaps, 1, kMostRunsPerLap);
    return runs_per_lap_ = alone ? 1 : static_cast<int>(runs);
  }

  // The sweep only reads, so the lap has nothing of it to write back.
  void ClearCaches() {
    if (sweep_.values.rows > 0) stream_.Launch(sweep_);
    if (settings_.flush_icache) stream_.Launch(FlushInstructionCache{});
  }

  Tunable& tunable_;
  const TuningSettings& settings_;
  Stream& stream_;
  TimeMark before_;
  TimeMark start_;
  TimeMark end_;
  AddToDigest sweep_;
  int copies_ = 0;
  int runs_per_lap_ = 0;
};

}  // namespace

absl::StatusOr<ContestResult> HoldContest(Tunable& tunable, const TuningSettings& settings,
                                          Device& device, Stream& stream, const FakeClock& clock) {
  ContestResult result;
  for (Candidate& candidate : tunable.Candidates(stream)) {
    result.contestants.push_back({.candidate = std::move(candidate)});
  }
  SHOAL_CHECK(!result.contestants.empty());
  Contestant& usual = result.contestants[0];

  Arena scratch(device);
  LapTimer timer(tunable, settings, device, stream, clock);
  const double own_tolerance = tunable.tolerance();
  ResultCheck check(tunable, stream,
                    own_tolerance > 0 ? settings.tolerance.value_or(own_tolerance) : 0);
  SHOAL_RETURN_IF_ERROR(
      timer.Prepare(scratch, settings.rotating_bytes.value_or(device.l2_cache_bytes())));
  SHOAL_RETURN_IF_ERROR(check.KeepReference(scratch, usual.candidate.setting));

  Contestant* best = &usual;
  for (Contestant& contestant : result.contestants) {
    if (&contestant != &usual) {
      SHOAL_ASSIGN_OR_RETURN(contestant.fault, check.FindFault(contestant.candidate.setting));
      if (!contestant.fault.empty()) continue;
    }
    SHOAL_ASSIGN_OR_RETURN(contestant.ms, timer.Measure(contestant.candidate.setting));
    if (*contestant.ms < *best->ms) best = &contestant;
  }

  // The least of many times is partly luck, and clocks drift: so those two meet again.
  const auto saves_enough = [&] { return *best->ms < *usual.ms * (1 - settings.margin); };
  if (!saves_enough()) return result;
  SHOAL_ASSIGN_OR_RETURN(usual.ms, timer.Measure(usual.candidate.setting));
  SHOAL_ASSIGN_OR_RETURN(best->ms, timer.Measure(best->candidate.setting));
  if (saves_enough()) result.winner = static_cast<int>(best - result.contestants.data());
  return result;
}

}  // namespace shoal
