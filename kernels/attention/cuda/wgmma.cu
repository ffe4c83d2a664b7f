// Attention on Hopper. A multiprocessor keeps one thread block to the end. One thread claims jobs
// from the list, and has the copy engine bring their own rows and the blocks of their walks through
// two rings, so the next job's rows arrive during this one. Each of two warpgroups, a team, owns
// half of the tile, and computes the SiLU of one product while its next product runs.
#include "kernels/attention/cuda/wgmma_products.cuh"
#include "kernels/dense/cuda/tensor_map.h"

namespace shoal::attention {
namespace {

constexpr int kTeams = kWgmmaTileRows / kBlockRows;
constexpr int kTeamWarps = kWarpsPerBlockOfRows;
constexpr int kThreads = (kTeams + 1) * kTeamWarps * kWarp;

struct Problem {
  CUtensorMap own[2];
  CUtensorMap other[2];
  Pass pass;
  TileList list;
};

// A tile without a length ends the kernel.
struct Job {
  Tile tile;
  int head;
};

// A place in a ring of kSize slots, and the parity of its lap.
template <int kSize>
struct Turn {
  int slot = 0;
  int lap = 0;

  __device__ Turn Next() const {
    return slot + 1 == kSize ? Turn{0, lap ^ 1} : Turn{slot + 1, lap};
  }
};

// A warp releases a slot through one lane, or through each if its lanes read the slot themselves.
template <int kSize, bool kEachLane>
struct RingBarriers {
  PhaseBarrier full[kSize];
  PhaseBarrier empty[kSize];

  __device__ void Initialize() {
    for (int slot = 0; slot < kSize; ++slot) {
      full[slot].Initialize(1);
      empty[slot].Initialize(kTeams * kTeamWarps * (kEachLane ? kWarp : 1));
    }
  }
  __device__ void AwaitRoom(Turn<kSize> turn) { empty[turn.slot].Wait(turn.lap ^ 1); }
  // Every warp of both teams calls these two for every turn.
  __device__ void AwaitRows(Turn<kSize> turn) { full[turn.slot].Wait(turn.lap); }
  __device__ void Release(Turn<kSize> turn) {
    __syncwarp();
    if (kEachLane || threadIdx.x % kWarp == 0) empty[turn.slot].Arrive();
  }
};

template <PassKind kKind, int kDim>
struct WgmmaMemory {
  using Block = SharedBlock<kDim>;
  // Own queries move to registers at once, so one slot is enough where two would crowd out stages.
  static constexpr int kJobs = kKind == PassKind::kQueries && kDim == 128 ? 1 : 2;
  static constexpr int kFreeBlocks =
      224 * 1024 / sizeof(Block) - kJobs * kTeams * OwnMatrices(kKind);
  static constexpr int kStages = std::min(kFreeBlocks / 2, 8);

  Block own[kJobs][kTeams][OwnMatrices(kKind)];
  Block other[kStages][2];
  Job jobs[kJobs];
  RingBarriers<kJobs, /*kEachLane=*/true> job_ring;
  RingBarriers<kStages, /*kEachLane=*/false> stage_ring;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <int kDim>
__device__ __forceinline__ void FetchBlock(const CUtensorMap& matrix, const Job& job, int top,
                                           SharedBlock<kDim>& block, PhaseBarrier& full) {
  const int rows = min(kBlockRows, job.tile.length - top);
#pragma unroll
  for (int col = 0; col < kDim; col += block.kBoxCols) {
    CopyPartialBox<kBlockRows>(block.bytes + block.Unswizzled(0, col), matrix, job.tile.first + top,
                               rows, job.head * kDim + col, full);
  }
}

// For one thread.
template <PassKind kKind, int kDim>
__device__ __forceinline__ void FetchJobs(const Problem& problem,
                                          WgmmaMemory<kKind, kDim>& memory) {
  using Memory = WgmmaMemory<kKind, kDim>;
  const unsigned heads = problem.pass.heads;
  const unsigned jobs = problem.list.counts->tiles * heads;
  int32_t* claimed = &problem.list.counts->claimed[static_cast<int>(kKind)];
  Turn<Memory::kJobs> turn;
  Turn<Memory::kStages> stage;
  for (unsigned index = blockIdx.x; index < jobs; index = gridDim.x + atomicAdd(claimed, 1)) {
    const Job job = {problem.list.tiles[index / heads], static_cast<int>(index % heads)};
    const Walk<kKind, kWgmmaTileRows, kBlockRows> walk(job.tile);
    const int teams = walk.top + kBlockRows < job.tile.length ? 2 : 1;
    memory.job_ring.AwaitRoom(turn);
    memory.jobs[turn.slot] = job;
    PhaseBarrier& job_full = memory.job_ring.full[turn.slot];
    job_full.ArriveAndExpect(teams * sizeof(memory.own[0][0]));
#pragma unroll 1
    for (int team = 0; team < teams; ++team) {
      for (int i = 0; i < OwnMatrices(kKind); ++i) {
        FetchBlock(problem.own[i], job, walk.top + team * kBlockRows,
                   memory.own[turn.slot][team][i], job_full);
      }
    }
    turn = turn.Next();
#pragma unroll 1
    for (int step = 0; step < walk.steps; ++step, stage = stage.Next()) {
      memory.stage_ring.AwaitRoom(stage);
      PhaseBarrier& full = memory.stage_ring.full[stage.slot];
      full.ArriveAndExpect(sizeof(memory.other[0]));
      for (int i = 0; i < 2; ++i) {
        FetchBlock(problem.other[i], job, walk.BlockTop(step), memory.other[stage.slot][i], full);
      }
    }
  }
  memory.job_ring.AwaitRoom(turn);
  memory.jobs[turn.slot].tile.length = 0;
  memory.job_ring.full[turn.slot].Arrive();
}

template <PassKind kKind, int kDim>
class Team {
 public:
  using Memory = WgmmaMemory<kKind, kDim>;

