// Token rows to the inboxes of their experts' ranks (dispatch) and back (combine), a warp a row.
#include "team.cuh"

constexpr u32 WARP = 32;
constexpr u32 VECTORS_IN_FLIGHT = 8;

DEVICE void copy_row(uint4* target, const uint4* source, u32 vectors) {
  for (u32 first = threadIdx.x % WARP; first < vectors; first += VECTORS_IN_FLIGHT * WARP) {
    uint4 held[VECTORS_IN_FLIGHT];
#pragma unroll
    for (u32 i = 0; i < VECTORS_IN_FLIGHT; i++) {
      held[i] = first + i * WARP < vectors ? __ldcg(source + first + i * WARP) : uint4{};
    }
#pragma unroll
    for (u32 i = 0; i < VECTORS_IN_FLIGHT; i++) {
      if (first + i * WARP < vectors) __stcg(target + first + i * WARP, held[i]);
    }
  }
}

template <bool DISPATCH>
DEVICE void move_rows(const Team& team, uint4* inbox, uint4* tokens, u32 row_vectors,
                      const u32* send_ends, const u32* send_rows, const u32* inbox_starts) {
  const u32 slots = send_ends[team.size - 1], own_end = send_ends[team.rank];
  const u32 warp = (blockIdx.x * blockDim.x + threadIdx.x) / WARP;
  for (u32 step = warp; step < slots; step += gridDim.x * blockDim.x / WARP) {
    const u32 slot = rotated(own_end, step, slots);
    const u32 peer = peer_of_slot(send_ends, team.size, slot);
    const u64 row = inbox_row(send_ends, inbox_starts, peer, slot);
    uint4* there = team.at(peer, inbox + row * row_vectors);
    uint4* here = tokens + u64(send_rows[slot]) * row_vectors;
    copy_row(DISPATCH ? there : here, DISPATCH ? here : there, row_vectors);
  }
}

#define DEFINE_KERNEL(name, DISPATCH)                                                          \
  TEAM_KERNEL name(const __grid_constant__ Team team, uint4* inbox, uint4* tokens,             \
                   u64 row_vectors, const u32* send_ends, const u32* send_rows,                \
                   const u32* inbox_starts) {                                                  \
    const u32 epoch = begin_call(team);                                                        \
    if (barrier(team, epoch)) {                                                                \
      move_rows<DISPATCH>(team, inbox, tokens, row_vectors, send_ends, send_rows, inbox_starts); \
      barrier(team, epoch);                                                                    \
    }                                                                                          \
    end_call(team, epoch);                                                                     \
  }
DEFINE_KERNEL(dispatch, true)
DEFINE_KERNEL(combine, false)
