# Decides whether the CUDA device is built (SHOAL_HAS_CUDA), and for which architectures.
set(SHOAL_HAS_CUDA OFF)
if(NOT SHOAL_CUDA STREQUAL "AUTO" AND NOT SHOAL_CUDA)
  message(STATUS "Shoal: building for the CPU only, because SHOAL_CUDA is off")
  return()
endif()

if(SHOAL_CUDA_ARCHS STREQUAL "native")
  execute_process(COMMAND bash ${PROJECT_SOURCE_DIR}/launch/gpu_architectures.sh
    OUTPUT_VARIABLE SHOAL_CUDA_ARCHS OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  if(NOT SHOAL_CUDA_ARCHS AND SHOAL_CUDA STREQUAL "AUTO")
    message(STATUS "Shoal: building for the CPU only, because this machine has no GPU")
    return()
  elseif(NOT SHOAL_CUDA_ARCHS)
    message(FATAL_ERROR "SHOAL_CUDA is on, and this machine has no GPU; set SHOAL_CUDA_ARCHS")
  endif()
  set(SHOAL_CUDA ON) # pip hides the build's output, so nobody would see a GPU go unused.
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
  message(FATAL_ERROR "SHOAL_CUDA is on, but ${missing} was not found; SHOAL_CUDA=OFF builds "
                      "for the CPU alone")
endif()

set(SHOAL_HAS_CUDA ON)
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
# CMake 3.25 knows neither the "a" architectures nor nvcc's flag for C++20.
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)

set(cuda_flags --expt-relaxed-constexpr --compress-mode=size -Xcompiler=-Wall)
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
