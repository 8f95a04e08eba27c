// The engine's kernels, unchanged, for the host.

#include <cuda_builtins.h>

#include "device/define_twin.h"
#include "kernels/kernels.cu"

using namespace sf::cuda;

SIM_DEFINE_TWIN(SF_CUDA_KERNELS(SIM_KERNEL))
