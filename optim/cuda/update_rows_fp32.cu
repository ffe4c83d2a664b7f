#include "optim/cuda/update_rows.cuh"

template void shoal::LaunchUpdateRows<float>(const UpdateRows&, CudaQueue&);
