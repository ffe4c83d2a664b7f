// Recognizes a file's rows in another file, whatever its name, format or compression, and also
// after rows were added, cut off or edited. Rows are compared as a model reads them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "io/dataset/file_identity.h"
#include "io/formats/data_spec.h"

namespace shoal {

struct Fingerprints {
  // Each hashes so many consecutive rows that two files do not have it in common by chance.
  std::vector<uint64_t> all;
  // A few of `all`. Two files share rows if the `chosen` of one and the `all` of the other meet.
  std::vector<uint64_t> chosen;
  uint64_t whole = 0;  // Equal for copies.
};

// Reads the start of one of `files` files, which share a fixed budget of rows. It stops at a
// failure, which whoever reads the data reports.
Fingerprints TakeFingerprints(const DataSpec& spec, const std::string& path, size_t files);

// Fingerprints that are already taken, by path.
struct FingerprintBook : std::map<std::string, Fingerprints> {};

// Takes them only if `book`, which may be null, lacks them.
Fingerprints FingerprintsFrom(const FingerprintBook* book, const DataSpec& spec,
                              const std::string& path, size_t files);

// The one fingerprint that needs no rows, and so holds for a model with other inputs too.
uint64_t FingerprintOfBytes(const DataFile& file);

}  // namespace shoal
