# The fuzzers, for run.sh. A project of its own, since it needs clang and only the parsers.
cmake_minimum_required(VERSION 3.25)
project(ShoalFuzz LANGUAGES CXX)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)

find_package(absl REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET libxxhash libarchive libisal zlib)
include(${root}/cmake/Arrow.cmake)

set(CMAKE_CXX_STANDARD 20)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
                    -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)
add_compile_definitions(_GLIBCXX_ASSERTIONS SHOAL_HAS_CUDA=0 SHOAL_XXH_DISPATCH=0
                        SHOAL_VERSION="fuzz")
include_directories(${root})
link_libraries(absl::statusor absl::str_format PkgConfig::libraries Parquet::parquet_shared)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/io/characters.cc ${root}/io/formats/*.cc
     ${root}/io/dataset/*.cc ${root}/io/batches/*.cc ${root}/io/frames/*.cc
     ${root}/io/files/*.cc ${root}/io/store/*.cc)
# These need a device.
list(FILTER sources EXCLUDE REGEX
     "/(batch_[a-z]*|shuffle|store|chunk_reader|[a-z]*_writer)\\.cc$")
add_library(parsers STATIC ${sources} ${root}/tests/support/temp_dir.cc one_thread.cc
                           ${root}/kernels/runtime/device.cc)
set_target_properties(parsers PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)

add_executable(store_fuzz store_fuzz.cc)
add_executable(data_fuzz data_fuzz.cc data_fuzz_main.cc)
file(GLOB protocol CONFIGURE_DEPENDS ${root}/launch/server/protocol/*.cc)
list(FILTER protocol EXCLUDE REGEX "/answers\\.cc$")
add_executable(request_fuzz request_fuzz.cc request_fuzz_main.cc ${protocol}
                            ${root}/engine/serving/column_request.cc)
target_link_libraries(request_fuzz PRIVATE parsers)
target_link_libraries(store_fuzz PRIVATE parsers)
target_link_libraries(data_fuzz PRIVATE parsers)
