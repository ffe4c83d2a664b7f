// The lookup only reads its tables and its batch, so a scratch result is all that it needs.
#include "kernels/tables/lookup.h"
#include "kernels/tuning/ops/table_shapes.h"
#include "kernels/tuning/tuner.h"

namespace shoal {
namespace {

class TunableLookup : public Tunable {
 public:
  explicit TunableLookup(const Lookup& op) : op_(op) {}

  std::vector<Candidate> Candidates(Stream& stream) const override {
    return LaunchShapes(stream, op_.group);
  }

  absl::StatusOr<int> Prepare(Arena& scratch, Stream& /*stream*/, Rotation /*rotation*/) override {
    op_.vectors.cols = op_.vectors.stride;
    op_.vectors.data = scratch.New<std::byte>(bytes());
    SHOAL_RETURN_IF_ERROR(scratch.status());
    return 0;
  }

  void Run(Stream& stream, const KernelSetting& setting, int /*copy*/) const override {
    Lookup op = op_;
    op.shape = setting.As<LaunchShape>();
    stream.LaunchAsIs(op);
  }

  Matrix Result(Stream& stream, const KernelSetting& setting) const override {
    stream.ZeroBytes(op_.vectors.data, bytes());
    Run(stream, setting, 0);
    return op_.vectors;
  }

  double tolerance() const override { return 0; }

 private:
  int64_t bytes() const { return op_.vectors.rows * op_.vectors.stride * SizeOf(op_.vectors.type); }

  Lookup op_;
};

}  // namespace

Lookup Lookup::Tuned(Stream& stream) const {
  Lookup op = *this;
  if (vectors.rows == 0) return op;
  const OpKey key = {"Lookup", TableParams(group, vectors)};
  const auto setting =
      stream.tuner()->Choose(stream, key, [&] { return std::make_unique<TunableLookup>(op); });
  if (setting) op.shape = setting->As<LaunchShape>();
  return op;
}

}  // namespace shoal
