// The C interface of libshoal: embedding tables under another trainer. See
// docs/reference/libraries.md.
//
// Tensors are dense, row-major and borrowed. Those of a step lie on the tables' device, which must
// be the current one if it is a GPU. `stream` is the cudaStream_t that the work is ordered on, and
// must outlive the tables. When the tables are sharded, all ranks make the same calls in the same
// order, and a failure reaches them all.
#ifndef SHOAL_TABLES_H_
#define SHOAL_TABLES_H_

#include <dlpack/dlpack.h>
#include <stdint.h>

#include "shoal.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ShoalTables ShoalTables;

// Checks a config without allocating its tables. `config` is JSON with the sections `tables`,
// `table_defaults`, `optimizer`, `seed` and `cluster` of a run's config, and the `batch` to plan
// for. The JSON in `description` lists the tables and, in their order, the features. It is valid
// until this thread's next call.
ShoalStatus shoal_tables_describe(const char* config, const char** description);

// Allocates the tables. If `sharded` is not 0 and a launcher started this process, they are spread
// over its ranks, for which MPI is started unless it has been.
ShoalStatus shoal_tables_create(const char* config, DLDevice device, int sharded,
                                ShoalTables** tables);
// It waits for no other rank.
void shoal_tables_free(ShoalTables* tables);
int shoal_tables_ranks(const ShoalTables* tables);

typedef enum ShoalLookup {
  SHOAL_SCORE = 0,        // No backward follows, and no key is admitted or counted.
  SHOAL_TRAIN = 1,        // A backward may follow.
  SHOAL_TRAIN_AGAIN = 2,  // As SHOAL_TRAIN, but an earlier call has counted the batch's keys.
} ShoalLookup;

// Pools a batch into `vectors`, [sample][the features' columns] in fp32 or bf16. `lengths` is int32
// [feature · sample], `ids` is int32 or int64, and `weights` is null or fp32 with one for each id.
// The caller applies a feature's `max_length` and `missing`. The three must stay as they are until
// the next call has returned. Ranks may have different numbers of samples, or none.
//
// A bad id or length changes no table. A lone GPU that trains does not wait for that check, and so
// the next call reports it.
ShoalStatus shoal_tables_forward(ShoalTables* tables, const DLTensor* lengths, const DLTensor* ids,
                                 const DLTensor* weights, ShoalLookup lookup,
                                 const DLTensor* vectors, void* stream);

// The gradient of the last forward's weights, from that of its vectors. It needs a single rank.
ShoalStatus shoal_tables_weight_gradient(ShoalTables* tables, const DLTensor* gradient,
                                         const DLTensor* weight_gradient, void* stream);

// Updates the rows of the last forward, once, from the sum of all ranks' gradients. `lr_factor`
// multiplies every learning rate, as the schedule does.
ShoalStatus shoal_tables_backward(ShoalTables* tables, const DLTensor* gradient, float lr_factor,
                                  void* stream);

// The state is tensors in host memory that know no plan: "steps", and "TABLE.PART" with the parts
// of a checkpoint. Every rank gets or gives them whole.

// `receive` owns each tensor that it is called with.
typedef void (*ShoalReceiveTensor)(void* context, const char* name, DLManagedTensor* tensor);
ShoalStatus shoal_tables_read(ShoalTables* tables, ShoalReceiveTensor receive, void* context);

// Replaces the tables whose weights are given, and clears what else is not given of those. Weights
// may be fp32 for any storage type, and must be for fp16 and bf16. Bad tensors change nothing.
ShoalStatus shoal_tables_write(ShoalTables* tables, const char* const* names,
                               const DLTensor* const* tensors, int64_t count);

// JSON with the steps, the dropped updates, and each table's plan and keys. It is valid until this
// thread's next call.
ShoalStatus shoal_tables_report(ShoalTables* tables, const char** report);

#ifdef __cplusplus
}
#endif

#endif  // SHOAL_TABLES_H_
