/* Runs schedules on the library's thread pool, with every buffer fenced in. See harness.py.
 *
 * The input is 64-bit words. For each schedule:
 *     its number, how many buffers, how many of them are results, and the length of its table;
 *     for each buffer its size and how many bytes of contents follow, then those bytes;
 *     the table of calls as pool.ll reads it, with a number in place of each kernel's address.
 * Each schedule runs once for each placement, and its results are written out each time.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
enum placement { ON_HEAP, BEFORE_FENCE, AFTER_FENCE, PLACEMENTS };
#else /* a stray store to the heap would go unseen, and damage it */
enum placement { BEFORE_FENCE, AFTER_FENCE, ON_HEAP, PLACEMENTS };
#endif
enum { FENCE = 1 << 20, MOST_ARGUMENTS = 1024 };

typedef struct { int64_t size, filled; char *contents, *at, *pages; size_t room; } Buffer;

extern void *kernels[];
int start(void *lane);
void run(void *pool, int64_t *table, int64_t *end, char **params, int64_t *args, int64_t *progress,
         double *times);

static _Alignas(64) int64_t pool[HEADER_WORDS + LANE_WORDS * THREADS];

static void need(int is_done, const char *what) {
    if (!is_done) perror(what), exit(2);
}

static void *take(size_t size) {
    void *bytes = malloc(size + 1);
    need(bytes && fread(bytes, 1, size, stdin) == size, "read");
    return bytes;
}

static void place(Buffer *b, enum placement placement) {
    size_t page = sysconf(_SC_PAGESIZE), open = (b->size + page - 1) / page * page;
    b->room = open + 2 * FENCE;
    if (placement == ON_HEAP) {
        b->pages = NULL, b->at = malloc(b->size);
    } else {
        b->pages = mmap(NULL, b->room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        need(b->pages != MAP_FAILED, "mmap");
        need(!open || !mprotect(b->pages + FENCE, open, PROT_READ | PROT_WRITE), "mprotect");
        b->at = b->pages + FENCE + (placement == BEFORE_FENCE ? open - b->size : 0);
    }
    memset(b->at, 0xFF, b->size); /* NaNs, which show if they are read before they are written */
    memcpy(b->at, b->contents, b->filled);
}

static void start_pool(void) {
    for (int64_t number = 0; number < THREADS; number++) {
        int64_t *lane = pool + HEADER_WORDS + LANE_WORDS * number;
        Buffer scratch = {SCRATCH_BYTES, 0, ""};
        place(&scratch, AFTER_FENCE);
        lane[SCRATCH] = (int64_t)scratch.at;
        lane[SCRATCH + 1] = (int64_t)pool;
        lane[SCRATCH + 2] = number;
        need(!number || start(lane), "start");
    }
}

int main(void) {
    int64_t header[4], args[MOST_ARGUMENTS];
    start_pool();
    while (fread(header, sizeof header, 1, stdin)) {
        int64_t count = header[1], results = header[2], length = header[3];
        Buffer *buffers = calloc(count, sizeof *buffers);
        char **params = calloc(count + 1, sizeof *params); /* a scalar is an offset from the last */
        fprintf(stderr, "schedule %lld\n", (long long)header[0]);
        for (Buffer *b = buffers; b < buffers + count; b++) {
            need(fread(&b->size, 8, 1, stdin) && fread(&b->filled, 8, 1, stdin), "read");
            b->contents = take(b->filled);
        }
        int64_t *table = take(8 * length);
        for (int64_t *call = table; call < table + length; call += 4 + 2 * call[3])
            call[0] = (int64_t)kernels[call[0]];

        for (int placement = 0; placement < PLACEMENTS; placement++) {
            for (int i = 0; i < count; i++) place(buffers + i, placement), params[i] = buffers[i].at;
            for (int64_t progress = 0; progress < length;)
                run(pool, table, table + length, params, args, &progress, NULL);
            for (Buffer *b = buffers; b < buffers + count; b++) {
                if (b < buffers + results) fwrite(b->at, 1, b->size, stdout);
                b->pages ? (void)munmap(b->pages, b->room) : free(b->at);
            }
            fflush(stdout);
        }
        for (int i = 0; i < count; i++) free(buffers[i].contents);
        free(buffers), free(params), free(table);
    }
    return 0;
}
