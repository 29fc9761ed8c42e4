// What every kernel is given: its inputs and then its results, their sizes, and any numbers.

template <typename Item, int LENGTH> struct List {
    Item items[LENGTH];
    __device__ Item operator[](int place) const { return items[place]; }
};
typedef List<float*, TENSORS> Tensors;
typedef List<size_t, SIZES> Sizes;
typedef List<float, NUMBERS> Numbers;

#define KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(1024) name(Tensors tensors, Sizes sizes, Numbers numbers)
