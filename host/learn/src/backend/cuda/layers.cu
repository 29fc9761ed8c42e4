// Operators that would take many of candle's.

// From [rows, columns] to [columns, rows], by tiles of 32, so that both reads and writes are of whole lines.
KERNEL(transpose) {
    __shared__ float tile[32][33];
    size_t rows = sizes[0], columns = sizes[1], across = (columns + 31) / 32;
    size_t top = blockIdx.x / across * 32, left = blockIdx.x % across * 32;
    for (int line = threadIdx.y; line < 32; line += blockDim.y)
        if (top + line < rows && left + threadIdx.x < columns)
            tile[line][threadIdx.x] = tensors[0][(top + line) * columns + left + threadIdx.x];
    __syncthreads();
    for (int line = threadIdx.y; line < 32; line += blockDim.y)
        if (left + line < columns && top + threadIdx.x < rows)
            tensors[1][(left + line) * rows + top + threadIdx.x] = tile[threadIdx.x][line];
}

// A warp takes each row.
KERNEL(log_softmax) {
    size_t row = ((size_t)blockIdx.x * blockDim.x + threadIdx.x) / 32, width = sizes[1], lane = threadIdx.x % 32;
    if (row >= sizes[0]) return;
    const float* scores = tensors[0] + row * width;
    float most = scores[0], sum = 0;
    for (size_t own = lane; own < width; own += 32) most = fmaxf(most, scores[own]);
    for (int apart = 16; apart > 0; apart /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, apart));
    for (size_t own = lane; own < width; own += 32) sum += expf(scores[own] - most);
    for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
    for (size_t own = lane; own < width; own += 32) tensors[1][row * width + own] = scores[own] - most - logf(sum);
}

// One axis of a pool.
struct Axis {
    int pixels, windows, size, stride, dilation, padding;

    __device__ Axis(const Sizes& sizes, int at)
        : pixels(sizes[at]), windows(sizes[at + 1]), size(sizes[at + 2]), stride(sizes[at + 3]),
          dilation(sizes[at + 4]), padding(sizes[at + 5]) {}

    __device__ int pixel(int window, int tap) const { return window * stride + tap * dilation - padding; }
    __device__ bool holds(int pixel) const { return pixel >= 0 && pixel < pixels; }
    // The windows that reach over a pixel.
    __device__ int first(int pixel) const { return max(pixel + padding - (size - 1) * dilation + stride - 1, 0) / stride; }
    __device__ int last(int pixel) const { return min((pixel + padding) / stride, windows - 1); }
    __device__ bool touches(int window, int pixel) const { return (pixel - this->pixel(window, 0)) % dilation == 0; }
};

enum Pool { MAXIMUM, AVERAGE, AVERAGE_WITH_PADDING };

// A thread's place among images [count, height, width, channels].
struct Place {
    size_t flat, image;
    int line, pixel, channel;

    __device__ Place(int height, int width, int channels) : flat((size_t)blockIdx.x * blockDim.x + threadIdx.x) {
        image = flat / ((size_t)height * width * channels);
        unsigned own = flat - image * height * width * channels;
        channel = own % channels, pixel = own / channels % width, line = own / channels / width;
    }
};

// Beside each result it notes the pixel that won or, for an average, each pixel's share.
KERNEL(pool) {
    Axis down(sizes, 3), across(sizes, 9);
    int kind = sizes[1], channels = sizes[2], counted = 0, winner = -1;
    Place window(down.windows, across.windows, channels);
    if (window.image >= sizes[0]) return;
    const float* image = tensors[0] + window.image * down.pixels * across.pixels * channels + window.channel;
    float sum = 0, most = -1.0f / 0.0f;
    for (int tap_line = 0; tap_line < down.size; tap_line++)
        for (int tap = 0; tap < across.size; tap++) {
            int line = down.pixel(window.line, tap_line), pixel = across.pixel(window.pixel, tap);
            if (!down.holds(line) || !across.holds(pixel)) continue;
            float value = image[(line * across.pixels + pixel) * channels];
            sum += value, counted++;
            if (value > most) most = value, winner = line * across.pixels + pixel;
        }
    float share = 1.0f / (kind == AVERAGE_WITH_PADDING ? down.size * across.size : counted);
    tensors[1][window.flat] = kind == MAXIMUM ? most : sum * share;
    tensors[2][window.flat] = kind == MAXIMUM ? __int_as_float(winner) : share;
}

// From the slopes and the notes.
KERNEL(pool_gradient) {
    Axis down(sizes, 3), across(sizes, 9);
    int kind = sizes[1], channels = sizes[2];
    Place own(down.pixels, across.pixels, channels);
    if (own.image >= sizes[0]) return;
    float sum = 0;
    for (int line = down.first(own.line); line <= down.last(own.line); line++)
        for (int pixel = across.first(own.pixel); pixel <= across.last(own.pixel); pixel++) {
            size_t window = ((own.image * down.windows + line) * across.windows + pixel) * channels + own.channel;
            float slope = tensors[0][window], note = tensors[1][window];
            if (kind == MAXIMUM) sum += __float_as_int(note) == own.line * across.pixels + own.pixel ? slope : 0;
            else if (down.touches(line, own.line) && across.touches(pixel, own.pixel)) sum += slope * note;
        }
    tensors[2][own.flat] = sum;
}
