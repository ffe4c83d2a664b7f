shoal_library(sharding PUBLIC shoal_optim PRIVATE MPI::MPI_CXX OpenMP::OpenMP_CXX)
if(SHOAL_HAS_CUDA)
  target_include_directories(shoal_sharding SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
endif()
