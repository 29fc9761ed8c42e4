// The loops around a formula. Before this come TURNS, INPUTS, RESULTS, REPEATS (a bit for each input) and `evaluate`.

__device__ void load(const Tensors& tensors, size_t place, size_t repeated_place, float* inputs) {
#pragma unroll
    for (int own = 0; own < INPUTS; own++) inputs[own] = tensors[own][REPEATS >> own & 1 ? repeated_place : place];
}

// Over [groups, count], where an input that repeats is [groups, width]. The results may be inputs too.
KERNEL(each_value) {
    size_t count = sizes[0], width = sizes[1], group = blockIdx.y;
    size_t first = (size_t)blockIdx.x * blockDim.x * TURNS + threadIdx.x;
    size_t column = REPEATS ? first % width : 0, stride = sizes[2];
    float inputs[TURNS][INPUTS], results[RESULTS];
    // All the reads are under way before the first write.
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        size_t place = first + turn * blockDim.x;
        if (place < count) load(tensors, group * count + place, group * width + column, inputs[turn]);
        column += column + stride < width ? stride : stride - width;
    }
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        size_t place = first + turn * blockDim.x;
        if (place >= count) return;
        evaluate(inputs[turn], numbers, results);
#pragma unroll
        for (int own = 0; own < RESULTS; own++) tensors[INPUTS + own][group * count + place] = results[own];
    }
}

// From [groups, rows, width] to [groups, slabs, width], where each slab sums its share of the rows.
KERNEL(each_column) {
    __shared__ float shared[RESULTS][1024];
    size_t rows = sizes[0], width = sizes[1], group = blockIdx.y, stride = gridDim.z * blockDim.y;
    size_t column = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    int thread = threadIdx.y * blockDim.x + threadIdx.x;
    float inputs[TURNS][INPUTS], results[RESULTS], sums[RESULTS] = {};
    for (size_t first = blockIdx.z * blockDim.y + threadIdx.y; column < width && first < rows; first += TURNS * stride) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            size_t row = first + turn * stride;
            if (row < rows) load(tensors, (group * rows + row) * width + column, group * width + column, inputs[turn]);
        }
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            if (first + turn * stride >= rows) break;
            evaluate(inputs[turn], numbers, results);
            for (int own = 0; own < RESULTS; own++) sums[own] += results[own];
        }
    }
    for (int half = blockDim.y / 2; half > 0; half /= 2) {
        for (int own = 0; own < RESULTS; own++) shared[own][thread] = sums[own];
        __syncthreads();
        if (threadIdx.y < half)
            for (int own = 0; own < RESULTS; own++) sums[own] += shared[own][thread + half * blockDim.x];
        __syncthreads();
    }
    if (threadIdx.y > 0 || column >= width) return;
#pragma unroll
    for (int own = 0; own < RESULTS; own++)
        tensors[INPUTS + own][(group * gridDim.z + blockIdx.z) * width + column] = sums[own];
}
