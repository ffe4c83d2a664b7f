#include "optim/cuda/update_rows.cuh"

template void shoal::LaunchUpdateRows<shoal::Int8Code>(const UpdateRows&, CudaQueue&);
