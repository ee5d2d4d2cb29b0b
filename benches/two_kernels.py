"""The usual GPU denoiser, as a baseline: a dual and a primal kernel for each iteration, in CuPy.

It has TIGRE's memory traffic, 52 bytes a voxel-iteration: the dual kernel reads u and p and writes p,
and the primal one reads f, u and p and writes u.
"""

import importlib

from common import best_seconds, noisy_slabs

ITERATIONS = 50
BLOCK = (64, 4, 1)

SOURCE = r"""
#define SITE                                                                           \
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y; \
    int z = blockIdx.z, slice = nx * ny, i = z * slice + y * nx + x;                   \
    if (x >= nx || y >= ny) return;

extern "C" __global__ void dual(
    const float* u, float* px, float* py, float* pz, int nx, int ny, int nz, float sigma, float w) {
    SITE
    float a = px[i] + (x + 1 < nx ? sigma * (u[i + 1] - u[i]) : 0.0f);
    float b = py[i] + (y + 1 < ny ? sigma * (u[i + nx] - u[i]) : 0.0f);
    float c = pz[i] + (z + 1 < nz ? sigma * (u[i + slice] - u[i]) : 0.0f);
    float shrink = w / fmaxf(sqrtf(a * a + b * b + c * c), w);
    px[i] = a * shrink;
    py[i] = b * shrink;
    pz[i] = c * shrink;
}

extern "C" __global__ void primal(
    const float* f, float* u, const float* px, const float* py, const float* pz, int nx, int ny, float step) {
    SITE
    float divergence = px[i] - (x > 0 ? px[i - 1] : 0.0f) + py[i] - (y > 0 ? py[i - nx] : 0.0f)
        + pz[i] - (z > 0 ? pz[i - slice] : 0.0f);
    u[i] += step * (f[i] - u[i] + divergence);
}
"""


def voxel_iterations_per_second(shape: tuple[int, int, int], weight: float) -> float:
    cupy = importlib.import_module("cupy")
    module = cupy.RawModule(code=SOURCE)
    dual, primal = module.get_function("dual"), module.get_function("primal")
    f = cupy.asarray(noisy_slabs(shape))
    u, p = f.copy(), [cupy.zeros_like(f) for _ in range(3)]
    nz, ny, nx = map(cupy.int32, shape)
    grid = (-(-shape[2] // BLOCK[0]), -(-shape[1] // BLOCK[1]), shape[0])

    def run() -> None:
        for _ in range(ITERATIONS):
            dual(grid, BLOCK, (u, *p, nx, ny, nz, cupy.float32(0.25), cupy.float32(weight)))
            primal(grid, BLOCK, (f, u, *p, nx, ny, cupy.float32(0.25)))
        cupy.cuda.Device().synchronize()

    return float(f.size) * ITERATIONS / best_seconds(run)
