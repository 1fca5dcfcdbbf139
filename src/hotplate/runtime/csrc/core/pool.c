// A caller posts a job, whose tasks are dealt out in one share for each thread, and works on it
// too. A thread eats its own share from the front, then steals from the back of the others.
//
// A worker may read a job's description only while it holds unfinished tasks of it. So the caller
// never waits for a worker that has claimed nothing, which may not be running at all.
#include "core/pool.h"

#include <pthread.h>
#include <string.h>

#include "core/floats.h"
#include "core/pages.h"
#include "core/system.h"

#define JOBS 16  // callers beyond this many work alone
#define WORKER_SPIN_NS 400000
#define CALLER_SPIN_NS 200000
#define VISIT_NS 1000000000
#define MAX_UNITS (INT64_C(1) << 30)
#define COPY_CHUNK (128 << 10)

typedef struct {
    _Alignas(64) _Atomic uint64_t range;  // the first unit in the low half, the end in the high
} Share;

typedef struct {
    _Alignas(64) atomic_bool taken;
    _Atomic int share_count, threads;
    Task *task;
    void *const *args;
    const void *constants;
    void *shared;
    const _Atomic int32_t *cancel;
    int64_t tasks, tasks_per_unit;
    _Alignas(64) _Atomic uint32_t unfinished, sleepers;
    Share shares[MAX_THREADS];
} Job;

static struct {
    _Alignas(64) _Atomic uint32_t posts, sleepers;
    _Atomic int jobs_used;
    _Alignas(64) _Atomic int workers;
    Job jobs[JOBS];
} pool;

static bool claim(Share *share, bool own, uint32_t *begin, uint32_t *end) {
    uint64_t range = atomic_load_explicit(&share->range, memory_order_relaxed), rest;
    do {
        uint32_t first = (uint32_t)range, last = range >> 32, half = (last - first + 1) / 2;
        if (!half) return false;
        *begin = own ? first : last - half;
        *end = *begin + half;
        rest = own ? range + half : range - ((uint64_t)half << 32);
    } while (!atomic_compare_exchange_weak(&share->range, &range, rest));
    return true;
}

static void work_on(Job *job, int thread, void *scratch) {
    int count = job->share_count;
    uint32_t done = 0, begin, end;
    for (int i = 0; i < count; i++) {
        int index = (thread + i) % count;
        while (claim(&job->shares[index], index == thread, &begin, &end)) {
            Context own = {pool_serial, NULL, scratch, job->cancel, job->threads};
            int64_t last = end * job->tasks_per_unit;
            job->task(job->args, job->constants, &own, job->shared, begin * job->tasks_per_unit,
                      last < job->tasks ? last : job->tasks);
            done += end - begin;
        }
    }
    if (done && atomic_fetch_sub(&job->unfinished, done) == done) {
        announce_change(&job->unfinished, &job->sleepers);
    }
}

static void *worker_main(void *number) {
    int thread = (int)(intptr_t)number;
    void *scratch = thread_scratch();
    if (!scratch) return NULL;
    flush_denormals();
    for (;;) {
        uint32_t seen = pool.posts;
        for (Job *job = pool.jobs; job < pool.jobs + pool.jobs_used; job++) {
            if (job->taken && thread < job->threads) work_on(job, thread, scratch);
        }
        await_change(&pool.posts, seen, &pool.sleepers, WORKER_SPIN_NS, 0);
    }
}

// A worker that cannot be started is not missed: its share is stolen.
static void start_workers(int wanted) {
    for (int have = pool.workers; have < wanted; have = pool.workers) {
        if (atomic_compare_exchange_strong(&pool.workers, &have, have + 1)) {
            start_thread("hotplate-pool", worker_main, (void *)(intptr_t)(have + 1));
        }
    }
}

static Job *take_job(void) {
    for (int i = 0; i < JOBS; i++) {
        if (pool.jobs[i].taken || atomic_exchange(&pool.jobs[i].taken, true)) continue;
        int used = pool.jobs_used;
        while (used <= i && !atomic_compare_exchange_weak(&pool.jobs_used, &used, i + 1)) continue;
        return &pool.jobs[i];
    }
    return NULL;
}

