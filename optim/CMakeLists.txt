shoal_library(optim PUBLIC shoal_kernels PRIVATE OpenMP::OpenMP_CXX)

# Within 2 units in the last place and repeatable, without the slow paths that cost registers.
target_compile_options(shoal_optim PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--prec-div=false;--prec-sqrt=false>")
