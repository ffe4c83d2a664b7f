# What `pip install` puts into the package's folder _native.
set_property(TARGET shoal APPEND PROPERTY INSTALL_RPATH $ORIGIN/../lib)
set_property(TARGET shoal_c APPEND PROPERTY INSTALL_RPATH $ORIGIN)
install(TARGETS shoal shoal_c RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(FILES $<TARGET_FILE:Shoal::arrow> $<TARGET_FILE:Shoal::parquet> DESTINATION lib)
install(FILES ${SHOAL_ARROW_LICENSES} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/arrow)
