#!/usr/bin/env bash
# Installs what is missing, builds build/bin/shoal, and trains a small model on a generated click
# log. Arguments go to `shoal train`, for example: --set device=cpu
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."

# Prints the architectures of this machine's GPUs as a CMake list, or nothing.
gpu_architectures() {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    grep -Ex '[0-9]+\.[0-9]' | tr -d . | sed 's/^90$/90a/' | sort -u | paste -sd ';' || true
}

launch/install_deps.sh

options=()
if [[ ! -f build/CMakeCache.txt ]]; then
  # One architecture compiles several times faster than all of them.
  architectures=$(gpu_architectures)
  [[ -z $architectures ]] || options+=("-DSHOAL_CUDA_ARCHS=$architectures")
fi
# Its "Shoal: building ..." line says whether CUDA and NCCL were found.
cmake --preset release "${options[@]}" >&2
cmake --build --preset release --target shoal >&2

echo "Generating a click log in build/quickstart" >&2
best_auc=$(python3 launch/make_click_log.py build/quickstart)

build/bin/shoal train configs/quickstart.yaml --json "$@" >build/quickstart/result.json
# The arguments may have removed the evaluation, or made the model diverge.
auc=$(python3 -c 'import json, sys
auc = (json.load(sys.stdin)["eval"] or {}).get("auc")
print("not measured" if auc is None else format(auc, ".4f"))' <build/quickstart/result.json)
echo "Test AUC $auc; the best possible on this data is $best_auc, and guessing gives 0.5."
