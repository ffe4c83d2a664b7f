// Each thread does whatever is needed next: it makes a whole slice into a batch, or feeds the lane
// that is furthest behind. Only finding a lane's records goes in order; they are decoded side by
// side. Chunks and batches are put in order by their numbers, so nothing depends on timing.
#include "io/batches/batch_reader.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <new>
#include <system_error>
#include <thread>
#include <utility>

#include "io/batches/batch_pool.h"
#include "io/batches/lanes/lane_queue.h"
#include "io/batches/lanes/lane_slots.h"
#include "io/batches/lanes/packed_rows.h"
#include "io/batches/lanes/windows.h"
#include "io/batches/synthetic_source.h"
#include "io/formats/limits.h"
#include "io/formats/text/streams/line_numbers.h"

namespace shoal {
namespace {

// No less than a block of converted data, which one thread must load while any others wait.
constexpr int64_t kRecordsFoundAtOnce = 8192;
constexpr int kMostBatchesAhead = 18;
// An object store keeps a thread waiting, so each lane gets one, up to this many.
constexpr int64_t kMostWaitingThreads = 32;

struct Lane {
  Lane(const LaneSetting& setting, int64_t lane, double share, const LanePosition& start,
       int threads, const Shelf<DiskBuffer>& slabs)
      : number(lane),
        share(share),
        source(setting, lane, start.place, threads),
        packer(std::make_shared<PackedRows>(setting.spec, slabs)),
        queue(start) {
    const ReadOptions& options = setting.options;
    const auto part = [&](int64_t all) {
      const double own = std::ceil(share * static_cast<double>(all));
      return own < static_cast<double>(all) ? static_cast<int64_t>(own) : all;
    };
    if (part(options.shuffle) <= 1) return;
    const WindowMaker::Limits limits = {part(options.shuffle), part(options.window_bytes)};
    const int64_t records = RecordsByLane(*setting.plan)[lane];
    const int64_t row_bytes = setting.plan->row_bytes;
    windows.emplace(
        options, lane, limits, start,
        row_bytes > 0 ? std::min({limits.records, limits.bytes / row_bytes, records}) : 0);
  }

  const int64_t number;
  const double share;
  LaneSource source;  // It belongs to the thread that has set `is_finding`.
  const std::shared_ptr<PackedRows> packer;

  std::mutex ordering;  // Guards the next three, and is taken before the reader's mutex.
  std::map<int64_t, LaneChunk> early;
  int64_t next_in_order = 0;
  std::optional<WindowMaker> windows;

  // The reader's mutex guards the rest.
  LaneQueue queue;
  bool is_finding = false;
  bool found_all = false;
  int64_t chunks_found = 0;
  int64_t chunks_queued = 0;
  int64_t records_found = 0;
  int64_t records_to_skip = 0;
};

// One rank's part of a batch.
struct Slice {
  std::vector<ChunkRange> ranges;
  int64_t records_of_lanes = 0;
  absl::Status failure;  // Why the data could not be read past these records.
  double progress = 1;
  std::vector<LanePosition> positions;  // Where the rank's lanes stand after the batch.
  SliceNotes notes;
  absl::StatusOr<std::shared_ptr<Batch>> batch;
};

std::vector<ClassCounts> CountClasses(const DataSpec& spec, const Samples& samples) {
  const size_t tasks = spec.labels.size();
  std::vector<ClassCounts> classes(tasks);
  for (size_t task = 0; task < tasks; ++task) {
    if (spec.labels[task].is_number || spec.labels[task].is_absent) continue;
    int32_t zeros = 0;
    int32_t positives = 0;
    for (size_t i = task; i < samples.labels.size(); i += tasks) {
      zeros += samples.labels[i] == 0 ? 1 : 0;
      positives += samples.labels[i] > 0 ? 1 : 0;
    }
    classes[task] = {zeros - static_cast<int32_t>(samples.bad_rows.size()), positives};
  }
  return classes;
}

class LaneReader : public BatchReader {
 public:
  LaneReader(Device& device, const DataSpec& spec, const ReadOptions& options)
      : setting_(spec, options),
        slots_(*setting_.plan, options.batch),
        pool_(device, spec, SliceSize(options.batch, options.rank, options.ranks),
              options.bucket_rows, options.repeats, shelf_.batches),
        thread_count_(options.threads) {
    const auto [first, end] = slots_.LanesOf(options.rank, options.ranks);
    const int threads_per_lane = std::max<int>(1, options.threads / (end - first));
    for (int64_t lane = first; lane < end; ++lane) {
      const double share = slots_.Share(lane);
      const LanePosition start =
          options.start.lanes.empty()
              ? LanePosition{.taken = std::llround(share * options.first_record)}
              : options.start.lanes[lane];
      lanes_.emplace_back(setting_, lane, share, start, threads_per_lane, shelf_.slabs);
      positions_.push_back(start);
    }
    if (std::ranges::any_of(options.files, IsRemote)) {
      thread_count_ += std::min(end - first, kMostWaitingThreads);
    }
  }
  ~LaneReader() override { Stop(); }

