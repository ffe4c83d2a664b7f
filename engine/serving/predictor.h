// Scores requests with an exported model, inside another program. See docs/reference/serving.md.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace shoal {

// Call Predict from one thread at a time, and give each further thread a Clone. A bad request gets
// kInvalidArgument, and does not affect the next.
class Predictor {
 public:
  struct Options {
    // Reads the whole export once, to check its checksums. Without it the CPU opens any size at
    // once, but cannot notice a damaged table.
    bool verify = true;
    // More candidates than this take several passes, unless they share a history.
    int max_batch = 256;
    int threads = 1;         // The CPU computes each call with this many.
    std::optional<int> gpu;  // The CPU if empty. A GPU must be the current device in each call.
    // Kernel choices from `shoal tune`; empty for none.
    std::string tuning_file;
    // Speeds up a GPU's calls: the first with each shape of a pass captures a CUDA graph. No
    // thread of the program may then call cudaDeviceSynchronize, which would break a capture.
    bool cuda_graphs = false;
    // Takes the warnings about the tuning file, in place of standard error. Any thread that
    // predicts may call it.
    std::function<void(const std::string&)> warn;
    // Keeps a checked copy of the tables in memory instead of mapping them, so that the files may
    // change once Open or ApplyDelta has returned.
    bool copy_tables = false;
  };

  // A raw value, as a cell of the training data would hold it: "Zürich", "a|b|c", 42 or 19.99.
  // Text is UTF-8, and empty for a missing value. It is not copied, and must outlast the call.
  struct Field {
    std::string_view column;
    std::variant<std::string_view, int64_t, double> value;
  };
  // A request has each of columns() once, in any order. Other columns are ignored.
  using Request = std::vector<Field>;

  // Opens an export, or a delta with its bases. Without copy_tables, their files must not change
  // while the predictor or a clone lives. They may be deleted or renamed.
  static absl::StatusOr<std::unique_ptr<Predictor>> Open(const std::string& folder,
                                                         const Options& options);
  static absl::StatusOr<std::unique_ptr<Predictor>> Open(const std::string& folder);
  Predictor(const Predictor&) = delete;
  Predictor& operator=(const Predictor&) = delete;
  ~Predictor();

  // Makes a predictor that shares the tables, and may outlive this one. Any thread may call Clone,
  // ApplyDelta, columns and tasks at any time.
  absl::StatusOr<std::unique_ptr<Predictor>> Clone() const;
  // Moves this predictor and all that share its tables on to a delta whose base they serve. They
  // answer meanwhile, and each call sees the old model or the new one as a whole. After a failure
  // the old model goes on serving.
  absl::Status ApplyDelta(const std::string& folder);
  const std::vector<std::string>& columns() const;
  // The names of the model's tasks. The one task of data.label is "prediction".
  const std::vector<std::string>& tasks() const;

  // The prediction of a model's only task: the probability of the positive label, a regression's
  // value in the unit of its label, or a matching task's cosine. A model with several tasks gives
  // kFailedPrecondition.
  absl::StatusOr<double> Predict(const Request& request);
  // That for each candidate, whose fields together with `shared` make a request. A sequence in
  // `shared` is encoded once. For next_item, a candidate gives that column too, with its item.
  absl::StatusOr<std::vector<double>> Predict(const Request& shared,
                                              std::span<const Request> candidates);

  // The prediction of each task, in the order of tasks().
  absl::StatusOr<std::vector<double>> PredictAll(const Request& request);
  // Those for each candidate, as [candidate][task].
  absl::StatusOr<std::vector<std::vector<double>>> PredictAll(const Request& shared,
                                                              std::span<const Request> candidates);

 private:
  struct Export;
  struct State;
  explicit Predictor(std::unique_ptr<State> state);
  static absl::StatusOr<std::unique_ptr<Predictor>> Create(const std::shared_ptr<Export>& model);

  std::unique_ptr<State> state_;
};

}  // namespace shoal
