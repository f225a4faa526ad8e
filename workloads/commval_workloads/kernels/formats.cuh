// Element types as lanes of a 32-bit word. Written in PTX, since NVRTC comes without headers.
#pragma once
#include "device.cuh"

struct F32 {
  static constexpr int LANES = 1;
  static DEVICE float lane(u32 word, int) { return __uint_as_float(word); }
  static DEVICE u32 pack(const float* lanes) { return __float_as_uint(lanes[0]); }
};

struct F16 {
  static constexpr int LANES = 2;
  static DEVICE float lane(u32 word, int index) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(word >> 16 * index)));
    return value;
  }
  static DEVICE u32 pack(const float* lanes) {
    u32 word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(lanes[1]), "f"(lanes[0]));
    return word;
  }
};

struct BF16 {
  static constexpr int LANES = 2;
  static DEVICE float lane(u32 word, int index) {
    return __uint_as_float(index ? word & 0xFFFF0000 : word << 16);
  }
  static DEVICE u32 pack(const float* lanes) {
    u32 word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(lanes[1]), "f"(lanes[0]));
    return word;
  }
};

// Adds words lane by lane in float32 and rounds once.
template <class Format>
struct WordSum {
  float lanes[Format::LANES] = {};

  DEVICE void add(u32 word) {
#pragma unroll
    for (int i = 0; i < Format::LANES; i++) lanes[i] += Format::lane(word, i);
  }
  DEVICE u32 word() const { return Format::pack(lanes); }
};

#define FOR_EACH_FORMAT(DEFINE) DEFINE(float32, F32) DEFINE(float16, F16) DEFINE(bfloat16, BF16)
