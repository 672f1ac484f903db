// begin jetship intrinsics
// What the schedule rules need and TIR cannot say. CUDA 10.2 must compile all of it.
#include <cuda_fp16.h>

template <int Bytes> struct jetship_word;
template <> struct jetship_word<1> { typedef unsigned char type; };
template <> struct jetship_word<2> { typedef unsigned short type; };
template <> struct jetship_word<4> { typedef unsigned type; };
template <> struct jetship_word<8> { typedef uint2 type; };
template <> struct jetship_word<16> { typedef uint4 type; };

__device__ __forceinline__ void* jetship_after(const void* address, int bytes) {
  return static_cast<char*>(const_cast<void*>(address)) + bytes;
}

// One aligned access. Where `valid` is false, `from` is not read and zeros are written.
template <int Bytes>
__device__ __forceinline__ void jetship_copy(void* to, const void* from, bool valid) {
  typedef typename jetship_word<Bytes>::type Word;
  Word word = {};
  if (valid) word = *static_cast<const Word*>(from);
  *static_cast<Word*>(to) = word;
}

__device__ __forceinline__ float jetship_shuffle_xor(float value, int mask) {
  return __shfl_xor_sync(0xffffffffu, value, mask);
}

__device__ __forceinline__ unsigned jetship_pack_half2(float low, float high) {
  __half2 both = __floats2half2_rn(low, high);
  return *reinterpret_cast<unsigned*>(&both);
}

// Converting is slow, so each of four int8 is set into the low bits of 2^23 instead.
__device__ __forceinline__ void jetship_widen_int8(float* values, const void* bytes) {
  const unsigned word = *static_cast<const unsigned*>(bytes) ^ 0x80808080u;
  for (int i = 0; i < 4; ++i) values[i] = __uint_as_float(__byte_perm(word, 0x4b000000u, 0x7440 + i)) - 8388736.f;
}

#if __CUDA_ARCH__ >= 500
// One instruction each, and wrong in the last bits.
__device__ __forceinline__ float jetship_quick_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
}

__device__ __forceinline__ float jetship_quick_inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// x * sigmoid(x), from half of x. It may be off by x / 4096, which is little only beside int8's steps.
__device__ __forceinline__ float jetship_coarse_silu(float half_x) {
  #if __CUDA_ARCH__ >= 800
  float tangent;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tangent) : "f"(half_x));
  return fmaf(half_x, tangent, half_x);
  #else
  return half_x * jetship_quick_inverse(fmaf(jetship_quick_exp(-2 * half_x), 0.5f, 0.5f));
  #endif
}

// Rounds and saturates each to int8. The first is the lowest byte.
__device__ __forceinline__ unsigned jetship_pack_int8(float a, float b, float c, float d) {
  unsigned word;
  #if __CUDA_ARCH__ >= 720
  asm("{ .reg .s32 a, b, c, d; .reg .b32 high;"
      "cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4;"
      "cvt.pack.sat.s8.s32.b32 high, d, c, 0; cvt.pack.sat.s8.s32.b32 %0, b, a, high; }"
      : "=r"(word) : "f"(a), "f"(b), "f"(c), "f"(d));
  #else
  asm("{ .reg .s32 a, b, c, d;"
      "cvt.rni.sat.s8.f32 a, %1; cvt.rni.sat.s8.f32 b, %2; cvt.rni.sat.s8.f32 c, %3; cvt.rni.sat.s8.f32 d, %4;"
      "prmt.b32 a, a, b, 0x40; prmt.b32 c, c, d, 0x40; prmt.b32 %0, a, c, 0x5410; }"
      : "=r"(word) : "f"(a), "f"(b), "f"(c), "f"(d));
  #endif
  return word;
}

// sum + the products of four pairs of int8. It needs sm_61, but a TX2's code is compiled as sm_60's.
__device__ __forceinline__ int jetship_dp4a(int a, int b, int sum) {
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}
#endif

