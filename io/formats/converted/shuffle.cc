// A file that fits in a window is permuted. A larger one is first dealt out: each window is
// permuted and cut into one piece for each pile. The piles are then shuffled in turn and joined.
#include "io/formats/converted/shuffle.h"

#include <algorithm>
#include <filesystem>
#include <span>
#include <vector>

#include "io/batches/batch_reader.h"
#include "io/files/publish.h"
#include "io/formats/converted/converted_file.h"
#include "io/formats/converted/converted_writer.h"
#include "kernels/runtime/random.h"

namespace shoal {
namespace {

constexpr int64_t kMostPiles = 128;  // Each is an open file.

class Shuffler {
 public:
  Shuffler(const DataSpec& spec, const ShuffleOptions& options, Device& host, ConvertedWriter& out)
      : spec_(spec), options_(options), host_(host), out_(out) {}

  // Appends the file's records to the output, and removes it.
  absl::Status Consume(const std::string& path, int64_t records, int64_t bytes) {
    const int64_t windows = std::min(records, CeilDiv(bytes, options_.most_bytes));
    const int64_t block = BlockRecordsFor(bytes / std::max<int64_t>(1, records));
    if (windows <= 1 || records < 4) return Deal(path, records, block, {&out_, 1});

    // Windows of equal size, or the last one's records would all go to the first piles.
    const int64_t pile_count = std::min(windows, kMostPiles);
    const int64_t share = CeilDiv(records, windows * pile_count);
    const int64_t pieces = CeilDiv(share, block);
    const int64_t piece = CeilDiv(share, pieces);
    std::vector<ConvertedWriter> piles;
    for (int64_t i = 0; i < pile_count; ++i) {
      SHOAL_ASSIGN_OR_RETURN(ConvertedWriter pile,
                             ConvertedWriter::Create(spec_, Cat(path, ".", i)));
      piles.push_back(std::move(pile));
    }
    SHOAL_RETURN_IF_ERROR(Deal(path, piece * pieces * pile_count, piece, piles));
    for (ConvertedWriter& pile : piles) SHOAL_RETURN_IF_ERROR(pile.Finish());
    for (int64_t i = 0; i < pile_count; ++i) {
      SHOAL_RETURN_IF_ERROR(Consume(Cat(path, ".", i), piles[i].records(), piles[i].bytes()));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Deal(const std::string& path, int64_t window, int64_t piece,
                    std::span<ConvertedWriter> piles) {
    if (window > 0) {
      SHOAL_ASSIGN_OR_RETURN(const auto reader,
                             OpenBatchReader(host_, spec_,
                                             {.files = {path},
                                              .batch = piece,
                                              .shuffle = window,
                                              .seed = RandomBits(options_.seed, passes_++),
                                              .threads = options_.threads}));
      for (size_t number = 0;; ++number) {
        SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<const Batch> batch, reader->Next());
        if (batch == nullptr) break;
        SHOAL_RETURN_IF_ERROR(piles[number % piles.size()].Append(batch, reader->notes().bad_rows));
        options_.on_progress();
      }
    }
    std::error_code error;
    if (std::filesystem::remove(path, error)) return absl::OkStatus();
    return absl::InternalError(Cat("cannot remove ", path, ": ", error.message()));
  }

  const DataSpec& spec_;
  const ShuffleOptions& options_;
  Device& host_;
  ConvertedWriter& out_;
  int64_t passes_ = 0;
};

}  // namespace

absl::Status ShuffleConvertedFile(DataSpec spec, const std::string& path,
                                  const ShuffleOptions& options) {
  spec.format = DataFormat::kShoal;
  spec.skip_bad_rows = true;
  SHOAL_ASSIGN_OR_RETURN(auto file, OpenConvertedFile(spec, path));
  const int64_t records = file->records();
  file.reset();  // An open file would keep its space in use.

  const std::unique_ptr<Device> host = OpenCpuDevice(0);  // It outlives the batches being written.
  const std::string shuffled = Cat(path, ".shuffled");
  SHOAL_ASSIGN_OR_RETURN(ConvertedWriter out,
                         ConvertedWriter::Create(spec, shuffled, options.threads));
  SHOAL_ASSIGN_OR_RETURN(const InputStat stat, StatInputFile(path));
  SHOAL_RETURN_IF_ERROR(Shuffler(spec, options, *host, out).Consume(path, records, stat.bytes));
  SHOAL_RETURN_IF_ERROR(out.Finish());
  return Publish(shuffled, path);
}

}  // namespace shoal