  __device__ Team(const Pass& pass, Memory& memory, int team)
      : pass_(pass), memory_(memory), team_(team) {}

  __device__ __forceinline__ void Run() {
    for (;; turn_ = turn_.Next()) {
      memory_.job_ring.AwaitRows(turn_);
      const Job job = SameInWarp(memory_.jobs[turn_.slot]);
      if (job.tile.length == 0) return;
      const TileWalk walk(job.tile);
      const int top = walk.top + team_ * kBlockRows;
      if (top >= job.tile.length) {
        memory_.job_ring.Release(turn_);
        Skip(walk.steps);
      } else if constexpr (kKind == PassKind::kKeys) {
        RunKeys(job, walk, top);
      } else {
        RunQueries(job, walk, top);
      }
    }
  }

 private:
  using TileWalk = Walk<kKind, kWgmmaTileRows, kBlockRows>;

  // Lets the compiler keep all that follows from the job in the registers that a warp shares.
  __device__ static Job SameInWarp(const Job& job) {
    const auto same = [](int value) { return __shfl_sync(kWholeWarp, value, 0); };
    const Tile& tile = job.tile;
    return {{same(tile.first), same(tile.length), same(tile.history), same(tile.rank)},
            same(job.head)};
  }

  // Passes blocks that only the other team needs.
  __device__ __forceinline__ void Skip(int steps) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step, stage_ = stage_.Next()) {
      memory_.stage_ring.AwaitRows(stage_);
      memory_.stage_ring.Release(stage_);
    }
  }

  // Waits for the dots of a query pass, and replaces the scores by the weights of its sum.
  template <int kLaterProducts>
  __device__ __forceinline__ static void Activate(float (&scores)[kScores],
                                                  float (&grads)[kScores]) {
    AwaitProducts<kLaterProducts + OwnMatrices(kKind) - 1>();
    Pin(scores);
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const Silu silu(scores[i]);
      scores[i] = SumsGradient(kKind) ? silu.slope() : silu.value();
    }
    Pin(scores);
    if constexpr (SumsGradient(kKind)) {
      AwaitProducts<kLaterProducts>();
      Pin(grads);
#pragma unroll
      for (int i = 0; i < kScores; ++i) scores[i] = Silu::Chain(grads[i], scores[i]);
      Pin(scores);
    }
  }

