// A table in memory that serves as data. Its address leads to it for as long as it has an owner.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/runtime/status.h"

struct ArrowArrayStream;

namespace arrow {
class Array;
class RecordBatch;
class Schema;
}  // namespace arrow

namespace shoal {

// Many threads may read a frame at once.
class Frame {
 public:
  // Reads `stream` to its end and releases it, also on failure. The batches are not copied.
  static absl::StatusOr<std::shared_ptr<const Frame>> Import(ArrowArrayStream* stream,
                                                             std::string_view name);
  // Bad input if no frame of this process has the address.
  static absl::StatusOr<std::shared_ptr<const Frame>> Find(const std::string& address);
  // The frames whose addresses the text holds. A command opens its data many times, so it owns
  // these while it runs, in case their first owner lets go meanwhile.
  static std::vector<std::shared_ptr<const Frame>> NamedIn(std::string_view text);

  Frame() = default;
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  const std::string& address() const { return address_; }
  const arrow::Schema& schema() const { return *schema_; }
  int64_t rows() const { return starts_.back(); }

  // The rows from `begin` to before `end` of one field: a piece from each batch that has some.
  std::vector<std::shared_ptr<arrow::Array>> Pieces(int field, int64_t begin, int64_t end) const;

 private:
  absl::Status ReadBatches(ArrowArrayStream* stream);

  std::string address_;
  std::shared_ptr<arrow::Schema> schema_;
  std::vector<std::shared_ptr<arrow::RecordBatch>> batches_;  // None is empty.
  std::vector<int64_t> starts_ = {0};                         // By batch, and then all rows.
};

}  // namespace shoal
