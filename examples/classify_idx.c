/* Prints the class of each image of an IDX file on standard input. See export_mnist.py. */

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "mnist.h"

int main(int argc, char **argv) {
  unsigned char head[16], image[MNIST_INPUT_0_BYTES];
  if (argc != 2 || !fread(head, sizeof head, 1, stdin) || memcmp(head, "\0\0\10\3", 4) ||
      memcmp(head + 8, "\0\0\0\34\0\0\0\34", 8)) {
    fprintf(stderr, "usage: classify_idx WEIGHTS < an unpacked IDX file of 28x28 images\n");
    return 2;
  }
  mnist *model = mnist_open(argv[1], 0);
  if (!model) {
    fprintf(stderr, "%s is not the weights file of this export\n", argv[1]);
    return 1;
  }
  int32_t label;
  float chance;
  const void *inputs[] = {image};
  void *outputs[] = {&label, &chance};
  while (fread(image, sizeof image, 1, stdin) && !mnist_run(model, inputs, outputs))
    printf("%d %.3f\n", (int)label, chance);
  mnist_close(model);
  return 0;
}
