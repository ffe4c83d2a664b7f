cmake_minimum_required(VERSION 3.25)
project(Shoal VERSION 0.1.0 LANGUAGES C CXX)

option(SHOAL_BUILD_TESTS "Build the tests" OFF)
option(SHOAL_WERROR "Treat compiler warnings as errors" OFF)
option(SHOAL_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
set(SHOAL_CUDA AUTO CACHE STRING "Build the CUDA device: AUTO, ON or OFF")
set(SHOAL_CUDA_ARCHS "80;89;90a;100;120" CACHE STRING "GPU architectures to build, such as 90a")

# Most of a file's time goes to the system's headers, so each target is compiled as one file.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()

include(cmake/Compiler.cmake)
include(cmake/Cuda.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Arrow.cmake)
include(cmake/Library.cmake)

# Each layer may use only those before it.
add_subdirectory(kernels)
add_subdirectory(optim)
add_subdirectory(io)
add_subdirectory(sharding)
add_subdirectory(engine)
add_subdirectory(launch)

if(SHOAL_IN_WHEEL)
  include(cmake/Wheel.cmake)
elseif(SHOAL_INSTALL)
  include(cmake/Install.cmake)
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/Package.cmake)
  endif()
endif()

if(SHOAL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
