// A fixture that builds a model, drives it through EmbeddingTables and checks it against float64.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sharding/embedding_tables.h"
#include "tests/sharding/reference_rules.h"
#include "tests/sharding/reference_tables.h"

namespace shoal {

using Part = EmbeddingTables::Part;

inline constexpr DType kStorageTypes[] = {DType::kFp32, DType::kFp16, DType::kBf16, DType::kInt8};
std::string Describe(DType type);

// The parts that a table has, the weights first.
std::vector<Part> PartsOf(const TableSpec& spec);

class TablesFixture : public DeviceTest {
 protected:
  static constexpr float kLrFactor = 0.5;

  // Starts another model.
  void Reset();
  // Adds a table, with a feature for each pooling. The result is valid until the next call.
  TableSpec& AddTable(int64_t rows, int dim, const Optimizer& optimizer, DType dtype = DType::kFp32,
                      const std::vector<Pooling>& poolings = {Pooling::kSum});
  // Creates the tables on this test's device, and a reference with their initial weights.
  void Build(int64_t max_samples);
  void BuildWithoutReference(int64_t max_samples);

  // Skewed, so that runs of every length occur. Some bags are empty.
  TestBags RandomBags(int64_t samples, int longest);
  Table RandomGradient(const TestBags& bags);

  EmbeddingTables::Ids UploadIds(const TestBags& bags);
  // With no padding between rows. bf16 values must be exact.
  void* UploadVectors(const Table& vectors, DType type);
  // Full of NaN, and followed by a row that must stay so.
  void* PoisonedVectors(const TestBags& bags, DType type);
  Table DownloadVectors(const void* vectors, const TestBags& bags, DType type);

  Table Forward(const TestBags& bags, DType type = DType::kFp32, bool for_backward = true);
  // Forward and Backward, unchecked and without the reference.
  void Step(const TestBags& bags, const Table& gradient);

  Table Read(int table, Part part = Part::kWeights);
  // The reference gets them too, as they were stored.
  void WriteWeights(int table, const Table& weights);
  // Every part of every table.
  std::vector<std::vector<double>> ReadAll();

  // Checks the vectors, the weight gradients and all that the update leaves. The reference then
  // continues from the stored values, so that rounding does not add up over the steps.
  void CheckStep(const TestBags& bags, const Table& gradient, DType type = DType::kFp32);
  void CheckStep(const TestBags& bags, DType type = DType::kFp32) {
    CheckStep(bags, RandomGradient(bags), type);
  }

  EmbeddingTables::Options options_;
  bool id_weights_ = false;
  IdType id_type_ = IdType::kInt64;
  std::unique_ptr<EmbeddingTables> tables_;
  std::optional<ReferenceTables> reference_;

 private:
  void CheckTable(int index, const ReferenceTable& before);
  void CheckDenseGradient(int index);
};

}  // namespace shoal
