#!/usr/bin/env bash
# Installs what is missing, builds build/bin/shoal, and trains a small model on a generated click
# log. Arguments go to `shoal train`, for example: --set device=cpu
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."

launch/install_deps.sh

# A build folder that someone else has configured since keeps its options.
configured=build/quickstart-configured
if [[ ! -f build/build.ninja || ! build/CMakeCache.txt -nt $configured ]]; then
  architectures=$(launch/gpu_architectures.sh)
  if [[ -n $architectures ]]; then
    target=-DSHOAL_CUDA_ARCHS=$architectures
  else
    echo "This machine has no GPU that Shoal supports, so the build leaves CUDA out." >&2
    target=-DSHOAL_CUDA=OFF
  fi
  # The "Shoal: building ..." line says whether CUDA and NCCL were found.
  cmake --preset release "$target" >&2
  touch "$configured"
fi
cmake --build --preset release --target shoal shoal_c >&2
echo "To build for other cards, such as an A100 and an H100:" >&2
echo "  cmake --preset release -DSHOAL_CUDA_ARCHS='80;90a' && cmake --build --preset release" >&2

echo "Generating a click log in build/quickstart" >&2
best_auc=$(python3 launch/make_click_log.py build/quickstart)

build/bin/shoal train configs/quickstart.yaml --json "$@" >build/quickstart/result.json
# The arguments may have removed the evaluation, or made the model diverge.
auc=$(python3 -c 'import json, sys
auc = (json.load(sys.stdin)["eval"] or {}).get("auc")
print("not measured" if auc is None else format(auc, ".4f"))' <build/quickstart/result.json)
echo "Test AUC $auc; the best possible on this data is $best_auc, and guessing gives 0.5."