  // Not in the constructor: if one thread cannot start, the destructor must stop the others.
  absl::Status Start() try {
    const std::lock_guard lock(mutex_);  // The windows may take all the memory that there is.
    while (std::ssize(threads_) < thread_count_) threads_.emplace_back([this] { Work(); });
    return absl::OkStatus();
  } catch (const std::system_error& failure) {
    return absl::ResourceExhaustedError(
        Cat("cannot start a thread to read the data: ", failure.what()));
  }

  absl::StatusOr<std::shared_ptr<Batch>> Next() override {
    SHOAL_RETURN_IF_ERROR(failure_);
    std::unique_lock lock(mutex_);
    made_one_.wait(lock, [&] { return HasAnswer(); });
    notes_ = {};
    if (out_of_memory_) {
      lock.unlock();
      threads_.clear();
      made_.clear();
      lanes_.clear();  // Frees the windows, which leaves room to report.
      return failure_ = ReaderOutOfMemory();
    }
    if (!made_.contains(returned_)) {
      progress_ = 1;
      return nullptr;
    }
    Slice slice = std::move(made_.extract(returned_++).mapped());
    lock.unlock();
    has_work_.notify_one();

    if (!slice.batch.ok()) {
      Stop();
      constexpr std::chrono::seconds kLongestCount(30);
      return failure_ = WithFileLine(slice.batch.status(), Clock::now() + kLongestCount);
    }
    progress_ = slice.progress;
    positions_ = std::move(slice.positions);
    notes_ = std::move(slice.notes);
    CountFirstLines();
    return std::move(slice.batch);
  }

  absl::StatusOr<std::shared_ptr<Batch>> Padding() override {
    Samples none;
    none.Reset(setting_.spec);
    return pool_.Pack(none, 0);
  }

  SliceNotes& notes() override { return notes_; }
  double progress() const override { return progress_; }

  std::vector<std::optional<LanePosition>> positions() const override {
    std::vector<std::optional<LanePosition>> all(setting_.plan->lanes);
    std::ranges::copy(positions_,
                      all.begin() + slots_.LanesOf(options_.rank, options_.ranks).first);
    return all;
  }

  int64_t records_to_skip() const override {
    const std::lock_guard lock(mutex_);
    if (returned_ > 0 || HasAnswer()) return 0;
    int64_t records = 1;
    for (const Lane& lane : lanes_) records += lane.records_to_skip + lane.queue.records_to_drop();
    return records;
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  bool HasAnswer() const {
    return out_of_memory_ || made_.contains(returned_) || (all_cut_ && returned_ == cut_);
  }

  void Stop() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    has_work_.notify_all();
  }

  // Only the first few bad rows are ever shown, and none is worth a long wait.
  void CountFirstLines() {
    for (size_t i = 0; i < notes_.bad_rows.size() && lines_counted_ < kMostCausesShown; ++i) {
      constexpr std::chrono::seconds kLongestCount(2);
      absl::Status& cause = notes_.bad_rows[i].cause;
      cause = WithFileLine(cause, Clock::now() + kLongestCount);
      ++lines_counted_;
    }
  }

  void Work() try {
    Samples samples;
    for (Lock lock(mutex_); !stopped_;) {
      if (CanCutSlice()) {
        MakeBatch(samples, lock);
      } else if (Lane* lane = NeediestLane()) {
        Feed(*lane, samples, lock);
      } else {
        has_work_.wait(lock);
      }
    }
  } catch (const std::bad_alloc&) {
    const std::lock_guard lock(mutex_);
    out_of_memory_ = stopped_ = true;
    has_work_.notify_all();
    made_one_.notify_one();
  }

  // The lane's slots in the next batch.
  std::pair<int64_t, int64_t> SlotsOf(const Lane& lane) const {
    const int64_t batch = options_.start.batch + cut_;
    return {slots_.Begin(lane.number, batch), slots_.Begin(lane.number + 1, batch)};
  }

