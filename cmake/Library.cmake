# shoal_library(NAME [PUBLIC libs...] [PRIVATE libs...])
#
# Builds the current folder as the static library shoal_NAME, which other projects call Shoal::NAME.
# Sources under a cuda/ folder join it only in a CUDA build, and those of the program's main.cc and
# of the C interface never do.
function(shoal_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc *.cu)
  list(FILTER sources EXCLUDE REGEX "^(cli/main.cc$|c_api/)")
  if(NOT SHOAL_HAS_CUDA)
    list(FILTER sources EXCLUDE REGEX "(^|/)cuda/")
  endif()
  add_library(shoal_${name} STATIC ${sources})
  add_library(Shoal::${name} ALIAS shoal_${name})
  set_target_properties(shoal_${name} PROPERTIES EXPORT_NAME ${name})
  target_link_libraries(shoal_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})

  # From version 3.31, CMake would join these in a unity build too.
  set(kernels ${sources})
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

  # The launch bounds of our kernels are set for Hopper, where none may spill. CUB's are its own.
  if(SHOAL_CUDA_ARCHS STREQUAL "90a")
    list(REMOVE_ITEM kernels tables/cuda/sort_and_scan.cu)
    set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -Xptxas=--warn-on-spills)
  endif()

  # The loops of the CPU device need the vectorizer's full cost model.
  if(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
    list(FILTER sources INCLUDE REGEX "(^|/)cpu/")
    set_source_files_properties(${sources} PROPERTIES
      COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)
  endif()
endfunction()

# shoal_define(SOURCES NAME=VALUE)
#
# Defines a macro for SOURCES, so that a new value recompiles no other. A unity build defines it
# for the whole folder, as a source with flags of its own would leave its group.
function(shoal_define sources definition)
  if(CMAKE_UNITY_BUILD)
    add_compile_definitions("$<$<COMPILE_LANGUAGE:CXX>:${definition}>")
  else()
    set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_DEFINITIONS "${definition}")
  endif()
endfunction()
