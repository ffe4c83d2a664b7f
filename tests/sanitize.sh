#!/usr/bin/env bash
# Usage: tests/sanitize.sh address|thread [PYTEST_ARGUMENT...]
# Builds for the CPU and runs tests under ASan and UBSan, or those of Shoal's own threads under TSan:
# the readers, the cache, saving, the server and the C interface. Run tests/run.sh first, which
# installs what they need.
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
cmake --preset cpu -B "$out" -DSHOAL_WERROR=OFF -DCMAKE_UNITY_BUILD=ON -DCMAKE_BUILD_TYPE=Debug \
  "-DCMAKE_CXX_FLAGS_DEBUG=-Og -g1 $flags" "-DCMAKE_C_FLAGS_DEBUG=-Og -g1 $flags"

export OMP_WAIT_POLICY=passive SHOAL_BIN_DIR=$PWD/$out/bin
# The first two tests left out measure the server's resident memory, most of which is then the
# sanitizer's. The third preloads a library of its own in place of the sanitizer.
pytest=(build/venv/bin/python -m pytest -q -n 2 --dist loadfile
  -k 'not leave_memory_flat and not old_models_are_freed and not the_ranks_meet' "${@:2}")
programs=(shoal dump_batches run_predictor train_and_evaluate)
files=(
  tests/e2e/data/test_{binary_layouts,convert,data_keys,json_lines,orc_and_arrow,parquet,sequences}.py
  tests/e2e/runs/test_background_saves.py
  tests/e2e/serving/test_server{,_limits,_watch}.py
  tests/python/test_c_interface.py
)
status=0
if [[ $1 == address ]]; then
  cmake --build "$out" --target "${programs[@]}" dump_run {kernels,optim,io,sharding,engine,fuzz}_test
  for program in "$out"/bin/*_test; do
    "$program" --gtest_brief=1 || status=1
  done
  export ASAN_OPTIONS=detect_leaks=0 # Open MPI never frees its own memory.
  files+=(
    tests/e2e/*/test_{init,predict,resume,run_log,sharding,training}.py
    tests/e2e/*/test_{deltas,item_ranks,matching,recommend,sharded_sequences}.py
    tests/peers/sequences/test_{sequence_models,served_sequences}.py
  )
  # These load libshoal into Python. ASan must be a process's first library, and it can only follow
  # exceptions if the C++ library is there from the start too.
  LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
    "${pytest[@]}" tests/python/test_{frames,model,torch_inputs,torch_state,torch_steps}.py || status=1
else
  cmake --build "$out" --target "${programs[@]}" io_test sharding_test
  # TSan cannot see libgomp's barriers, so OpenMP gets one thread.
  export OMP_THREAD_LIMIT=1 TSAN_OPTIONS="halt_on_error=1:suppressions='$PWD/tests/tsan.supp'"
  "$out/bin/io_test" --gtest_brief=1 --gtest_filter='-Manifest*:Yaml*' || status=1
  "$out/bin/sharding_test" --gtest_brief=1 --gtest_filter='*Cache*:*Watchdog*' || status=1
  files+=(tests/e2e/serving/test_deltas.py::test_threads_see_only_whole_models_while_deltas_are_applied)
fi
"${pytest[@]}" "${files[@]}" || status=1
exit "$status"