  bool CanCutSlice() const {
    if (all_cut_ || cut_ - returned_ >= std::min(options_.threads + 2, kMostBatchesAhead)) {
      return false;
    }
    return std::ranges::all_of(lanes_, [&](const Lane& lane) {
      const auto [begin, end] = SlotsOf(lane);
      return lane.queue.has_all() || lane.queue.records() >= std::max<int64_t>(1, end - begin);
    });
  }

  // Returns nothing after the last batch.
  std::optional<Slice> CutSlice() {
    const int64_t own_begin = SliceBegin(options_.batch, options_.rank, options_.ranks);
    const int64_t own_end = SliceBegin(options_.batch, options_.rank + 1, options_.ranks);
    Slice slice;
    bool has_more = false;
    for (Lane& lane : lanes_) {
      const auto [begin, end] = SlotsOf(lane);
      LaneQueue& queue = lane.queue;
      has_more |= queue.records() > 0;
      if (queue.records() < std::max<int64_t>(1, end - begin))
        slice.failure.Update(queue.failure());
      const int64_t taken =
          queue.Take(end - begin, own_begin - begin, own_end - begin, slice.ranges);
      const int64_t own = std::min(own_end, begin + taken) - std::max(own_begin, begin);
      if (own > 0) slice.notes.lanes.push_back({lane.number, own});
      slice.records_of_lanes += taken;
      slice.progress = std::min(slice.progress, queue.progress());
      slice.positions.push_back(queue.position());
    }
    all_cut_ = !has_more || !slice.failure.ok();
    if (has_more || !slice.failure.ok()) return slice;
    return std::nullopt;
  }

  void MakeBatch(Samples& samples, Lock& lock) {
    std::optional<Slice> slice = CutSlice();
    if (slice) {
      const int64_t number = cut_++;
      lock.unlock();
      has_work_.notify_one();
      slice->batch = Decode(*slice, samples);
      if (slice->batch.ok()) slice->notes.classes = CountClasses(setting_.spec, samples);
      slice->notes.kept = std::move(samples.kept);
      slice->notes.bad_rows = std::move(samples.bad_rows);
      slice->ranges = {};  // May free whole windows, which should not happen under the lock.
      lock.lock();
      made_.emplace(number, *std::move(slice));
    }
    made_one_.notify_one();
  }

  absl::StatusOr<std::shared_ptr<Batch>> Decode(const Slice& slice, Samples& samples) {
    samples.Reset(setting_.spec);
    // Neighbours with one decoder go together, which lets blocks lend their ids.
    std::vector<Record> joined;
    for (auto range = slice.ranges.begin(); range != slice.ranges.end();) {
      const RecordDecoder& decoder = *range->chunk->rows.decoder;
      std::span<const Record> records = (range++)->own;
      for (; range != slice.ranges.end() && range->chunk->rows.decoder.get() == &decoder; ++range) {
        if (records.data() != joined.data()) joined.assign(records.begin(), records.end());
        joined.insert(joined.end(), range->own.begin(), range->own.end());
        records = joined;
      }
      if (records.empty()) continue;
      SHOAL_RETURN_IF_ERROR(decoder.Decode(records, range == slice.ranges.end(), samples));
      if (!setting_.spec.skip_bad_rows && !samples.bad_rows.empty()) {
        return samples.bad_rows.front().cause;
      }
      int64_t ids = 0;
      for (const FeatureBags& bags : samples.features) ids += bags.CountIds();
      if (ids > kMaxIdsPerBatch) return TooManyIds();
    }
    SHOAL_RETURN_IF_ERROR(slice.failure);
    return pool_.Pack(samples, slice.records_of_lanes);
  }

  // A lane stays one window, and two batches, ahead of the window in use.
  Lane* NeediestLane() {
    Lane* neediest = nullptr;
    for (Lane& lane : lanes_) {
      const bool is_ahead =
          lane.queue.chunks() >= 2 && lane.queue.records() >= 2 * lane.share * options_.batch + 2;
      if (lane.is_finding || lane.found_all || is_ahead ||
          lane.chunks_found - lane.chunks_queued > options_.threads) {
        continue;
      }
      if (neediest == nullptr ||
          lane.records_found * neediest->share < neediest->records_found * lane.share) {
        neediest = &lane;
      }
    }
    return all_cut_ ? nullptr : neediest;
  }

