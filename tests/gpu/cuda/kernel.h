/* What the stand-in driver knows of a kernel. Its pointers come before its other parameters. */
struct Kernel {
    void (*run)(void *words);
    int parameters, pointers;
};
