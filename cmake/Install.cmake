# What `cmake --install` puts where. Its parts find each other by relative paths, so that the prefix
# can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(private_libraries ${CMAKE_INSTALL_LIBDIR}/shoal)
set(package_files ${CMAKE_INSTALL_LIBDIR}/cmake/Shoal)
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/shoal)
set(home ${CMAKE_INSTALL_DATADIR}/shoal)
set(manual ${CMAKE_INSTALL_DATADIR}/doc/shoal)

function(path_between variable from to)
  cmake_path(ABSOLUTE_PATH from BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(ABSOLUTE_PATH to BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH path ${from} ${to})
  set(${variable} ${path} PARENT_SCOPE)
endfunction()

# The program.
path_between(libraries_from_program ${CMAKE_INSTALL_BINDIR} ${private_libraries})
set_property(TARGET shoal APPEND PROPERTY INSTALL_RPATH $ORIGIN/${libraries_from_program})
install(TARGETS shoal)

if(SHOAL_PYARROW)
  get_target_property(arrow Shoal::arrow IMPORTED_LOCATION)
  get_target_property(parquet Shoal::parquet IMPORTED_LOCATION)
  install(FILES ${arrow} ${parquet} DESTINATION ${private_libraries})
  cmake_path(GET arrow FILENAME arrow_file)
  cmake_path(GET parquet FILENAME parquet_file)
  if(SHOAL_ARROW_LICENSES)
    install(FILES ${SHOAL_ARROW_LICENSES} DESTINATION ${manual}/arrow)
  else()
    install(CODE [[message(FATAL_ERROR "Arrow cannot be installed without its licence: "
                           "SHOAL_ARROW_DIR has no pyarrow-VERSION.dist-info folder beside it")]])
  endif()
endif()

# The launchers and configs, laid out as in a checkout.
install(DIRECTORY launch DESTINATION ${home} USE_SOURCE_PERMISSIONS FILES_MATCHING
  PATTERN *.py PATTERN *.sbatch PATTERN remote_shell.sh PATTERN netns_hosts.sh
  PATTERN __pycache__ EXCLUDE)
install(DIRECTORY configs DESTINATION ${home})
path_between(home_from_program ${CMAKE_INSTALL_BINDIR} ${home})
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links)
foreach(launcher node hosts slurm)
  set(link ${PROJECT_BINARY_DIR}/links/shoal-run-${launcher})
  file(CREATE_LINK ${home_from_program}/launch/run_${launcher}.py ${link} SYMBOLIC)
  install(FILES ${link} TYPE BIN)
endforeach()

install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${manual})
install(DIRECTORY docs DESTINATION ${manual} PATTERN __pycache__ EXCLUDE)

# The C interface.
set_property(TARGET shoal_c APPEND PROPERTY INSTALL_RPATH $ORIGIN/shoal)
install(TARGETS shoal_c EXPORT ShoalTargets INCLUDES DESTINATION ${headers})
install(DIRECTORY engine/c_api DESTINATION ${headers}/engine FILES_MATCHING PATTERN shoal*.h)

# The C++ library.
install(TARGETS shoal_kernels shoal_optim shoal_io shoal_sharding shoal_engine EXPORT ShoalTargets
  ARCHIVE DESTINATION ${private_libraries} INCLUDES DESTINATION ${headers})
foreach(header engine/serving/predictor.h kernels/types.h optim/optimizer.h
               sharding/embedding_tables.h sharding/table_spec.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${headers}/${folder})
endforeach()
install(EXPORT ShoalTargets NAMESPACE Shoal:: DESTINATION ${package_files})

# Static libraries leave their dependencies to the program that links them. So the package runs the
# build's own searches, except that a failure only makes Shoal not found.
file(READ ${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake searches)
string(REGEX REPLACE "find_package\\(([^)]*) REQUIRED" "find_dependency(\\1" searches "${searches}")
string(REGEX REPLACE "pkg_check_modules\\(([^)]*) REQUIRED" "shoal_find_module(\\1"
       searches "${searches}")
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/ShoalConfig.cmake.in
  package/ShoalConfig.cmake INSTALL_DESTINATION ${package_files} PATH_VARS private_libraries
  NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(package/ShoalConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_files})
