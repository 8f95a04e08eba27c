// The engine's kernels as sm_75 has them: without cp.async and the larger mma.sync shapes.

#define __CUDA_ARCH__ 750
#include "kernels/engine_twin.cpp"
