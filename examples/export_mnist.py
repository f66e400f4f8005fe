"""Export the classifier that mnist.py has trained to plain C, with a program that uses it.

python examples/mnist.py --fashion
python examples/export_mnist.py --checkpoint mnist.ckpt --folder mnist_c
cc -O2 -I mnist_c examples/classify_idx.c mnist_c/mnist.c -lm -pthread -o classify_idx
gunzip < t10k-images-idx3-ubyte.gz | ./classify_idx mnist_c/mnist.weights
"""

import argparse
import sys
import warnings
from pathlib import Path

from tinygrad import Tensor, export_c, nn
from tinygrad.errors import FileFormatError, StateError

sys.path.insert(0, str(Path(__file__).parents[1]))
from examples.mnist import CNN


def main() -> None:
    parser = argparse.ArgumentParser(description="Export the MNIST classifier to C.")
    parser.add_argument(
        "--checkpoint", type=Path, default="mnist.ckpt", help="default: %(default)s"
    )
    parser.add_argument("--folder", type=Path, default="mnist_c", help="default: %(default)s")
    args, model = parser.parse_args(), CNN()
    warnings.filterwarnings("ignore", ".* also holds optimizer")  # an export needs only the model
    try:
        nn.state.load_checkpoint({"model": model}, args.checkpoint)
    except (OSError, FileFormatError, StateError) as error:
        sys.exit(f"cannot use the checkpoint {args.checkpoint}: {error}")

    def classify(image: Tensor) -> tuple[Tensor, Tensor]:
        chances = model(image).softmax()
        return chances.argmax(), chances.max()

    export_c(classify, [Tensor.zeros(1, 1, 28, 28, dtype="uint8")], args.folder, "mnist")
    print(f"wrote mnist.c, mnist.h and mnist.weights in {args.folder}")


if __name__ == "__main__":
    main()
