/* What the generated function for a region of loops may call. It is embedded after interrupts.h.
 *
 * Such a function returns 0, or the status that `fd_run` is to return.
 */

#define FD_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Outside a vector loop, a branch that is never taken costs less than a selection. */
#define FD_SCALAR_CHAIN(x, y) (FD_UNLIKELY((x) * (y) != (x) * (y)) ? chain(x, y) : (x) * (y))

/* A vector loop multiplies plainly, and stops the program at a NaN. That is then built again with FD_ZERO_WINS.
 * Both builds give the same zeros, signs included. */
#ifdef FD_ZERO_WINS
#define FD_LANE_CHAIN(x, y) (((x) * (y) != (x) * (y)) & (((x) == 0) | ((y) == 0)) ? 0 : (x) * (y))
#define FD_LOST(x) 0
#else
#define FD_LANE_CHAIN(x, y) ((x) * (y))
/* Not zero for NaN or infinity. A comparison would be an int, and so halve the width of a vector of doubles. */
#define FD_LOST(x) _Generic(x, float: fd_vm_bits_f32, double: fd_vm_bits_f64)((x) - (x))
#endif

typedef struct fd_team fd_team;

/* The arguments of `fd_run`. In a task, `report` is the task's own, and has room only for a failed check. */
typedef struct {
    const fd_runtime *runtime;
    int64_t *report;
    int (*host)(void *, int64_t, void *const *);
    void *caller;
    fd_team *team;
    int64_t task;
} fd_call;

typedef int (*fd_steps)(const fd_call *call, void *const *given, int64_t start, int64_t stop);

/* A loop whose steps are split among tasks. */
struct fd_team {
    const fd_call *call;
    fd_steps steps;
    void *const *given;
    int64_t count, tasks;
    void *owner; /* the thread that came from Python */
    int64_t started, finished;
    int64_t failed; /* the first task known to have failed, or `tasks`, or -1 after Ctrl-C */
    struct { int64_t status, report[3]; } *results;
};

extern void *pthread_self(void);
extern int sched_yield(void);

/* Whether to stop: for Ctrl-C, or because an earlier step of a shared loop has failed. */
static __attribute__((noinline, cold, unused)) int fd_must_stop(const fd_call *call) {
    fd_team *team = call->team;
    if (!team) return interrupted(call->report + FD_WATCH, call->host, call->caller);
    if (__atomic_load_n(&team->failed, __ATOMIC_RELAXED) < 0) return 1;
    if (pthread_self() == team->owner && fd_must_stop(team->call))
        __atomic_store_n(&team->failed, -1, __ATOMIC_RELAXED);
    return __atomic_load_n(&team->failed, __ATOMIC_RELAXED) < call->task;
}

static __attribute__((unused)) void fd_take_steps(void *context, int64_t task) {
    fd_team *team = context;
    fd_call call = *team->call;
    call.report = team->results[task].report, call.team = team, call.task = task;
    __atomic_fetch_add(&team->started, 1, __ATOMIC_RELAXED);

    const int64_t share = team->count / team->tasks, spare = team->count % team->tasks;
    const int64_t start = task * share + (task < spare ? task : spare);
    int64_t failed = __atomic_load_n(&team->failed, __ATOMIC_RELAXED);
    if (task < failed) {
        team->results[task].status = team->steps(&call, team->given, start, start + share + (task < spare));
        while (team->results[task].status && task < failed &&
               !__atomic_compare_exchange_n(&team->failed, &failed, task, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
    }
    __atomic_fetch_add(&team->finished, 1, __ATOMIC_RELAXED);

    /* Only the owner can see Ctrl-C, so it waits for the last tasks here, and not in the pool. */
    if (pthread_self() != team->owner || __atomic_load_n(&team->started, __ATOMIC_RELAXED) < team->tasks) return;
    for (int spins = 1; __atomic_load_n(&team->finished, __ATOMIC_RELAXED) < team->tasks; spins++)
        if (spins == 1 << 14) fd_must_stop(&call), sched_yield(), spins = 0;
}

/* Runs steps 0 to `count - 1` as `tasks` tasks. A failure is that of the earliest step, as in a plain loop. */
static __attribute__((noinline, unused))
int fd_share(const fd_call *call, fd_steps steps, void *const *given, int64_t count, int64_t tasks) {
    if (tasks == 1) return steps(call, given, 0, count);
    fd_team team = {call, steps, given, count, tasks, pthread_self(), .failed = tasks};
    __typeof__(*team.results) results[FD_MOST_TASKS];
    team.results = results;
    call->runtime->parallel(fd_take_steps, &team, tasks);
    if (team.failed < 0) return FD_HOST_FAILED;
    if (team.failed == tasks) return fd_must_stop(call) ? FD_HOST_FAILED : 0;
    __builtin_memcpy(call->report, results[team.failed].report, sizeof results->report);
    return (int)results[team.failed].status;
}