  void Feed(Lane& lane, Samples& samples, Lock& lock) {
    lane.is_finding = true;
    const int64_t number = lane.chunks_found++;
    lock.unlock();
    has_work_.notify_one();
    LaneChunk chunk = lane.source.NextMixed(kRecordsFoundAtOnce);
    lock.lock();
    lane.is_finding = false;
    lane.found_all |= chunk.is_last;
    lane.records_found += chunk.rows.size();
    lane.records_to_skip = lane.source.records_to_skip();
    lock.unlock();

    const int64_t found = chunk.rows.size();
    if (chunk.is_mixed) has_work_.notify_one();
    lane.source.SiftByColumn(chunk);
    if (!chunk.rows.records.empty() && (lane.windows || HoldsMuchElse(chunk.rows, found))) {
      has_work_.notify_one();
      if (absl::Status failure = lane.packer->Pack(chunk.rows, samples); !failure.ok()) {
        chunk = {.is_last = true, .failure = std::move(failure)};
      }
    }
    Enqueue(lane, number, std::move(chunk));
    lock.lock();
  }

  // Whether records that wait for their batch would keep much memory that they do not need.
  // They are what SiftByColumn has left of so many that were `found`.
  bool HoldsMuchElse(const RecordChunk& rows, int64_t found) const {
    constexpr int64_t kLongRowBytes = 1024;
    const Holdout& holdout = options_.holdout;
    if (holdout.rule.goes_by_place() ? holdout.reads_held_out == (holdout.rule.share < 0.5)
                                     : 2 * rows.size() < found) {
      return true;
    }
    const std::string_view first = rows.records.front().bytes;
    return rows.records.back().bytes.end() - first.begin() > kLongRowBytes * rows.size();
  }

  void Enqueue(Lane& lane, int64_t number, LaneChunk chunk) {
    const std::lock_guard ordering(lane.ordering);
    lane.early.emplace(number, std::move(chunk));
    std::vector<LaneChunk> ready;
    for (; lane.early.contains(lane.next_in_order); ++lane.next_in_order) {
      LaneChunk next = std::move(lane.early.extract(lane.next_in_order).mapped());
      if (lane.windows) {
        lane.windows->Add(next, ready);
      } else {
        ready.push_back(std::move(next));
      }
    }
    const std::lock_guard lock(mutex_);
    lane.chunks_queued = lane.next_in_order;
    for (LaneChunk& next : ready) lane.queue.Push(std::move(next));
    lane.found_all |= lane.queue.has_all();
  }

  const LaneSetting setting_;
  const ReadOptions& options_ = setting_.options;
  const BatchShelf shelf_ = options_.shelf != nullptr ? *options_.shelf : BatchShelf();
  const LaneSlots slots_;
  BatchPool pool_;
  int64_t thread_count_;

  // The consumer's own.
  absl::Status failure_;
  double progress_ = 0;
  std::vector<LanePosition> positions_;
  SliceNotes notes_;
  size_t lines_counted_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable made_one_;
  std::deque<Lane> lanes_;
  std::map<int64_t, Slice> made_;  // By the batch's number since the start.
  int64_t cut_ = 0;
  int64_t returned_ = 0;
  bool all_cut_ = false;
  bool stopped_ = false;
  bool out_of_memory_ = false;

  std::vector<std::jthread> threads_;  // Last, so that they are joined before the rest goes.
};

}  // namespace

absl::StatusOr<std::unique_ptr<BatchReader>> OpenBatchReader(Device& device, const DataSpec& spec,
                                                             const ReadOptions& options) {
  if (options.batch < 1) return BadInput("the batch must be 1 or more, not ", options.batch);
  if (options.shuffle < 0) return BadInput("shuffle must be 0 or more, not ", options.shuffle);
  SHOAL_CHECK(options.threads >= 1);
  SHOAL_CHECK(0 <= options.rank && options.rank < options.ranks);
  for (const IdColumn& feature : spec.features) {
    if (feature.rows < 1) return BadInput("table '", feature.table, "' has no rows");
  }
  if (spec.format == DataFormat::kSynthetic) {
    SHOAL_RETURN_IF_ERROR(CheckSyntheticSpec(spec, CeilDiv(options.batch, options.ranks)));
  } else if (options.files.empty()) {
    return NoRows(options.files);
  }
  auto reader = std::make_unique<LaneReader>(device, spec, options);
  SHOAL_RETURN_IF_ERROR(reader->Start());
  return reader;
}

}  // namespace shoal