#if __CUDA_ARCH__ >= 530
// a + b or a - b, each word holding two halves.
template <int Sign> __device__ __forceinline__ unsigned jetship_sum_half2(unsigned a, unsigned b) {
  const __half2 x = *reinterpret_cast<__half2*>(&a), y = *reinterpret_cast<__half2*>(&b);
  __half2 result = Sign > 0 ? __hadd2(x, y) : __hsub2(x, y);
  return *reinterpret_cast<unsigned*>(&result);
}

// sums + pair * (the low or high half of `scalars`), each word holding two halves.
template <int High>
__device__ __forceinline__ unsigned jetship_fma_half2(unsigned scalars, unsigned pair, unsigned sums) {
  const __half2 both = *reinterpret_cast<__half2*>(&scalars);
  __half2 result = __hfma2(High ? __high2half2(both) : __low2half2(both),
                           *reinterpret_cast<__half2*>(&pair), *reinterpret_cast<__half2*>(&sums));
  return *reinterpret_cast<unsigned*>(&result);
}

__device__ __forceinline__ void jetship_add_half2(float* sums, unsigned pair) {
  const __half2 both = *reinterpret_cast<__half2*>(&pair);
  sums[0] += __low2float(both);
  sums[1] += __high2float(both);
}
#endif

#if __CUDA_ARCH__ >= 700
// Through the compiler's own conversion: ptxas 13.0 miscompiles a `cvta` in inline PTX.
  #if __CUDACC_VER_MAJOR__ >= 11
__device__ __forceinline__ unsigned jetship_shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}
  #else
extern "C" __device__ unsigned __nvvm_get_smem_pointer(void*);
__device__ __forceinline__ unsigned jetship_shared_address(const void* pointer) {
  return __nvvm_get_smem_pointer(const_cast<void*>(pointer));
}
  #endif

// Tensor cores, on 16x16 tiles in shared memory. A warp holds a tile as eight words a thread, in
// an order that only these functions know. Strides count elements.
#define JETSHIP_TILE_LOADER(name, form)                                                             \
  __device__ __forceinline__ void name(unsigned* f, const void* tile, int stride) {                 \
    asm volatile("wmma.load." form ".m16n16k16.shared.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, [%8], %9;"     \
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3]), "=r"(f[4]), "=r"(f[5]),          \
                   "=r"(f[6]), "=r"(f[7])                                                           \
                 : "r"(jetship_shared_address(tile)), "r"(stride) : "memory");                      \
  }
JETSHIP_TILE_LOADER(jetship_load_left, "a.sync.aligned.row")              // tile[row][depth]
JETSHIP_TILE_LOADER(jetship_load_right, "b.sync.aligned.row")             // tile[depth][column]
JETSHIP_TILE_LOADER(jetship_load_right_transposed, "b.sync.aligned.col")  // tile[column][depth]

#define JETSHIP_TILE_PRODUCT(name, form)                                                            \
  __device__ __forceinline__ void name(float* c, const unsigned* a, const unsigned* b) {            \
    asm volatile("wmma.mma.sync.aligned." form ".m16n16k16.f32.f32 {%0,%1,%2,%3,%4,%5,%6,%7}, "     \
                 "{%8,%9,%10,%11,%12,%13,%14,%15}, {%16,%17,%18,%19,%20,%21,%22,%23}, "             \
                 "{%0,%1,%2,%3,%4,%5,%6,%7};"                                                       \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]), "+f"(c[4]), "+f"(c[5]),          \
                   "+f"(c[6]), "+f"(c[7])                                                           \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(a[4]), "r"(a[5]), "r"(a[6]),     \
                   "r"(a[7]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(b[4]), "r"(b[5]),     \
                   "r"(b[6]), "r"(b[7]));                                                           \
  }
JETSHIP_TILE_PRODUCT(jetship_mma, "row.row")  // c += a * b
JETSHIP_TILE_PRODUCT(jetship_mma_transposed, "row.col")

