// What every kernel uses.
#pragma once
#include "indexing.cuh"

#define DEVICE __device__ __forceinline__

DEVICE u64 now_ns() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
