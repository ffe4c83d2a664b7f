// The index of a checkpoint or an export: a folder of safetensors files. See
// docs/reference/formats.md.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/runtime/status.h"
#include "kernels/types.h"

namespace shoal {

inline constexpr char kManifestFile[] = "manifest.json";
// Ends the error for a manifest that is whole, but beyond this build.
inline constexpr char kNeedsLaterShoal[] = "; use a later Shoal";

// A rectangle of a tensor, in coordinates that no plan affects.
struct Region {
  int64_t first_row = 0;
  int64_t first_col = 0;
  int64_t rows = 0;
  int64_t cols = 0;
};

struct StoredFile {
  std::string name;  // The file lies in the folder itself.
  int64_t bytes = 0;
  int64_t chunk_bytes = 0;
  std::vector<uint64_t> checksums;  // XXH3-64 of each chunk, the header included.
};

// A file holds at most one piece of a tensor, under the tensor's name.
struct StoredPiece {
  std::string file;
  Region region;
};

// Its pieces tile it.
struct StoredTensor {
  std::string name;
  DType type = DType::kFp32;
  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<StoredPiece> pieces;
};

struct Manifest {
  enum class Kind { kCheckpoint, kExport };
  // The export that a delta holds the differences from.
  struct Base {
    std::string folder;                         // A plain name, beside the delta's own folder.
    std::string checksum;                       // The checksum of its manifest.
    std::map<std::string, int64_t> key_counts;  // By keyed table: its keys after the delta.
  };

  Kind kind = Kind::kCheckpoint;
  std::string config;  // Resolved YAML.
  // A JSON object, kept as one in the file: the inputs and layers, for readers without Shoal.
  std::string model = "{}";
  std::string state_digest;  // The digest of the training state that this was made from.
  // A JSON object too, which only the engine interprets: how far training had come.
  std::string run = "{}";
  // How an export stores its tables and its dense layers, such as "int4" and "fp32".
  std::string table_type;
  std::string dense_type;
  std::vector<StoredFile> files;
  std::vector<StoredTensor> tensors;
  std::string shoal_version;  // The writer's version. FormatManifest always writes its own.
  // The checksum of the text that was parsed, which identifies this very folder.
  std::string checksum;
  std::optional<Base> base;
};

// The text carries a checksum of its own. Names that are not UTF-8 come back exactly.
std::string FormatManifest(const Manifest& manifest);
// Refuses, as bad input and in bounded memory, all that is damaged, absurd or of a later version.
absl::StatusOr<Manifest> ParseManifest(std::string_view text);

// Adds the files of `part`, and its tensors' pieces to the tensors of the same names.
void MergeFiles(const Manifest& part, Manifest& whole);

// What one writer tells the one that writes the manifest: only files and tensors, which need not be
// whole yet.
std::string FormatFiles(const Manifest& part);
absl::StatusOr<Manifest> ParseFiles(std::string_view text);

}  // namespace shoal
