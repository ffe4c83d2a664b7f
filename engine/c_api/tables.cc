#include <memory>
#include <string>

#include "engine/c_api/boundary.h"
#include "engine/c_api/shoal_tables.h"
#include "engine/c_api/tables/collection.h"
#include "engine/c_api/tables/tables_config.h"

struct ShoalTables {
  std::unique_ptr<shoal::Collection> collection;
};

namespace shoal {
namespace {

ShoalStatus WithTablesText(const char** text, absl::FunctionRef<absl::StatusOr<Json>()> make) {
  return AtBoundary([&]() -> absl::Status {
    thread_local std::string kept;
    SHOAL_ASSIGN_OR_RETURN(const Json json, make());
    kept = json.dump();
    *text = kept.c_str();
    return absl::OkStatus();
  });
}

}  // namespace
}  // namespace shoal

ShoalStatus shoal_tables_describe(const char* config, const char** description) {
  return shoal::WithTablesText(description, [&]() -> absl::StatusOr<shoal::Json> {
    SHOAL_ASSIGN_OR_RETURN(const shoal::Config read, shoal::ReadTablesConfig(config));
    return shoal::DescribeTables(read);
  });
}

ShoalStatus shoal_tables_create(const char* config, DLDevice device, int sharded,
                                ShoalTables** tables) {
  return shoal::AtBoundary([&]() -> absl::Status {
    SHOAL_ASSIGN_OR_RETURN(auto made, shoal::Collection::Create(config, device, sharded != 0));
    *tables = new ShoalTables{std::move(made)};
    return absl::OkStatus();
  });
}

void shoal_tables_free(ShoalTables* tables) {
  if (tables != nullptr && !tables->collection->may_be_in_transit()) delete tables;
}

int shoal_tables_ranks(const ShoalTables* tables) { return tables->collection->ranks(); }

ShoalStatus shoal_tables_forward(ShoalTables* tables, const DLTensor* lengths, const DLTensor* ids,
                                 const DLTensor* weights, ShoalLookup lookup,
                                 const DLTensor* vectors, void* stream) {
  return shoal::AtBoundary([&] {
    return tables->collection->Forward({lengths, ids, weights, vectors}, lookup, stream);
  });
}

ShoalStatus shoal_tables_weight_gradient(ShoalTables* tables, const DLTensor* gradient,
                                         const DLTensor* weight_gradient, void* stream) {
  return shoal::AtBoundary(
      [&] { return tables->collection->WeightGradient(gradient, weight_gradient, stream); });
}

ShoalStatus shoal_tables_backward(ShoalTables* tables, const DLTensor* gradient, float lr_factor,
                                  void* stream) {
  return shoal::AtBoundary(
      [&] { return tables->collection->Backward(gradient, lr_factor, stream); });
}

ShoalStatus shoal_tables_read(ShoalTables* tables, ShoalReceiveTensor receive, void* context) {
  return shoal::AtBoundary([&] {
    return tables->collection->Read([&](const std::string& name, shoal::HostTensor tensor) {
      receive(context, name.c_str(), shoal::HandOver(std::move(tensor)));
    });
  });
}

ShoalStatus shoal_tables_write(ShoalTables* tables, const char* const* names,
                               const DLTensor* const* tensors, int64_t count) {
  return shoal::AtBoundary([&] {
    shoal::GivenTensors given;
    for (int64_t i = 0; i < count; ++i) given[names[i]] = tensors[i];
    return tables->collection->Write(std::move(given));
  });
}

ShoalStatus shoal_tables_report(ShoalTables* tables, const char** report) {
  return shoal::WithTablesText(report, [&] { return tables->collection->Report(); });
}
