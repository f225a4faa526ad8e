// Who handles what, and where it lies. Plain C++, so that it is also tested without a GPU.
#pragma once

#ifdef __CUDACC__
#define PURE __device__ __forceinline__
#else
#define PURE inline
#endif

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// The first of the vectors that `rank` reduces: vectors * rank / ranks, without 64-bit division.
PURE u32 slice_start(u32 vectors, u32 rank, u32 ranks) {
  return vectors / ranks * rank + vectors % ranks * rank / ranks;
}

// The same for packets, of which two carry one vector.
PURE u32 packet_slice_start(u32 packets, u32 rank, u32 ranks) {
  return 2 * slice_start(packets / 2, rank, ranks);
}

PURE u32 longest_packet_slice(u32 packets, u32 ranks) {
  return 2 * ((packets / 2 + ranks - 1) / ranks);
}

// Scratch space has one row of `pitch` packets for each sender; two-shot results follow the rows.
PURE u32 packet_slot(u32 row, u32 pitch, u32 packet) { return row * pitch + packet; }

// Counts from `first` around a ring, so that ranks don't all address the same peer at once.
PURE u32 rotated(u32 first, u32 step, u32 size) {
  return first + step < size ? first + step : first + step - size;
}

// The peer that a send slot goes to, from inclusive cumulative counts.
PURE u32 peer_of_slot(const u32* send_ends, u32 ranks, u32 slot) {
  u32 low = 0, high = ranks - 1;
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (send_ends[middle] > slot) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

PURE u32 inbox_row(const u32* send_ends, const u32* inbox_starts, u32 peer, u32 slot) {
  return inbox_starts[peer] + slot - (peer ? send_ends[peer - 1] : 0);
}
