#include "io/batches/lanes/windows.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "io/batches/lanes/packed_rows.h"
#include "kernels/runtime/random.h"

namespace shoal {
namespace {

// Keeps the order unrelated to other values drawn from the same seed.
constexpr uint64_t kShuffleStream = 0x73687566666c65;

// Fisher-Yates. std::shuffle would give another order with another standard library.
void Permute(std::span<Record> window, uint64_t key) {
  constexpr size_t kAhead = 16;  // The draws are made early, so that their records can be fetched.
  size_t draws[kAhead];
  const auto draw = [&](size_t size) {
    draws[size % kAhead] = RandomBits(key, size) % size;
    __builtin_prefetch(&window[draws[size % kAhead]]);
  };
  for (size_t i = 0; i < std::min(kAhead, window.size()); ++i) draw(window.size() - i);
  for (size_t size = window.size(); size > 1; --size) {
    std::swap(window[size - 1], window[draws[size % kAhead]]);
    if (size > kAhead) draw(size - kAhead);
  }
}

}  // namespace

WindowMaker::WindowMaker(const ReadOptions& options, int64_t lane, Limits limits,
                         const LanePosition& start, int64_t likely_size)
    : options_(options),
      lane_(lane),
      limits_(limits),
      to_pass_(start.before),
      known_size_(start.size),
      number_(start.window),
      likely_size_(likely_size) {}

bool WindowMaker::IsFull(int64_t records) const {
  if (known_size_ > 0) return records == known_size_;
  return records >= limits_.records || bytes_ >= limits_.bytes;
}

void WindowMaker::Add(const LaneChunk& chunk, std::vector<LaneChunk>& windows) {
  const std::vector<Record>& found = chunk.rows.records;
  const int64_t size = chunk.rows.size();
  const auto progress_at = [&](int64_t record) {
    return std::lerp(chunk.progress_before, chunk.progress_after,
                     static_cast<double>(record) / static_cast<double>(size));
  };
  int64_t first = std::min(to_pass_, size);
  to_pass_ -= first;
  for (int64_t end = first; first < size; first = end) {
    RecordChunk& rows = open_.rows;
    if (rows.records.empty()) {
      open_.start = {.place = chunk.start.place, .before = first, .window = number_};
      open_.progress_before = progress_at(first);
      rows.decoder = chunk.rows.decoder;
      rows.records.reserve(likely_size_ + likely_size_ / 16);
    }
    do {
      bytes_ += PackedRows::Bytes(found[end++]);
    } while (end < size && !IsFull(rows.size() + end - first));
    rows.records.insert(rows.records.end(), found.begin() + first, found.begin() + end);
    rows.storage.insert(rows.storage.end(), chunk.rows.storage.begin(), chunk.rows.storage.end());
    open_.progress_after = progress_at(end);
    if (IsFull(rows.size())) windows.push_back(Close());
  }
  if (!chunk.is_last) return;
  if (!chunk.failure.ok()) open_ = {.failure = chunk.failure};
  open_.is_last = true;
  open_.progress_after = 1;
  windows.push_back(Close());
}

LaneChunk WindowMaker::Close() {
  const uint64_t number = number_++ + (static_cast<uint64_t>(lane_) << 48);
  Permute(open_.rows.records, RandomBits(options_.seed, kShuffleStream, options_.epoch, number));
  open_.start.size = likely_size_ = open_.rows.size();
  known_size_ = bytes_ = 0;
  return std::exchange(open_, {});
}

}  // namespace shoal
