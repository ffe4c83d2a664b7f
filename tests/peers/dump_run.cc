// Trains as `shoal train` does, and writes every tensor before and after, for a peer to compare:
//   dump_run CONFIG FOLDER    writes FOLDER/{before,after}.ROWS.COLS.NAME as raw fp32
#include <fstream>

#include "engine/trainer.h"
#include "launch/session.h"

namespace shoal {
namespace {

absl::Status Dump(Session& session, const std::string& prefix) {
  SHOAL_ASSIGN_OR_RETURN(const auto stream, session.cluster().device->NewStream(Priority::kLow));
  for (const NamedTensor& tensor : session.model().Tensors()) {
    if (tensor.replicated && session.world().rank() + 1 != session.world().size()) continue;
    const Matrix& values = tensor.values;
    SHOAL_CHECK(values.rows == tensor.rows && values.cols == tensor.cols);
    std::vector<float> host((values.rows - 1) * values.stride + values.cols);
    stream->Copy(host.data(), values.At<float>(0), std::ssize(host));
    SHOAL_RETURN_IF_ERROR(stream->Synchronize());
    std::ofstream file(Cat(prefix, ".", tensor.rows, ".", tensor.cols, ".", tensor.name));
    for (int64_t row = 0; row < values.rows; ++row) {
      file.write(reinterpret_cast<const char*>(&host[row * values.stride]),
                 values.cols * SizeOf(DType::kFp32));
    }
    SHOAL_CHECK(file.flush().good());
  }
  return absl::OkStatus();
}

absl::StatusOr<Report> DumpRun(Session& session, const std::string& folder) {
  SHOAL_RETURN_IF_ERROR(session.BuildModel());
  SHOAL_RETURN_IF_ERROR(Dump(session, folder + "/before"));
  Trainer trainer(session.config(), session.cluster(), session.model(), session.pipeline(),
                  session.console());
  SHOAL_ASSIGN_OR_RETURN(const TrainResult result, trainer.Run());
  SHOAL_RETURN_IF_ERROR(Dump(session, folder + "/after"));
  const Metrics& metrics = result.eval.value();
  return Report{.json = {{"steps", result.steps},
                         {"train_loss", result.train_loss.value()},
                         {"auc", metrics.auc.value()},
                         {"log_loss", metrics.log_loss.value()}}};
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  SHOAL_CHECK(argc == 3);
  return shoal::Session::Run({.config = argv[1], .json = true}, [&](shoal::Session& session) {
    return shoal::DumpRun(session, argv[2]);
  });
}
