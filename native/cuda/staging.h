/* Copies many arrays into or out of the workspace in one launch: see fandhe/backends/cuda/graphs.py. */
struct fd_arrays {
    char *at[256];
};
/* What one block copies. Its starts are multiples of 16. */
struct fd_piece {
    long long array, start, place, bytes;
};
struct alignas(16) fd_line {
    unsigned long long low, high;
};

extern "C" __global__ void __launch_bounds__(256) stage(char *workspace, const fd_piece *pieces, long long inward,
                                                        const fd_arrays arrays) {
    const fd_piece piece = pieces[blockIdx.x];
    char *array = arrays.at[piece.array] + piece.start, *place = workspace + piece.place;
    const char *__restrict__ source = inward ? array : place;
    char *__restrict__ target = inward ? place : array;
    const unsigned lines = piece.bytes / 16, rest = lines * 16 + threadIdx.x;
    for (unsigned i = threadIdx.x; i < lines; i += 256) ((fd_line *)target)[i] = ((const fd_line *)source)[i];
    if (rest < piece.bytes) target[rest] = source[rest];
}