__device__ __forceinline__ void jetship_store_sums(float* tile, const float* c, int stride) {
  asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [%0], {%1,%2,%3,%4,%5,%6,%7,%8}, %9;"
               :: "r"(jetship_shared_address(tile)), "f"(c[0]), "f"(c[1]), "f"(c[2]), "f"(c[3]),
                  "f"(c[4]), "f"(c[5]), "f"(c[6]), "f"(c[7]), "r"(stride) : "memory");
}

// The same for int8, from sm_72: 8 rows by 32 columns, 16 deep. `stride` counts bytes.
__device__ __forceinline__ void jetship_load_left8(unsigned* a, const void* rows, int stride) {
  asm volatile("wmma.load.a.sync.aligned.row.m8n32k16.shared.s8 {%0}, [%1], %2;"
               : "=r"(a[0]) : "r"(jetship_shared_address(rows)), "r"(stride) : "memory");
}

__device__ __forceinline__ void jetship_load_right8(unsigned* b, const void* columns) {
  asm volatile("wmma.load.b.sync.aligned.col.m8n32k16.shared.s8 {%0,%1,%2,%3}, [%4], 16;"
               : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
               : "r"(jetship_shared_address(columns)) : "memory");
}

__device__ __forceinline__ void jetship_mma8(int* c, const unsigned* a, const unsigned* b) {
  asm volatile("wmma.mma.sync.aligned.row.col.m8n32k16.s32.s8.s8.s32 {%0,%1,%2,%3,%4,%5,%6,%7}, "
               "{%8}, {%9,%10,%11,%12}, {%0,%1,%2,%3,%4,%5,%6,%7};"
               : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3]), "+r"(c[4]), "+r"(c[5]), "+r"(c[6]), "+r"(c[7])
               : "r"(a[0]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]));
}

__device__ __forceinline__ void jetship_store_sums8(int* tile, const int* c) {
  asm volatile("wmma.store.d.sync.aligned.row.m8n32k16.shared.s32 [%0], {%1,%2,%3,%4,%5,%6,%7,%8}, 32;"
               :: "r"(jetship_shared_address(tile)), "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]),
                  "r"(c[4]), "r"(c[5]), "r"(c[6]), "r"(c[7]) : "memory");
}
#endif

#if __CUDA_ARCH__ >= 800
// The left operand of mma.sync: 16 rows of 32 bytes. Lane n gives the address of half n / 16 of row n % 16.
template <int Tf32> __device__ __forceinline__ void jetship_load_rows(unsigned* a, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(jetship_shared_address(row)) : "memory");
  for (int i = 0; i < 4 * Tf32; ++i) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(a[i]) : "f"(__uint_as_float(a[i])));
}

#define JETSHIP_MMA_SYNC(shape, type)                                                               \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                               \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                       \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                              \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <int Tf32>
__device__ __forceinline__ void jetship_mma_sync(float* c, const unsigned* a, const unsigned* b) {
  if (Tf32) JETSHIP_MMA_SYNC("m16n8k8", "tf32");
  else JETSHIP_MMA_SYNC("m16n8k16", "f16");
}

__device__ __forceinline__ void jetship_mma_sync8(int* c, const unsigned* a, const unsigned* b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// As jetship_copy, from global to shared memory, and complete only after jetship_wait.
template <int Bytes>
__device__ __forceinline__ void jetship_copy_async(void* to, const void* from, bool valid) {
  const unsigned address = jetship_shared_address(to);
  const int read = valid ? Bytes : 0;
  if (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(address), "l"(from), "r"(read));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(address), "l"(from), "n"(Bytes), "r"(read));
  }
}

__device__ __forceinline__ void jetship_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most `Pending` committed groups of this thread's copies are still under way.
template <int Pending> __device__ __forceinline__ void jetship_wait() {
  asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
}
#endif
// end jetship intrinsics
