// Learns a cluster's links from its hosts. Nothing is timed, so the answer is the same every time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

#include "engine/planning/problem.h"
#include "sharding/collectives/world.h"

namespace shoal {

// The calls of NVIDIA's management library that are used here. Each returns 0 on success. They are
// declared here since nvml.h is not part of every CUDA toolkit.
struct Nvml {
  using Gpu = void*;

  int (*count)(unsigned* gpus) = nullptr;
  int (*handle)(unsigned index, Gpu* gpu) = nullptr;
  int (*uuid)(Gpu gpu, char* text, unsigned length) = nullptr;
  int (*peer_status)(Gpu from, Gpu to, int capability, int* status) = nullptr;
};

// NVLink if it joins every two of these GPUs, and else PCIe. They are given by Device::gpu_id().
// The link is unknown if NVML fails or lacks one of them, or if they are all the same GPU.
FoundLink FindGpuLink(const Nvml& nvml, std::span<const uint64_t> gpus, const Hardware& hardware);

// The share of the host's network that each of its ranks has. `classes` stands for /sys/class.
FoundLink FindNetworkLink(const std::filesystem::path& classes, int ranks_on_host, bool gpu);

// Gives every rank the sites of all, with the links that each finds there.
std::vector<Site> GatherSites(const World& world, const Hardware& hardware, Site mine);

}  // namespace shoal
