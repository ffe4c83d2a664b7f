// The operations that read table rows for a batch.
#pragma once

#include "kernels/runtime/matrix.h"
#include "kernels/tables/launch_shape.h"
#include "kernels/tables/resolve_ids.h"
#include "kernels/tables/stored_row.h"

namespace shoal {

// vectors[sample][feature's columns] = Σ weight · row over the bag, in the order of its ids,
// divided by the bag's length for a mean. An empty bag gives zeros. It skips the sequences.
struct Lookup {
  ResolveIds resolved;  // Already run. Its counts on the host are not read.
  TableGroup group;
  Matrix vectors;
  LaunchShape shape;

  Lookup Tuned(Stream& stream) const;
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Writes weight · row for each id of the group's sequences, at Bags::VectorStart. Ids are shared
// out one by one, so the lengths of the bags do not matter.
struct LookupTokens {
  ResolveIds resolved;  // As in Lookup.
  TableGroup group;
  Matrix vectors;        // Only its start and its type count.
  int64_t most_ids = 0;  // What a GPU's launch is sized for. More ids only take longer.

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// The gradient of each id's weight: its vector's gradient dotted with its row.
struct IdWeightGradient {
  ResolveIds resolved;
  Matrix gradient;
  float* weight_gradient = nullptr;

  // The part of that product from every `step`-th column of each block, starting at `first`.
  template <typename T>
  SHOAL_HOST_DEVICE float Share(int32_t position, int first, int step) const {
    const Bags& bags = resolved.bags;
    const TaggedAddress ref = resolved.refs[position];
    if (ref.address() == kNoAddress) return 0;
    const int32_t bag = resolved.bag_of[position];
    const FeatureView feature = bags.features[bag / bags.samples];
    const TableView& table = bags.tables[feature.table];
    const T* vector = gradient.At<T>(0, bags.VectorStart(feature, ref.tag(), position));
    float sum = 0;
    VisitStorage(table.storage, [&]<typename S>() {
      for (int block = 0; block < table.blocks; ++block, vector += table.block_dim) {
        for (int k = first; k < table.block_dim; k += step) {
          sum += Load(vector + k) *
                 StoredValue<S>(table.LookedUp(ref.address(), block), table.block_dim, k);
        }
      }
    });
    return sum / bags.Divisor(feature, bag);
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
