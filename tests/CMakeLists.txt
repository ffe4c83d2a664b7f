find_package(GTest REQUIRED)

# Tests are quick to run and slow to compile.
add_compile_options($<$<CONFIG:Release>:-O1>)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(shoal_test_support STATIC ${support_sources})
target_link_libraries(shoal_test_support PUBLIC shoal_kernels GTest::gmock)
target_compile_definitions(shoal_test_support PUBLIC SHOAL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# One program per layer, linked against that layer alone.
foreach(layer kernels optim io sharding engine)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  if(sources)
    add_executable(${layer}_test ${sources})
    target_link_libraries(${layer}_test PRIVATE shoal_${layer} shoal_test_support GTest::gmock_main)
    add_test(NAME ${layer} COMMAND ${layer}_test)
  endif()
endforeach()
target_link_libraries(io_test PRIVATE Parquet::parquet_shared)

add_executable(fuzz_test fuzz/replay_test.cc fuzz/data_fuzz.cc fuzz/request_fuzz.cc
                         fuzz/store_fuzz.cc)
target_link_libraries(fuzz_test PRIVATE shoal_launch shoal_test_support GTest::gmock_main)
add_test(NAME fuzz COMMAND fuzz_test)

add_executable(dump_run peers/dump_run.cc)
target_link_libraries(dump_run PRIVATE shoal_launch)

add_executable(dump_batches e2e/data/dump_batches.cc)
target_link_libraries(dump_batches PRIVATE shoal_launch)

add_executable(export_external peers/export_external.cc)
target_link_libraries(export_external PRIVATE shoal_engine)

add_executable(run_tables peers/run_tables.cc)
target_link_libraries(run_tables PRIVATE shoal_sharding shoal_test_support
                                         nlohmann_json::nlohmann_json)

add_library(shoal_jagged_rig STATIC kernels/jagged/jagged_reference.cc kernels/jagged/jagged_rig.cc)
target_link_libraries(shoal_jagged_rig PUBLIC shoal_test_support)

add_executable(run_jagged peers/run_jagged.cc)
target_link_libraries(run_jagged PRIVATE shoal_jagged_rig nlohmann_json::nlohmann_json)

add_executable(run_transfers e2e/cluster/run_transfers.cc)
target_link_libraries(run_transfers PRIVATE shoal_sharding)

add_executable(run_auc e2e/cluster/run_auc.cc)
target_link_libraries(run_auc PRIVATE shoal_engine)

add_executable(run_packed peers/run_packed.cc)
target_link_libraries(run_packed PRIVATE shoal_test_support nlohmann_json::nlohmann_json)

add_executable(embed_tables ${PROJECT_SOURCE_DIR}/docs/examples/embed_tables.cc)
target_link_libraries(embed_tables PRIVATE shoal_sharding)

add_executable(rank_items ${PROJECT_SOURCE_DIR}/docs/examples/rank_items.cc)
target_link_libraries(rank_items PRIVATE shoal_engine)

add_executable(train_and_evaluate ${PROJECT_SOURCE_DIR}/docs/examples/train_and_evaluate.c)
target_link_libraries(train_and_evaluate PRIVATE Shoal::c)

add_executable(run_predictor peers/run_predictor.cc)
target_link_libraries(run_predictor PRIVATE shoal_engine nlohmann_json::nlohmann_json)

add_subdirectory(benchmarks/programs)
