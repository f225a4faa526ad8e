// Allreduce without barriers. A packet is {data, epoch, data, epoch}: each 8-byte half arrives
// whole, so a receiver that sees the epoch has the data.
//
// Calls alternate between two halves of the scratch space. That is enough, because no rank can
// finish a call before every rank has begun it, and so has finished the one before.
#include "team.cuh"

constexpr u32 PEERS_IN_FLIGHT = 8;

DEVICE void send(uint4* slot, uint2 data, u32 epoch) {
  asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %2};" ::"l"(slot), "r"(data.x),
               "r"(epoch), "r"(data.y)
               : "memory");
}

DEVICE uint4 peek(const uint4* slot) {
  uint4 packet;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(packet.x), "=r"(packet.y), "=r"(packet.z), "=r"(packet.w)
               : "l"(slot)
               : "memory");
  return packet;
}

DEVICE bool is_current(uint4 packet, u32 epoch) { return packet.y == epoch && packet.w == epoch; }

struct Call {
  const Team& team;
  u32 epoch;
  uint4* scratch;
  uint2* output;
  const uint2* source;
  u32 packets;
};

DEVICE u32 first_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE u32 grid_threads() { return gridDim.x * blockDim.x; }

// Waits for one packet from every rank and adds them in rank order, so all ranks agree.
template <class Format>
DEVICE bool gather_sum(const Call& call, u32 pitch, u32 index, uint2& total) {
  WordSum<Format> low, high;
  for (u32 first = 0; first < call.team.size; first += PEERS_IN_FLIGHT) {
    const u32 count = min(PEERS_IN_FLIGHT, call.team.size - first);
    uint4 packets[PEERS_IN_FLIGHT];
    for (Patience patience;;) {
#pragma unroll
      for (u32 i = 0; i < PEERS_IN_FLIGHT; i++) {
        packets[i] = make_uint4(0, call.epoch, 0, call.epoch);
        if (i < count) packets[i] = peek(call.scratch + packet_slot(first + i, pitch, index));
      }
      u32 late = NOBODY;
#pragma unroll
      for (u32 i = 0; i < PEERS_IN_FLIGHT; i++) {
        if (!is_current(packets[i], call.epoch)) late = first + i;
      }
      if (late == NOBODY) break;
      if (patience.is_over(call.team, call.epoch, late)) return false;
    }
#pragma unroll
    for (u32 i = 0; i < PEERS_IN_FLIGHT; i++) {
      low.add(packets[i].x);
      high.add(packets[i].z);
    }
  }
  total = make_uint2(low.word(), high.word());
  return true;
}

DEVICE void send_to_all(const Call& call, u32 slot, uint2 data) {
  for (u32 step = 0; step < call.team.size; step++) {
    const u32 peer = rotated(call.team.rank, step, call.team.size);
    send(call.team.at(peer, call.scratch + slot), data, call.epoch);
  }
}

// Every rank sends everything to every rank, and sums for itself.
template <class Format>
DEVICE void one_shot(const Call& call) {
  for (u32 i = first_index(); i < call.packets; i += grid_threads()) {
    send_to_all(call, packet_slot(call.team.rank, call.packets, i), call.source[i]);
  }
  for (u32 i = first_index(); i < call.packets; i += grid_threads()) {
    uint2 total;
    if (!gather_sum<Format>(call, call.packets, i, total)) return;
    call.output[i] = total;
  }
}

// Every rank sums one slice, and sends the result to every rank.
template <class Format>
DEVICE void two_shot(const Call& call) {
  const u32 rank = call.team.rank, ranks = call.team.size;
  const u32 pitch = longest_packet_slice(call.packets, ranks);

  for (u32 i = first_index(); i < pitch * ranks; i += grid_threads()) {
    const u32 owner = rotated(rank, i / pitch, ranks), offset = i % pitch;
    const u32 packet = packet_slice_start(call.packets, owner, ranks) + offset;
    if (packet < packet_slice_start(call.packets, owner + 1, ranks)) {
      uint4* slot = call.scratch + packet_slot(rank, pitch, offset);
      send(call.team.at(owner, slot), call.source[packet], call.epoch);
    }
  }

  const u32 start = packet_slice_start(call.packets, rank, ranks);
  const u32 length = packet_slice_start(call.packets, rank + 1, ranks) - start;
  for (u32 i = first_index(); i < length; i += grid_threads()) {
    uint2 total;
    if (!gather_sum<Format>(call, pitch, i, total)) return;
    send_to_all(call, packet_slot(ranks, pitch, start + i), total);
  }

  for (u32 i = first_index(); i < call.packets; i += grid_threads()) {
    const uint4* slot = call.scratch + packet_slot(ranks, pitch, i);
    uint4 packet;
    for (Patience patience; !is_current(packet = peek(slot), call.epoch);) {
      if (patience.is_over(call.team, call.epoch, NOBODY)) return;
    }
    call.output[i] = make_uint2(packet.x, packet.z);
  }
}

#define DEFINE_KERNEL(algorithm, name, Format)                                                  \
  TEAM_KERNEL algorithm##_##name(const __grid_constant__ Team team, uint4* scratch,             \
                                 u64 half_packets, uint2* output, const uint2* source,          \
                                 u64 packets) {                                                 \
    const u32 epoch = begin_call(team);                                                         \
    uint4* half = scratch + epoch % 2 * half_packets;                                           \
    algorithm<Format>({team, epoch, half, output, source, u32(packets)});                       \
    end_call(team, epoch);                                                                      \
  }
#define DEFINE_KERNELS(name, Format) \
  DEFINE_KERNEL(one_shot, name, Format) DEFINE_KERNEL(two_shot, name, Format)
FOR_EACH_FORMAT(DEFINE_KERNELS)
