// What a run knows of a data file. file_identity.h and row_places.h fill it in and compare it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace shoal {

struct RowMark {
  int64_t row = 0;    // The row's number in its split, from 0.
  uint64_t hash = 0;  // A hash of the row's inputs to the model.
};

// What a run with a holdout has seen of a split's rows.
struct RowPlaces {
  int64_t read = 0;
  std::optional<int64_t> total;
  std::vector<RowMark> marks;        // Sorted by row.
  std::optional<uint64_t> cut_hash;  // XXH3-64 of the first bytes of text at the split's cut.
};

struct SummedRange {
  int64_t begin = 0;
  int64_t end = 0;
  uint32_t crc = 0;  // CRC-32, as in gzip.
};

struct DataFile {
  RowPlaces RowsAt(int64_t cut) const { return rows.contains(cut) ? rows.at(cut) : RowPlaces(); }

  std::string path;
  int64_t bytes = 0;
  uint64_t ends_hash = 0;           // XXH3-64 of its first 64 KiB and then its last.
  int64_t modified_us = 0;          // Microseconds since 1970.
  int64_t hashed_bytes = 0;         // How much of the file's start `hash` covers.
  uint64_t hash = 0;                // XXH3-64 of each MiB of those, seeded with the hash before it.
  std::vector<SummedRange> ranges;  // Other bytes that the run has read.
  std::map<int64_t, RowPlaces> rows;  // By the cut at which the split begins.
};

}  // namespace shoal