void pool_serial(Context *context, Task *task, void *const *args, const void *constants,
                 void *shared, int64_t tasks) {
    Context own = *context;
    own.parallel = pool_serial;
    if (tasks > 0) task(args, constants, &own, shared, 0, tasks);
}

void pool_parallel(Context *context, Task *task, void *const *args, const void *constants,
                   void *shared, int64_t tasks) {
    int threads = (int)context->threads;
    Job *job = tasks > 1 && threads > 1 ? take_job() : NULL;
    if (!job) {
        pool_serial(context, task, args, constants, shared, tasks);
        return;
    }
    start_workers(threads - 1);
    job->task = task;
    job->args = args;
    job->constants = constants;
    job->shared = shared;
    job->cancel = context->cancel;
    job->tasks = tasks;
    job->tasks_per_unit = tasks / MAX_UNITS + 1;
    uint64_t units = tasks < MAX_UNITS ? tasks : (tasks - 1) / job->tasks_per_unit + 1;
    int count = units < (uint64_t)threads ? (int)units : threads;
    atomic_store_explicit(&job->threads, threads, memory_order_relaxed);
    atomic_store_explicit(&job->share_count, count, memory_order_relaxed);
    atomic_store_explicit(&job->unfinished, units, memory_order_relaxed);
    for (int i = 0; i < count; i++) {
        uint64_t range = units * i / count | (units * (i + 1) / count) << 32;
        atomic_store_explicit(&job->shares[i].range, range, memory_order_release);
    }
    pool.posts++;
    announce_change(&pool.posts, &pool.sleepers);

    work_on(job, 0, context->scratch);
    for (uint32_t left; (left = job->unfinished);) {
        await_change(&job->unfinished, left, &job->sleepers, CALLER_SPIN_NS, 0);
    }
    atomic_store_explicit(&job->taken, false, memory_order_release);
}

static void copy_chunks(void *const *args, const void *constants, Context *own, void *shared,
                        int64_t begin, int64_t end) {
    (void)own, (void)shared;
    size_t bytes = *(const size_t *)constants, first = begin * COPY_CHUNK, last = end * COPY_CHUNK;
    memcpy((char *)args[0] + first, (char *)args[1] + first, (last < bytes ? last : bytes) - first);
}

void pool_copy(void *to, const void *from, size_t bytes, int threads) {
    if (bytes < 4 * COPY_CHUNK) {
        if (bytes) memcpy(to, from, bytes);
        return;
    }
    void *args[] = {to, (void *)from};
    pool_parallel(&(Context){.threads = threads}, copy_chunks, args, &bytes, NULL,
                  (bytes - 1) / COPY_CHUNK + 1);
}

typedef struct {
    void (*function)(void);
    int64_t deadline_ns;
    _Atomic uint32_t arrived, sleepers;
} Visit;

// A thread holds on to its task until all have one, so that none steals another's.
static void pay_visit(void *const *args, const void *constants, Context *own, void *shared,
                      int64_t begin, int64_t end) {
    (void)args, (void)constants, (void)begin, (void)end;
    Visit *visit = shared;
    if (now_ns() > visit->deadline_ns) return;
    visit->arrived++;
    announce_change(&visit->arrived, &visit->sleepers);
    for (uint32_t seen; (seen = visit->arrived) < own->threads && now_ns() <= visit->deadline_ns;) {
        await_change(&visit->arrived, seen, &visit->sleepers, CALLER_SPIN_NS, VISIT_NS / 10);
    }
    visit->function();
}

int pool_visit(void (*function)(void), int threads) {
    Visit visit = {.function = function, .deadline_ns = now_ns() + VISIT_NS};
    pool_parallel(&(Context){.threads = threads}, pay_visit, NULL, NULL, &visit, threads);
    return (int)visit.arrived;
}

static void forget_workers(void) {
    memset(pool.jobs, 0, pool.jobs_used * sizeof(Job));
    pool.workers = pool.jobs_used = pool.sleepers = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}
