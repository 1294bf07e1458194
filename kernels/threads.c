// A pool of workers. A caller works too, and never waits for one that has not woken up.
#define _POSIX_C_SOURCE 200809L

#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "common.h"

// Long enough to bridge the Python between two nodes, and too short to hinder BLAS's threads.
enum { SPIN_NANOSECONDS = 60000 };

typedef struct {
    Task *task;
    void *context;
    int64_t count;
    _Atomic int64_t taken, taken_by_workers;
    int seats;          // How many more workers may join.
    atomic_int inside;  // How many have joined and not left.
} Job;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER, left = PTHREAD_COND_INITIALIZER;
static Job *open_job;
static atomic_uint jobs_posted;
static int workers;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

// Sleeping and waking cost more than a small kernel, so every wait starts with a short spin.
#define SPIN_UNTIL(condition) \
    for (int64_t end = now() + SPIN_NANOSECONDS; !(condition) && now() < end;) {}

static void acquire(void) {
    bool held = pthread_mutex_trylock(&lock) == 0;
    if (!held) SPIN_UNTIL((held = pthread_mutex_trylock(&lock) == 0))
    if (!held) pthread_mutex_lock(&lock);
}

// The caller works from the front and the workers from the back, so that a core tends to meet the
// same memory in one node after another. All have the default rounding and keep subnormals,
// whatever another library has set in the caller's thread.
static void drain(Job *job, bool caller) {
    fenv_t before;
    fegetenv(&before);
    fesetenv(FE_DFL_ENV);
    for (int64_t own = 0; job->taken++ < job->count; own++)
        job->task(job->context, caller ? own : job->count - ++job->taken_by_workers);
    fesetenv(&before);
}

static void *work(void *unused) {
    for (unsigned seen = 0;;) {
        SPIN_UNTIL(jobs_posted != seen)
        acquire();
        while (jobs_posted == seen) pthread_cond_wait(&posted, &lock);
        seen = jobs_posted;
        Job *job = open_job && open_job->seats > 0 ? open_job : NULL;
        if (job) job->seats--, job->inside++;
        pthread_mutex_unlock(&lock);
        if (!job) continue;
        drain(job, false);
        acquire();
        if (--job->inside == 0) pthread_cond_broadcast(&left);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

// A forked child has none of the parent's threads, and perhaps a lock that one of them held.
static void forget_workers(void) {
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&posted, NULL);
    pthread_cond_init(&left, NULL);
    open_job = NULL;
    workers = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

// Signals stay with Python's threads. If a worker cannot start, the others do its share.
static void hire(int wanted) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t options;
    pthread_attr_init(&options);
    pthread_attr_setdetachstate(&options, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&options, 1 << 20);  // A program's blocks outgrow musl's default.
    pthread_t thread;
    while (workers < wanted && pthread_create(&thread, &options, work, NULL) == 0) workers++;
    pthread_attr_destroy(&options);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

// The workers serve one caller at a time. Any other works alone.
static bool post(Job *job) {
    int seats = job->seats;
    acquire();
    bool vacant = !open_job;
    if (vacant) {
        if (workers < seats) hire(seats);
        open_job = job;
        jobs_posted++;
    }
    pthread_mutex_unlock(&lock);
    while (vacant && seats--) pthread_cond_signal(&posted);
    return vacant;
}

void parallel_for(Task *task, void *context, int64_t count, int threads) {
    Job job = {task, context, count, 0, 0, (count < threads ? (int)count : threads) - 1, 0};
    bool shared = job.seats > 0 && post(&job);
    drain(&job, true);
    if (!shared) return;
    SPIN_UNTIL(job.inside == 0)
    acquire();
    open_job = NULL;
    while (job.inside) pthread_cond_wait(&left, &lock);
    pthread_mutex_unlock(&lock);
}
