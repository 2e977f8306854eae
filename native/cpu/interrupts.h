/* Lets generated code read the clock, and give Python its turn to run signal handlers.
 *
 * fandhe/backends/cpu/interrupts.py says when, and defines the FD_ constants. The includer supplies int64_t.
 */

static int64_t now(void) {
    struct { long seconds, nanoseconds; } time;
    extern int clock_gettime(int, void *);
    clock_gettime(FD_CLOCK, &time);
    return time.seconds * 1000000000 + time.nanoseconds;
}

/* `watch` holds the work that is left, and the time of the last call of the host. */
static __attribute__((noinline, cold, unused))
int interrupted(int64_t *watch, int (*host)(void *, int64_t, void *const *), void *caller) {
    watch[0] = FD_BUDGET;
    if (now() - watch[1] < FD_NANOSECONDS) return 0;
    watch[1] = now();
    return host(caller, FD_POLL, 0);
}
