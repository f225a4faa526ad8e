// The values of patterns.py, bit for bit. Plain C++, so that it is also tested without a GPU.
#pragma once
#include "indexing.cuh"

constexpr u32 CONTRIBUTORS = 16;

struct Pattern {
  u64 start;
  u32 seed;
  u32 rank;
  u32 ranks;
};

PURE u32 bits(const Pattern& pattern, u64 item) {
  const u64 index = pattern.start + item;
  u32 h = u32(index) * 0x9E3779B1u + u32(index >> 32) * 0x7FEB352Du + pattern.seed;
  h ^= h >> 15;
  h *= 0x85EBCA6Bu;
  return h ^ h >> 13;
}

PURE u32 term(const Pattern& pattern, u64 item) {
  const u32 h = bits(pattern, item);
  const u32 slot = ((h >> 18) + pattern.rank) % pattern.ranks;
  return slot < CONTRIBUTORS ? 1 + (h & 3) + 4 * (h >> (2 + slot) & 1) : 0;
}

PURE u32 total(const Pattern& pattern, u64 item) {
  const u32 h = bits(pattern, item);
  const u32 contributors = pattern.ranks < CONTRIBUTORS ? pattern.ranks : CONTRIBUTORS;
  return contributors * (1 + (h & 3)) + 4 * __popc(h >> 2 & ((1u << contributors) - 1));
}
