// What a binary format provides: one file, as a sequence of blocks.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "io/files/input_file.h"
#include "io/formats/blocks/sample_block.h"

namespace shoal {

struct BlockFileOptions {
  int threads = 1;               // For a block that is loaded in turn.
  std::shared_ptr<ReadLog> log;  // For InputFile::Open.
};

class BlockFile {
 public:
  struct Block {
    int64_t records = 0;
    LazyBlock::Loader load;
    // Then `load` is called before the next block is asked for. Otherwise any thread may call it
    // at any time, even when the file is gone.
    bool in_turn = false;
  };

  virtual ~BlockFile() = default;

  virtual int64_t records() const = 0;
  // The records after the first at which reading can start cheaply, in order, such as the starts
  // of row groups. Nothing means that it can start anywhere.
  virtual std::optional<std::vector<int64_t>> Cuts() const { return std::nullopt; }
  // About the most memory that the open file takes, with one block. It depends on the file and the
  // columns in use alone, since the number of lanes follows from it.
  virtual int64_t working_bytes() const { return 4 << 20; }

  // Before the first Next: passes over whole blocks that lie before `record`, which the file has.
  // Returns the record with which the next block starts.
  virtual absl::StatusOr<int64_t> SkipTowards(int64_t /*record*/) { return 0; }
  // Call this only while the blocks so far have fewer records than the file.
  virtual absl::StatusOr<Block> Next() = 0;
};

}  // namespace shoal
