// In-place allreduce: between two barriers, each rank sums its slice of all ranks' buffers and
// stores it to all of them. MULTIMEM has the switch do both; the loop over peers runs anywhere.
#include "team.cuh"

constexpr u32 VECTORS_IN_FLIGHT = 4;

#if MULTIMEM
#define DEFINE_LOAD_SUM(Format, type)                                                   \
  DEVICE uint4 load_sum(Format, const Team& team, uint4* mine) {                        \
    uint4 sum;                                                                          \
    asm volatile("multimem.ld_reduce.relaxed.sys.global.add" type " {%0, %1, %2, %3}, [%4];" \
                 : "=r"(sum.x), "=r"(sum.y), "=r"(sum.z), "=r"(sum.w)                   \
                 : "l"(team.at(0, mine))                                                \
                 : "memory");                                                           \
    return sum;                                                                         \
  }
DEFINE_LOAD_SUM(F32, ".v4.f32")
DEFINE_LOAD_SUM(F16, ".acc::f32.v4.f16x2")
DEFINE_LOAD_SUM(BF16, ".acc::f32.v4.bf16x2")

DEVICE void store_sum(const Team& team, uint4* mine, uint4 sum) {
  asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(
                   team.at(0, mine)),
               "r"(sum.x), "r"(sum.y), "r"(sum.z), "r"(sum.w)
               : "memory");
}
#else
template <class Format>
DEVICE uint4 load_sum(Format, const Team& team, uint4* mine) {
  WordSum<Format> x, y, z, w;
#pragma unroll 4
  for (u32 peer = 0; peer < team.size; peer++) {
    const uint4 part = __ldcg(team.at(peer, mine));
    x.add(part.x), y.add(part.y), z.add(part.z), w.add(part.w);
  }
  return make_uint4(x.word(), y.word(), z.word(), w.word());
}

DEVICE void store_sum(const Team& team, uint4* mine, uint4 sum) {
  for (u32 peer = 0; peer < team.size; peer++) __stcg(team.at(peer, mine), sum);
}
#endif

template <class Format>
DEVICE void reduce_slice(const Team& team, uint4* buffer, u32 vectors) {
  const u32 end = slice_start(vectors, team.rank + 1, team.size);
  const u32 threads = gridDim.x * blockDim.x;
  u32 first = slice_start(vectors, team.rank, team.size) + blockIdx.x * blockDim.x + threadIdx.x;
  for (; first < end; first += VECTORS_IN_FLIGHT * threads) {
    uint4 sums[VECTORS_IN_FLIGHT];
#pragma unroll
    for (u32 i = 0; i < VECTORS_IN_FLIGHT; i++) {
      const u32 vector = first + i * threads;
      if (vector < end) sums[i] = load_sum(Format{}, team, buffer + vector);
    }
#pragma unroll
    for (u32 i = 0; i < VECTORS_IN_FLIGHT; i++) {
      const u32 vector = first + i * threads;
      if (vector < end) store_sum(team, buffer + vector, sums[i]);
    }
  }
}

#define DEFINE_KERNEL(name, Format)                                                           \
  TEAM_KERNEL allreduce_##name(const __grid_constant__ Team team, uint4* buffer, u64 vectors) { \
    const u32 epoch = begin_call(team);                                                       \
    if (barrier(team, epoch)) {                                                               \
      reduce_slice<Format>(team, buffer, vectors);                                            \
      barrier(team, epoch);                                                                   \
    }                                                                                         \
    end_call(team, epoch);                                                                    \
  }
FOR_EACH_FORMAT(DEFINE_KERNEL)
