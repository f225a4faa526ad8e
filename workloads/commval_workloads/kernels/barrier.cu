// Holds a stream until the streams of all ranks have come this far.
#include "team.cuh"

TEAM_KERNEL meet(const __grid_constant__ Team team) {
  const u32 epoch = begin_call(team);
  barrier(team, epoch);
  end_call(team, epoch);
}
