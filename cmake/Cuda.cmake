# Decides whether the CUDA device is built (SHOAL_HAS_CUDA), and for which architectures.
set(SHOAL_HAS_CUDA OFF)
if(NOT SHOAL_CUDA STREQUAL "AUTO" AND NOT SHOAL_CUDA)
  message(STATUS "Shoal: building for the CPU only, because SHOAL_CUDA is off")
  return()
endif()

find_package(CUDAToolkit 12.8 QUIET)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT
          PATH_SUFFIXES include)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  set(missing "CUDA 12.8 or later")
elseif(NOT NCCL_INCLUDE_DIR)
  set(missing "NCCL (nccl.h; set NCCL_ROOT)")
endif()
if(missing AND SHOAL_CUDA STREQUAL "AUTO")
  message(STATUS "Shoal: building for the CPU only, because ${missing} was not found")
  return()
elseif(missing)
  message(FATAL_ERROR "SHOAL_CUDA is on, but ${missing} was not found")
endif()

set(SHOAL_HAS_CUDA ON)
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
# CMake 3.25 knows neither C++20 for nvcc nor the "a" architectures, so both go as plain flags.
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)

set(cuda_flags -std=c++20 --expt-relaxed-constexpr --compress-mode=size -Xcompiler=-Wall
               -Xptxas=--warn-on-spills)
foreach(arch IN LISTS SHOAL_CUDA_ARCHS)
  list(APPEND cuda_flags -gencode=arch=compute_${arch},code=sm_${arch})
endforeach()
if("80" IN_LIST SHOAL_CUDA_ARCHS)
  # The driver compiles this PTX for cards newer than any in the list.
  list(APPEND cuda_flags -gencode=arch=compute_80,code=compute_80)
endif()
if(SHOAL_WERROR)
  list(APPEND cuda_flags --Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
message(STATUS "Shoal: building with CUDA ${CUDAToolkit_VERSION} for ${SHOAL_CUDA_ARCHS}")