  // The sum over one block runs during the SiLU of the next.
  __device__ __forceinline__ void RunQueries(const Job& job, const TileWalk& walk, int top) {
    constexpr bool kBackward = SumsGradient(kKind);
    HeldRows<kDim> own[OwnMatrices(kKind)];
    for (int i = 0; i < OwnMatrices(kKind); ++i) own[i].Load(memory_.own[turn_.slot][team_][i]);
    memory_.job_ring.Release(turn_);

    float sums[kDim / 2] = {};
    float scores[kScores];
    float grads[kScores];
    uint32_t weights[kScores / 2];
    const auto start_dots = [&] {
      memory_.stage_ring.AwaitRows(stage_);
      StartDots(own[0], memory_.other[stage_.slot][0], scores);
      if constexpr (kBackward) StartDots(own[1], memory_.other[stage_.slot][1], grads);
    };
    // The branch also keeps the compiler from moving the SiLU behind the wait for the sum.
    const auto mask = [&](int step) {
      const int other_top = walk.BlockTop(step);
      if (walk.NeedsMask(top, other_top)) MaskOf(walk, top, other_top).Apply(scores);
      Pin(scores);
    };
    const auto round = [&] {
#pragma unroll
      for (int i = 0; i < kScores; i += 2) weights[i / 2] = RoundPair(scores[i], scores[i + 1]);
    };
    const auto start_sum = [&](Turn<Memory::kStages> stage) {
      StartWeighted(weights, memory_.other[stage.slot][kBackward ? 0 : 1], sums);
    };
    const auto finish_sum = [&](Turn<Memory::kStages> stage) {
      AwaitProducts<0>();
      Pin(sums);
      memory_.stage_ring.Release(stage);
    };

    const int steps = walk.before + team_ + 1;
    Pin(sums);
    start_dots();
    Activate</*kLaterProducts=*/0>(scores, grads);
    mask(0);
    round();
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      const auto previous = stage_;
      stage_ = stage_.Next();
      start_dots();
      start_sum(previous);
      Activate</*kLaterProducts=*/1>(scores, grads);
      mask(step);
      finish_sum(previous);
      round();
    }
    start_sum(stage_);
    finish_sum(stage_);
    stage_ = stage_.Next();
    Skip(walk.steps - steps);
    StoreSums(sums, pass_.scale * (kBackward ? Silu::kChainScale : 1), job.tile, top, job.head,
              kBackward ? pass_.gradient : pass_.weighted);
  }

  // Two results leave no registers for the own rows, or for the scores of two blocks.
  __device__ __forceinline__ void RunKeys(const Job& job, const TileWalk& walk, int top) {
    const SharedBlock<kDim>* own = memory_.own[turn_.slot][team_];
    float weighted[kDim / 2] = {};
    float gradient[kDim / 2] = {};
    Pin(weighted);
    Pin(gradient);
    Skip(team_);
#pragma unroll 1
    for (int step = team_; step < walk.steps; ++step, stage_ = stage_.Next()) {
      const SharedBlock<kDim>* other = memory_.other[stage_.slot];
      const bool masked = walk.NeedsMask(top, walk.BlockTop(step));
      const auto diagonal = MaskOf(walk, 0, 0);  // Only a block's own diagonal needs a mask.
      float scores[kScores];
      float grads[kScores];
      memory_.stage_ring.AwaitRows(stage_);
      StartDots(own[0], other[0], scores);
      StartDots(own[1], other[1], grads);

      AwaitProducts<1>();
      Pin(scores);
      uint32_t weights[kScores / 2];
      float slopes[kScores];
#pragma unroll
      for (int i = 0; i < kScores; i += 2) {
        const Silu first(scores[i]);
        const Silu second(scores[i + 1]);
        weights[i / 2] = RoundPair(first.value(), second.value());
        slopes[i] = first.slope();
        slopes[i + 1] = second.slope();
      }
      if (masked) diagonal.Apply(weights);
      StartWeighted(weights, other[1], weighted);

      AwaitProducts<1>();
      Pin(grads);
      uint32_t chained[kScores / 2];
#pragma unroll
      for (int i = 0; i < kScores; i += 2) {
        chained[i / 2] =
            RoundPair(Silu::Chain(grads[i], slopes[i]), Silu::Chain(grads[i + 1], slopes[i + 1]));
      }
      if (masked) diagonal.Apply(chained);
      StartWeighted(chained, other[0], gradient);

      AwaitProducts<0>();
      Pin(weighted);
      Pin(gradient);
      memory_.stage_ring.Release(stage_);
    }
    memory_.job_ring.Release(turn_);
    StoreSums(weighted, pass_.scale, job.tile, top, job.head, pass_.weighted);
    StoreSums(gradient, pass_.scale * Silu::kChainScale, job.tile, top, job.head, pass_.gradient);
  }

  const Pass& pass_;
  Memory& memory_;
  int team_;
  Turn<Memory::kJobs> turn_;
  Turn<Memory::kStages> stage_;
};

#endif

template <PassKind kKind, int kDim>
__global__ void __launch_bounds__(kThreads, 1)
    WgmmaAttentionKernel(const __grid_constant__ Problem problem) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte wgmma_memory[];
  auto& memory = *reinterpret_cast<WgmmaMemory<kKind, kDim>*>(wgmma_memory);
  if (threadIdx.x == 0) {
    memory.job_ring.Initialize();
    memory.stage_ring.Initialize();
  }
  __syncthreads();
  if (const int warp = WarpOfBlock(); warp < kTeams * kTeamWarps) {
    // The teams take the registers that the third warpgroup gives up.
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    Team<kKind, kDim>(problem.pass, memory, warp / kTeamWarps).Run();
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (warp == kTeams * kTeamWarps && ElectLane()) FetchJobs(problem, memory);
  }
#else
  __trap();
#endif
}

}  // namespace

void LaunchWgmma(CudaQueue& queue, const Pass& pass, const TileList& list) {
  VisitKindAndDim(pass, [&]<PassKind kKind, int kDim>() {
    Problem problem = {.pass = pass, .list = list};
    const auto describe = [&](const Matrix& matrix, CUtensorMap& map) {
      return DescribePartialBoxes(queue, matrix, kBlockRows, SharedBlock<kDim>::kRowBytes, map);
    };
    for (int i = 0; i < 2; ++i) {
      if (i < OwnMatrices(kKind) && !describe(pass.own[i], problem.own[i])) return;
      if (!describe(pass.other[i], problem.other[i])) return;
    }
    const auto kernel = WgmmaAttentionKernel<kKind, kDim>;
    constexpr int kBytes = sizeof(WgmmaMemory<kKind, kDim>);
    queue.Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes),
                "HstuAttention");
    const unsigned blocks = std::min<int64_t>(list.capacity * pass.heads, queue.multiprocessors());
    kernel<<<blocks, kThreads, kBytes, queue.stream()>>>(problem);
    queue.Check(cudaGetLastError(), "HstuAttention");
  });
}

}  // namespace shoal::attention
