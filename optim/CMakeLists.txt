shoal_library(optim PUBLIC shoal_kernels PRIVATE OpenMP::OpenMP_CXX)
