#pragma once

#include "cuda/gpu.cuh"

namespace heed::cuda {

// Launches a product of two bfloat16 matrices with its bias and ReLU, or returns false if it is of a kind or has an
// alignment that this kernel cannot take.
bool try_hopper_gemm(const Gpu& gpu, const Gemm& k);

}  // namespace heed::cuda
