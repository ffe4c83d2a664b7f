#!/usr/bin/env bash
# Usage: tests/sanitize.sh address|thread [PYTEST_ARGUMENT...]
# Builds for the CPU and runs tests under ASan and UBSan, or those of the readers, the cache and
# background saves under TSan. Run tests/run.sh first, which installs what they need.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."

case ${1:-} in
  address) flags="-fsanitize=address,undefined -fno-sanitize-recover=all" ;;
  thread) flags=-fsanitize=thread ;;
  *)
    echo "usage: $0 address|thread [PYTEST_ARGUMENT...]" >&2
    exit 2
    ;;
esac
out=build-$1
cmake --preset cpu -B "$out" -DSHOAL_WERROR=OFF -DCMAKE_UNITY_BUILD=ON \
  -DCMAKE_BUILD_TYPE=Debug "-DCMAKE_CXX_FLAGS_DEBUG=-Og -g1 $flags"

export OMP_WAIT_POLICY=passive SHOAL_BIN_DIR=$PWD/$out/bin
readers=(tests/e2e/data/test_{binary_layouts,convert,data_keys,json_lines,orc_and_arrow,parquet}.py)
status=0
if [[ $1 == address ]]; then
  cmake --build "$out" --target shoal dump_run {kernels,optim,io,sharding,engine,fuzz}_test
  for program in "$out"/bin/*_test; do
    "$program" --gtest_brief=1 || status=1
  done
  export ASAN_OPTIONS=detect_leaks=0 # Open MPI never frees its own memory.
  files=("${readers[@]}" tests/e2e/*/test_{background_saves,init,predict,resume,run_log,sharding,training}.py)
else
  cmake --build "$out" --target shoal io_test sharding_test
  # TSan cannot see libgomp's barriers. The readers' and writers' threads are Shoal's own.
  export OMP_THREAD_LIMIT=1 TSAN_OPTIONS="halt_on_error=1:suppressions='$PWD/tests/tsan.supp'"
  "$out/bin/io_test" --gtest_brief=1 --gtest_filter='-Manifest*:Yaml*' || status=1
  "$out/bin/sharding_test" --gtest_brief=1 --gtest_filter='*Cache*:*Watchdog*' || status=1
  files=("${readers[@]}" tests/e2e/runs/test_background_saves.py)
fi
build/venv/bin/python -m pytest -q -n 2 "${files[@]}" "${@:2}" || status=1
exit "$status"
