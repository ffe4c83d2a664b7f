// Tells whether a data file still has the bytes that a run has read. Its size, its ends and its
// modification time are quick to get. Its checksums are taken as the run reads it, and are checked
// only once that time has changed.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/dataset/known_file.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Called after each piece of a long read, as a sign of life.
using OnPiece = absl::FunctionRef<void()>;

// With nothing hashed yet.
absl::StatusOr<DataFile> IdentifyFile(const std::string& path);
absl::StatusOr<std::vector<DataFile>> IdentifyFiles(const std::vector<std::string>& paths,
                                                    OnPiece on_progress);

// Extends the hash over the first `bytes` of the file, or a little more. It stays as it is if the
// file has been modified since it was identified.
absl::Status HashUpTo(int64_t bytes, DataFile& file, OnPiece on_progress);

// Compares the files as far as `known` has checksums. If they match, `now` takes over what is
// known.
absl::StatusOr<bool> HasSameBytes(const DataFile& known, DataFile& now, OnPiece on_progress);
// Applies HasSameBytes to each pair of files.
absl::StatusOr<bool> HaveSameBytes(std::span<const DataFile> known, std::span<DataFile> now,
                                   OnPiece on_progress);

// "PATH has changed (…)".
std::string DescribeChange(const DataFile& known, const DataFile& now);

// Gives the file its present size and time, and returns whether they are new.
bool UpdateStamp(DataFile& file);

// Bad input if the file has other bytes. One that was only touched gets its new time. One that is
// gone passes: its rows have been read, or else the reader will miss it.
absl::Status CheckUnchanged(DataFile& file, OnPiece on_progress);

}  // namespace shoal
