// The base:: ops in f32. A cl_mem cannot point into the middle of a buffer, so each comes with an
// offset in elements. Every kernel strides over its range, so any number of groups is correct. The
// row kernels give each row to one group, whose size must be a power of two up to MAX_GROUP.
//
// A device need not have double, so sums are compensated, and squares are scaled first.

#define MAX_GROUP 64

#define EACH_ELEMENT(i, count) for (ulong i = get_global_id(0); i < count; i += get_global_size(0))
#define EACH_ROW(row, rows) for (ulong row = get_group_id(0); row < rows; row += get_num_groups(0))
#define EACH_COLUMN(i, n) for (ulong i = get_local_id(0); i < n; i += get_local_size(0))

// The largest or the sum of one value from each work item of the group, for all of them.
float reduce(local float *scratch, float value, bool largest) {
    size_t item = get_local_id(0);
    scratch[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = get_local_size(0) / 2; width > 0; width /= 2) {
        if (item < width) {
            float a = scratch[item], b = scratch[item + width];
            scratch[item] = largest ? fmax(a, b) : a + b;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    float result = scratch[0];
    // The next reduction overwrites the scratch space.
    barrier(CLK_LOCAL_MEM_FENCE);
    return result;
}

// Kahan's summation: x is the sum, and y is what it has lost. An infinite sum has lost nothing.
float2 accumulate(float2 sum, float term) {
    float corrected = term - sum.y;
    float next = sum.x + corrected;
    return (float2)(next, isinf(next) ? 0.0f : (next - sum.x) - corrected);
}

kernel void add_f32(global const float *a, ulong a_at, global const float *b, ulong b_at,
                    global float *y, ulong y_at, ulong count) {
    EACH_ELEMENT(i, count) y[y_at + i] = a[a_at + i] + b[b_at + i];
}

kernel void silu_f32(global const float *x, ulong x_at, global float *y, ulong y_at, ulong count) {
    EACH_ELEMENT(i, count) y[y_at + i] = x[x_at + i] / (1.0f + exp(-x[x_at + i]));
}

kernel void softmax_f32(global const float *x, ulong x_at, global float *y, ulong y_at, ulong rows,
                        ulong n) {
    local float scratch[MAX_GROUP];
    EACH_ROW(row, rows) {
        global const float *in = x + x_at + row * n;
        global float *out = y + y_at + row * n;

        float top = -INFINITY;
        EACH_COLUMN(i, n) top = fmax(top, in[i]);
        top = reduce(scratch, top, true);

        float2 sum = 0.0f;
        EACH_COLUMN(i, n) {
            out[i] = exp(in[i] - top);
            sum = accumulate(sum, out[i]);
        }
        float total = reduce(scratch, sum.x, false);

        EACH_COLUMN(i, n) out[i] /= total;
    }
}

kernel void rms_norm_f32(global const float *x, ulong x_at, global const float *weight,
                         ulong weight_at, global float *y, ulong y_at, ulong rows, ulong n,
                         float eps_root) {
    local float scratch[MAX_GROUP];
    EACH_ROW(row, rows) {
        global const float *in = x + x_at + row * n;
        global float *out = y + y_at + row * n;

        float unit = fabs(eps_root);
        EACH_COLUMN(i, n) unit = fmax(unit, fabs(in[i]));
        unit = fmin(reduce(scratch, unit, true), FLT_MAX);

        float2 sum = 0.0f;
        EACH_COLUMN(i, n) sum = accumulate(sum, (in[i] / unit) * (in[i] / unit));
        float eps = (eps_root / unit) * fabs(eps_root / unit);
        float root = sqrt(reduce(scratch, sum.x, false) / (float)n + eps);

        EACH_COLUMN(i, n) out[i] = in[i] / unit / root * weight[weight_at + i];
    }
}
