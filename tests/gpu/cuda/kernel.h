/* What the stand-in driver knows of a kernel. Its pointers come before its other parameters. The last of those may be
 * a struct of more pointers, some null, which takes `table` words. */
struct Kernel {
    void (*run)(void *words);
    int parameters, pointers, table;
};
