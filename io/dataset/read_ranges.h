// Checksums of the bytes that a run has read, taken as its readers pass them. A CRC can be joined
// with that of the next bytes, so it does not matter which rank or thread has read what.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "io/dataset/known_file.h"
#include "io/files/input_file.h"

namespace shoal {

// A run knows no more ranges than this, in all its files together.
inline constexpr size_t kMostReadRanges = 1 << 16;

// Sorts the ranges, joins those that meet, and drops those that lie within another.
void JoinRanges(std::vector<SummedRange>& ranges);

class RangeLog : public ReadLog {
 public:
  void Note(const std::string& path, int64_t offset, std::string_view bytes) override;
  // Moves what was noted since the last call into `news`, by path.
  void TakeNews(std::map<std::string, DataFile>& news);

 private:
  std::mutex mutex_;
  std::map<std::string, std::vector<SummedRange>> ranges_;
  size_t count_ = 0;
  size_t join_at_ = 1024;  // The count at which the ranges are joined next.
};

}  // namespace shoal
