// The types and small functions that all kernels use.

typedef unsigned int u32;

// The emulator in tests/ has its own, to count traffic, to find races and to do without PTX.
#ifdef __CUDACC__
template <class T>
using Global = T*;
typedef float SharedFloat;

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// One instruction, with a relative error of at most 2^-22.9.
__device__ __forceinline__ float inverse_sqrt(float value) {
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}
#endif

struct Index3 {
    u32 x, y, z;
};

struct Vec3 {
    float x, y, z;
};

#define WORKGROUP 256u
#define KERNEL extern "C" __global__ void __launch_bounds__(WORKGROUP)
// Unless told how many blocks at once will do, ptxas may spill to make room for eight.
#define KERNEL_OF_FEW_BLOCKS(blocks) extern "C" __global__ void __launch_bounds__(WORKGROUP, blocks)
#define INLINE __device__ __forceinline__

INLINE float clamp(float value, float lower, float upper) {
    return fminf(fmaxf(value, lower), upper);
}

INLINE float dot(Vec3 a, Vec3 b) {
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

INLINE Vec3 splat(float value) { return {value, value, value}; }
INLINE Vec3 operator+(Vec3 a, Vec3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
INLINE Vec3 operator-(Vec3 a, Vec3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
INLINE Vec3 operator*(Vec3 a, Vec3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
INLINE Vec3 operator*(Vec3 a, float factor) { return a * splat(factor); }
INLINE Vec3 greater(Vec3 a, Vec3 b) { return {fmaxf(a.x, b.x), fmaxf(a.y, b.y), fmaxf(a.z, b.z)}; }

template <class Vector>
INLINE Vector yzx(Vector v) { return {v.y, v.z, v.x}; }

template <class Vector>
INLINE Vector zxy(Vector v) { return {v.z, v.x, v.y}; }
