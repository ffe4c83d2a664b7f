add_executable(reader_bench reader_bench.cc)
target_link_libraries(reader_bench PRIVATE shoal_io PkgConfig::xxhash)

add_executable(predictor_bench predictor_bench.cc)
target_link_libraries(predictor_bench PRIVATE shoal_engine)

add_executable(tables_bench tables_bench.cc tables_case.cc ../../sharding/reference_rules.cc)
target_link_libraries(tables_bench PRIVATE shoal_engine shoal_test_support CLI11::CLI11)

add_executable(jagged_bench jagged_bench.cc)
target_link_libraries(jagged_bench PRIVATE shoal_jagged_rig CLI11::CLI11)

add_executable(store_bench store_bench.cc)
target_link_libraries(store_bench PRIVATE shoal_io)

add_executable(packing_bench packing_bench.cc ../../kernels/tables/packed_reference.cc)
target_link_libraries(packing_bench PRIVATE shoal_test_support CLI11::CLI11)

add_executable(gemm_bench gemm_bench.cc)
target_link_libraries(gemm_bench PRIVATE shoal_test_support CLI11::CLI11)

add_executable(telemetry_bench telemetry_bench.cc)
target_link_libraries(telemetry_bench PRIVATE shoal_engine)

add_executable(metrics_bench metrics_bench.cc)
target_link_libraries(metrics_bench PRIVATE shoal_engine)

add_executable(attention_bench attention_bench.cc)
target_link_libraries(attention_bench PRIVATE shoal_test_support CLI11::CLI11)

add_executable(sequence_bench sequence_bench.cc)
target_link_libraries(sequence_bench PRIVATE shoal_test_support CLI11::CLI11)
