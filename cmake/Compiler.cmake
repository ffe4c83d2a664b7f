# Language level, warnings and the compiler cache.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Inside a project that names no build type, the CPU kernels would not even be inlined.
add_compile_options($<$<CONFIG:>:-O2>)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# The program and the shared library are linked from the same objects. The library exports only its
# C interface, so no call needs to allow for another definition of a function.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)

find_program(CCACHE ccache)
if(CCACHE)
  # Outside its depend mode, ccache preprocesses each file that it lacks a second time.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_DEPEND=1 ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# A failed check names its file. Only a developer's build should also name the checkout.
if(NOT SHOAL_BUILD_TESTS)
  set(short_names -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${short_names}>")
  if(PROJECT_SOURCE_DIR MATCHES "^[A-Za-z0-9_./+-]+$") # nvcc hands it to a shell unquoted.
    add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${short_names}>")
  endif()
endif()

# Argument structs are filled by name, and a field that is left out takes its default.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno;-fno-trapping-math>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${SHOAL_WERROR}>>:-Werror>")

# GCC takes the sources of a unity build for headers, in which local types would be a mistake. And
# once version 12 has inlined enough, it sees an overlap in "text" + std::string.
if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage;-Wno-restrict>")
endif()
