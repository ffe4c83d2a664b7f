#include "io/dataset/read_ranges.h"

#include <zlib.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "io/files/checksum.h"

namespace shoal {

void JoinRanges(std::vector<SummedRange>& ranges) {
  const auto longest_first = [](const SummedRange& range) {
    return std::pair(range.begin, -range.end);
  };
  std::ranges::sort(ranges, {}, longest_first);
  std::vector<SummedRange> joined;
  std::unordered_map<int64_t, size_t> by_end;
  for (const SummedRange& range : ranges) {
    if (const auto before = by_end.extract(range.begin)) {
      SummedRange& first = joined[before.mapped()];
      first.crc = crc32_combine(first.crc, range.crc, range.end - range.begin);
      first.end = range.end;
      by_end.emplace(range.end, before.mapped());
    } else {
      by_end.emplace(range.end, joined.size());
      joined.push_back(range);
    }
  }
  std::ranges::sort(joined, {}, longest_first);
  ranges.clear();
  for (const SummedRange& range : joined) {
    if (ranges.empty() || range.end > ranges.back().end) ranges.push_back(range);
  }
}

void RangeLog::Note(const std::string& path, int64_t offset, std::string_view bytes) {
  if (bytes.empty()) return;
  const SummedRange range = {offset, offset + std::ssize(bytes), ExtendCrc(0, bytes)};
  const std::lock_guard lock(mutex_);
  if (count_ > kMostReadRanges) return;
  ranges_[path].push_back(range);
  if (++count_ < join_at_) return;
  count_ = 0;
  for (auto& [name, ranges] : ranges_) {
    JoinRanges(ranges);
    count_ += ranges.size();
  }
  join_at_ = std::max(join_at_, 2 * count_);
}

void RangeLog::TakeNews(std::map<std::string, DataFile>& news) {
  const std::lock_guard lock(mutex_);
  count_ = 0;
  for (auto& [path, ranges] : std::exchange(ranges_, {})) {
    JoinRanges(ranges);
    news[path].ranges = std::move(ranges);
  }
}

}  // namespace shoal
