// The base:: ops in f32, for CUDA and HIP alike. `cargo xtask ptx` compiles this file for the CUDA
// plugin; the HIP plugin compiles it at run time. It includes no header, and uses no warp intrinsic,
// as the two vendors' warps differ in width.
//
// Every kernel strides over its grid, so any grid size is correct. The row kernels give each row
// to one block, whose size must be a power of two no greater than MAX_BLOCK. They sum in double,
// as the CPU does, so that a long row loses no precision and a large square does not overflow.

#define MAX_BLOCK 256

typedef unsigned long long u64;

struct Sum {
    __device__ double operator()(double a, double b) const { return a + b; }
};

// Passes over NaN, which the sum of exponentials then spreads over the row.
struct Max {
    __device__ double operator()(double a, double b) const { return fmax(a, b); }
};

// Combines one value from each thread of the block, and returns the result to all of them.
template <typename Combine>
static __device__ double reduce(double *scratch, double value, Combine combine) {
    scratch[threadIdx.x] = value;
    __syncthreads();
    for (unsigned width = blockDim.x / 2; width > 0; width /= 2) {
        if (threadIdx.x < width) {
            scratch[threadIdx.x] = combine(scratch[threadIdx.x], scratch[threadIdx.x + width]);
        }
        __syncthreads();
    }
    double result = scratch[0];
    // The next reduction overwrites the scratch space.
    __syncthreads();
    return result;
}

static __device__ u64 first_element() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }

static __device__ u64 grid_threads() { return (u64)gridDim.x * blockDim.x; }

extern "C" __global__ void add_f32(const float *a, const float *b, float *y, u64 count) {
    for (u64 i = first_element(); i < count; i += grid_threads()) {
        y[i] = a[i] + b[i];
    }
}

extern "C" __global__ void silu_f32(const float *x, float *y, u64 count) {
    for (u64 i = first_element(); i < count; i += grid_threads()) {
        y[i] = x[i] / (1.0f + expf(-x[i]));
    }
}

extern "C" __global__ void softmax_f32(const float *x, float *y, u64 rows, u64 n) {
    __shared__ double scratch[MAX_BLOCK];
    for (u64 row = blockIdx.x; row < rows; row += gridDim.x) {
        const float *in = x + row * n;
        float *out = y + row * n;

        float top = in[0];
        for (u64 i = threadIdx.x; i < n; i += blockDim.x) {
            top = fmaxf(top, in[i]);
        }
        top = (float)reduce(scratch, top, Max());

        double sum = 0.0;
        for (u64 i = threadIdx.x; i < n; i += blockDim.x) {
            out[i] = expf(in[i] - top);
            sum += out[i];
        }
        float total = (float)reduce(scratch, sum, Sum());

        for (u64 i = threadIdx.x; i < n; i += blockDim.x) {
            out[i] /= total;
        }
    }
}

extern "C" __global__ void rms_norm_f32(const float *x, const float *weight, float *y, u64 rows,
                                        u64 n, double eps) {
    __shared__ double scratch[MAX_BLOCK];
    for (u64 row = blockIdx.x; row < rows; row += gridDim.x) {
        const float *in = x + row * n;
        float *out = y + row * n;

        double sum = 0.0;
        for (u64 i = threadIdx.x; i < n; i += blockDim.x) {
            sum += (double)in[i] * in[i];
        }
        double scale = 1.0 / sqrt(reduce(scratch, sum, Sum()) / (double)n + eps);

        for (u64 i = threadIdx.x; i < n; i += blockDim.x) {
            out[i] = (float)(in[i] * scale) * weight[i];
        }
    }
}
