// Finds the records of one file, in whichever format it is.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/files/input_file.h"
#include "io/formats/blocks/sample_block.h"
#include "io/formats/record_source.h"

namespace shoal {

// The stretch of a file from one cut to the next. In a binary file a cut is a record's number. In
// text it is a byte, and takes effect at a row soon after; where none is found, the part before the
// cut goes on to the next. So any cuts divide a file's records among its parts.
struct FilePart {
  int64_t begin = 0;
  std::vector<int64_t> later_cuts;  // All of them, in order.
};

struct CursorOptions {
  FilePart part;
  // The cursor starts at this record of the part if it can, and otherwise before it.
  int64_t record = 0;
  int64_t byte = 0;  // What next_byte() was at that record, if the file has not changed since.
  int threads = 1;
  Shelf<SampleBlock> shelf;
  // A BlockGatherer, or null. Cursors that share one can have their records decoded together.
  std::shared_ptr<const RecordDecoder> gatherer;
  std::shared_ptr<ReadLog> log;
  std::optional<int64_t> file_bytes;  // A file of another size is refused.
  // Gets the two cuts of a part of text, each with the bytes that follow it. May be null.
  std::function<void(int64_t cut, std::string_view bytes)> on_cut;
};

// Checks that the file has the columns of `spec`, which outlives the cursor and its records.
absl::StatusOr<std::unique_ptr<RecordSource>> OpenFileCursor(const DataSpec& spec,
                                                             const std::string& path,
                                                             const CursorOptions& options = {});

// What a quick look at a file shows. It follows from the file's bytes and the arguments alone.
struct FileSurvey {
  int64_t bytes = 0;
  int64_t records = 0;  // An estimate for text, and 0 only if there are none.
  int64_t extent = 0;   // The cuts lie below this: the records, or the bytes of text.
  std::optional<std::vector<int64_t>> cuts;  // Nothing if it can be cut anywhere.
  int64_t working_bytes = 0;                 // About the memory that a cursor takes.
};

// Checks the file as OpenFileCursor does. Of text, it reads about `sample_bytes` after the start.
absl::StatusOr<FileSurvey> SurveyFile(const DataSpec& spec, const std::string& path,
                                      int64_t sample_bytes);

// Decodes the rows of one file, bad ones too, some at a time and until `visit` returns false.
// The samples are those of WithoutTwinsAndGroup(spec).
absl::Status VisitSamples(DataSpec spec, const std::string& path,
                          absl::FunctionRef<bool(const Samples&)> visit, FilePart part = {});

}  // namespace shoal
