#!/usr/bin/env bash
# Installs the missing Debian 12 or Ubuntu 24.04 packages that building Shoal needs, and any more
# that are given as arguments. CUDA and NCCL come from NVIDIA and are never installed here.
set -euo pipefail

packages=(
  g++ cmake ninja-build pkg-config ccache patchelf python3 python3-pip
  libopenmpi-dev openmpi-bin libboost-dev
  libabsl-dev libcli11-dev nlohmann-json3-dev libxxhash-dev libfast-float-dev libyaml-cpp-dev
  libdlpack-dev zlib1g-dev libisal-dev libarchive-dev libdnnl-dev libonnx-dev libprotobuf-dev
  prometheus-cpp-dev
  ocl-icd-opencl-dev # oneDNN's CMake file asks for it.
  "$@"
)

die() {
  echo "install_deps: $*" >&2
  exit 1
}

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
  die "this script needs apt, as on Debian 12 or Ubuntu 24.04. Install your system's equivalents" \
    "of these packages, then run 'cmake --preset release && cmake --build --preset release':" \
    "${packages[*]}"
fi

missing=()
for package in "${packages[@]}"; do
  # One line for each architecture that dpkg knows the package in.
  states=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$states" || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)
if ((EUID != 0)); then
  command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
  apt=(sudo "${apt[@]}")
fi

echo "Installing ${missing[*]}" >&2
# One unreachable repository fails the update, and it may not be one that these packages come from.
"${apt[@]}" update >&2 || echo "install_deps: apt-get update failed; trying the old lists" >&2
"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 ||
  die "could not install ${missing[*]}; the names are those of Debian 12 and Ubuntu 24.04"
