#include "optim/cuda/update_rows.cuh"

template void shoal::LaunchUpdateRows<shoal::Bf16>(const UpdateRows&, CudaQueue&);
