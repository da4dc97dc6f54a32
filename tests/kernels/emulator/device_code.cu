// The host's compiler builds this file, with include/ ahead of the toolkit's headers.

#include "fusesim/kernels/cuda/spinning.cu"
#include "fusesim/kernels/cuda/streaming.cu"
