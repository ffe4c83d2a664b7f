#include "optim/cuda/update_rows.cuh"

template void shoal::LaunchUpdateRows<shoal::Fp16>(const UpdateRows&, CudaQueue&);
