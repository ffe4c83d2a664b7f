# What comes from the system; launch/install_deps.sh names the packages. find_package(Shoal) runs a
# copy of this file, so every search belongs here.
find_package(absl REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CLI11 REQUIRED)
find_package(dnnl REQUIRED)
find_package(FastFloat REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(nlohmann_json REQUIRED)
find_package(Protobuf REQUIRED) # ONNX's CMake file needs it, and does not look for it.
find_package(ONNX REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(archive REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# yaml-cpp exports the namespaced target only from 0.8.
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()
