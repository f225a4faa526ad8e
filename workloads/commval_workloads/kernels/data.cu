// Fill, check and copy, each in one pass of 16-byte accesses. A block takes one tile of vectors.
#include "formats.cuh"
#include "patterns.cuh"

constexpr u32 THREADS = 256;
constexpr u32 VECTORS_PER_THREAD = 4;

#define KERNEL extern "C" __global__ __launch_bounds__(THREADS) void

// A source gives the bits that each item of a tensor should have.
struct RawBits {
  using Item = u32;
  static DEVICE u32 item(const Pattern& pattern, u64 index) { return bits(pattern, index); }
};

template <int LANES> struct ItemOf { using Type = u32; };
template <> struct ItemOf<2> { using Type = u16; };

template <class Format, u32 VALUE(const Pattern&, u64)>
struct Numbers {
  using Item = typename ItemOf<Format::LANES>::Type;
  static DEVICE u32 item(const Pattern& pattern, u64 index) {
    const float lanes[2] = {float(VALUE(pattern, index)), 0};
    return Format::pack(lanes);
  }
};

// A tensor as whole aligned vectors, and the few items that lie before and after them.
template <class Source>
struct Span {
  using Item = typename Source::Item;
  static constexpr u32 PER_WORD = sizeof(u32) / sizeof(Item), PER_VECTOR = 4 * PER_WORD;

  u64 head, vectors, edge_items;
  uint4* body;

  DEVICE Span(Item* items, u64 count) {
    head = min(count, -reinterpret_cast<u64>(items) % sizeof(uint4) / sizeof(Item));
    vectors = (count - head) / PER_VECTOR;
    edge_items = count - vectors * PER_VECTOR;
    body = reinterpret_cast<uint4*>(items + head);
  }

  DEVICE bool has_edge_item() const { return blockIdx.x == 0 && threadIdx.x < edge_items; }
  DEVICE u64 edge_item() const {
    return threadIdx.x < head ? threadIdx.x : threadIdx.x + vectors * PER_VECTOR;
  }

  static DEVICE u32 word(const Pattern& pattern, u64 index) {
    const u32 first = Source::item(pattern, index);
    return PER_WORD == 1 ? first : first | Source::item(pattern, index + 1) << 16;
  }

  DEVICE uint4 expected(const Pattern& pattern, u64 vector) const {
    const u64 index = head + vector * PER_VECTOR;
    return make_uint4(word(pattern, index), word(pattern, index + PER_WORD),
                      word(pattern, index + 2 * PER_WORD), word(pattern, index + 3 * PER_WORD));
  }
};

DEVICE u64 own_vector(u32 step) {
  return (u64(blockIdx.x) * VECTORS_PER_THREAD + step) * THREADS + threadIdx.x;
}

template <class Source>
DEVICE void fill(typename Source::Item* items, u64 count, const Pattern& pattern) {
  const Span<Source> span(items, count);
#pragma unroll
  for (u32 step = 0; step < VECTORS_PER_THREAD; step++) {
    const u64 vector = own_vector(step);
    if (vector < span.vectors) span.body[vector] = span.expected(pattern, vector);
  }
  if (span.has_edge_item()) items[span.edge_item()] = Source::item(pattern, span.edge_item());
}

// Starts as all ones. The wrong value is kept as it was read: a second read might be right.
struct Report {
  u64 count_less_one;
  u64 first[2];  // index << 16 | half of the value; both minima are those of the first index
};

struct Tally {
  u32 count = 0;

  DEVICE void compare(Report* report, u64 index, u32 actual, u32 expected) {
    if (actual == expected) return;
    count++;
    if (index <= *static_cast<volatile u64*>(&report->first[0]) >> 16) {
      atomicMin(&report->first[0], index << 16 | (actual & 0xFFFF));
      atomicMin(&report->first[1], index << 16 | actual >> 16);
    }
  }
};

template <class Source>
DEVICE void check(typename Source::Item* items, u64 count, const Pattern& pattern, Report* report) {
  using Item = typename Source::Item;
  const Span<Source> span(items, count);
  uint4 held[VECTORS_PER_THREAD];
#pragma unroll
  for (u32 step = 0; step < VECTORS_PER_THREAD; step++) {
    held[step] = own_vector(step) < span.vectors ? __ldcg(span.body + own_vector(step)) : uint4{};
  }
  Tally tally;
#pragma unroll
  for (u32 step = 0; step < VECTORS_PER_THREAD; step++) {
    const u64 vector = own_vector(step);
    const uint4 got = held[step], want = span.expected(pattern, vector);
    const bool differs = got.x != want.x || got.y != want.y || got.z != want.z || got.w != want.w;
    if (vector >= span.vectors || !differs) continue;
#pragma unroll 1
    for (u32 i = 0; i < span.PER_VECTOR; i++) {
      const u32 which = i / span.PER_WORD;
      const u32 word = which == 0 ? got.x : which == 1 ? got.y : which == 2 ? got.z : got.w;
      const u64 index = span.head + vector * span.PER_VECTOR + i;
      const Item actual = word >> 16 * (i % span.PER_WORD);
      tally.compare(report, index, actual, Source::item(pattern, index));
    }
  }
  if (span.has_edge_item()) {
    const u64 index = span.edge_item();
    tally.compare(report, index, items[index], Source::item(pattern, index));
  }
  const u32 wrong = __reduce_add_sync(0xFFFFFFFF, tally.count);
  if (wrong && threadIdx.x % warpSize == 0) atomicAdd(&report->count_less_one, u64(wrong));
}

#define DEFINE_KERNELS(name, ...)                                                         \
  KERNEL fill_##name(__VA_ARGS__::Item* items, u64 count, Pattern pattern) {              \
    fill<__VA_ARGS__>(items, count, pattern);                                             \
  }                                                                                       \
  KERNEL check_##name(__VA_ARGS__::Item* items, u64 count, Pattern pattern, Report* report) { \
    check<__VA_ARGS__>(items, count, pattern, report);                                    \
  }
#define DEFINE_NUMBER_KERNELS(name, Format)          \
  DEFINE_KERNELS(term_##name, Numbers<Format, term>) \
  DEFINE_KERNELS(total_##name, Numbers<Format, total>)
DEFINE_KERNELS(bits, RawBits)
FOR_EACH_FORMAT(DEFINE_NUMBER_KERNELS)

// One vector a thread: blocks retire in address order, which memory serves fastest.
KERNEL copy(u32* target, const u32* source, u64 words) {
  const u64 vector = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (vector < words / 4) {
    reinterpret_cast<uint4*>(target)[vector] = reinterpret_cast<const uint4*>(source)[vector];
  }
  if (vector < words % 4) target[words - 1 - vector] = source[words - 1 - vector];
}

// Keeps the stream busy, for as long on a GPU with slow clocks as on any other.
KERNEL delay(u64 nanoseconds) {
  for (const u64 start = now_ns(); now_ns() - start < nanoseconds;) {
  }
}
