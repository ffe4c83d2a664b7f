# Provides Parquet::parquet_shared. Debian and Ubuntu do not package Arrow, so unless the system has
# it, its C++ libraries and headers come from Arrow's own Python package.
set(SHOAL_ARROW_DIR "$ENV{SHOAL_ARROW_DIR}" CACHE PATH
    "The folder of a pyarrow package, to use instead of downloading one")
file(READ ${CMAKE_CURRENT_LIST_DIR}/../pyproject.toml python_project)
string(REGEX REPLACE ".*pyarrow==([0-9.]+).*" "\\1" pyarrow_version "${python_project}")

set(SHOAL_IN_WHEEL OFF)
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  set(SHOAL_IN_WHEEL ON)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import pyarrow; print(pyarrow.__path__[0], end='')"
    OUTPUT_VARIABLE SHOAL_ARROW_DIR COMMAND_ERROR_IS_FATAL ANY)
endif()

if(NOT SHOAL_ARROW_DIR)
  find_package(Parquet CONFIG QUIET)
  if(TARGET Parquet::parquet_shared)
    message(STATUS "Shoal: using the system's Arrow ${Parquet_VERSION}")
    return()
  endif()
endif()

function(download_pyarrow folder)
  find_program(PYTHON3 python3 REQUIRED)
  message(STATUS "Shoal: downloading pyarrow ${pyarrow_version}, for Arrow's C++ libraries")
  set(partial ${folder}.partial)
  file(REMOVE_RECURSE ${partial})
  execute_process(
    COMMAND ${PYTHON3} -m pip download --quiet --disable-pip-version-check --no-deps
            --only-binary=:all: --dest ${partial} pyarrow==${pyarrow_version}
    RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "pip could not download pyarrow ${pyarrow_version}. Install Arrow's "
                        "libparquet-dev, or set SHOAL_ARROW_DIR to a pyarrow package's folder")
  endif()
  string(REGEX REPLACE "([][*?])" "[\\1]" literal "${partial}")
  file(GLOB wheel "${literal}/*.whl")
  file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${partial} PATTERNS
       pyarrow/include/* pyarrow/libarrow.so.* pyarrow/libparquet.so.* *.dist-info/licenses/*)
  file(REMOVE ${wheel})
  file(RENAME ${partial} ${folder})
endfunction()

set(SHOAL_PYARROW ${SHOAL_ARROW_DIR})
if(NOT SHOAL_PYARROW)
  set(unpacked ${PROJECT_BINARY_DIR}/pyarrow-${pyarrow_version})
  if(NOT EXISTS ${unpacked})
    download_pyarrow(${unpacked})
  endif()
  set(SHOAL_PYARROW ${unpacked}/pyarrow)
endif()

string(REGEX REPLACE "([][*?])" "[\\1]" literal "${SHOAL_PYARROW}")
file(GLOB_RECURSE SHOAL_ARROW_LICENSES
     "${literal}-*.dist-info/LICENSE.txt" "${literal}-*.dist-info/NOTICE.txt")

# A process loads only one library of a name, and a Python process may have another Arrow. Sets
# `variable`, the path of libarrow or libparquet, to a copy that has a name of its own.
function(rename_for_wheel variable)
  find_program(PATCHELF patchelf REQUIRED)
  cmake_path(GET ${variable} FILENAME file)
  string(REGEX MATCH "[0-9]+$" version ${file})
  string(REPLACE "lib" "libshoal_" renamed ${file})
  set(copy ${PROJECT_BINARY_DIR}/${renamed})
  file(COPY_FILE ${${variable}} ${copy})
  foreach(change "--set-soname;${renamed}"
                 "--replace-needed;libarrow.so.${version};libshoal_arrow.so.${version}")
    execute_process(COMMAND ${PATCHELF} ${change} ${copy} COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
  set(${variable} ${copy} PARENT_SCOPE)
endfunction()

# Under Shoal's name, so that the installed package cannot take another Arrow for this one.
foreach(name arrow parquet)
  file(GLOB library "${literal}/lib${name}.so.[0-9][0-9][0-9][0-9]")
  if(NOT library)
    message(FATAL_ERROR "${SHOAL_PYARROW} has no lib${name}; is it a pyarrow package's folder?")
  endif()
  if(SHOAL_IN_WHEEL)
    rename_for_wheel(library)
  endif()
  add_library(Shoal::${name} SHARED IMPORTED)
  set_target_properties(Shoal::${name} PROPERTIES
    IMPORTED_LOCATION ${library} INTERFACE_INCLUDE_DIRECTORIES ${SHOAL_PYARROW}/include)
endforeach()
target_link_libraries(Shoal::parquet INTERFACE Shoal::arrow)
add_library(Parquet::parquet_shared ALIAS Shoal::parquet)
