/* Runs any export that is named "model", for the tests and the benchmark.

       run_export WEIGHTS THREADS < calls > results

   A call is the length in bytes of each input and each output, as int64, and then the inputs. A
   result is the status as an int64, the seconds as a double, and then the outputs. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

enum { COUNT = MODEL_INPUTS + MODEL_OUTPUTS };

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

int main(int argc, char **argv) {
  model *m = argc == 3 ? model_open(argv[1], atoi(argv[2])) : NULL;
  if (!m) return 2;
  int64_t lengths[COUNT];
  while (fread(lengths, sizeof lengths, 1, stdin)) {
    void *tensors[COUNT]; /* of their exact lengths, so that a sanitizer sees any overrun */
    for (int i = 0; i < COUNT; i++) {
      tensors[i] = calloc(lengths[i] ? lengths[i] : 1, 1);
      if (i < MODEL_INPUTS && (int64_t)fread(tensors[i], 1, lengths[i], stdin) != lengths[i]) exit(3);
    }
    double start = now();
    int64_t status = model_run(m, (const void *const *)tensors, tensors + MODEL_INPUTS);
    double seconds = now() - start;
    fwrite(&status, sizeof status, 1, stdout);
    fwrite(&seconds, sizeof seconds, 1, stdout);
    for (int i = 0; i < COUNT; i++) {
      if (i >= MODEL_INPUTS) fwrite(tensors[i], 1, lengths[i], stdout);
      free(tensors[i]);
    }
    fflush(stdout);
  }
  model_close(m);
  return 0;
}
