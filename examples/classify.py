"""Say what pictures show, with a pretrained ViT or ResNet.

python examples/classify.py cat.jpg dog.png                  # needs the extra `models`
python examples/classify.py cat.jpg --model timm/resnet18.a1_in1k --labels names.txt

timm's ImageNet checkpoints do not name their classes. --labels gives the names, one per line.
"""

import argparse
import sys
from pathlib import Path

from tinygrad import no_grad
from tinygrad.models import from_pretrained, read_text

MODEL = "google/vit-base-patch16-224"


@no_grad()
def classify(name: str, images: list[Path], labels_file: Path | None, top: int) -> None:
    for path in images:
        path.expanduser().open("rb").close()  # a mistyped path should not wait for a download
    given = read_text(labels_file).strip().split("\n") if labels_file else None
    model = from_pretrained(name)
    if not hasattr(model, "labels"):
        raise ValueError(f"{name} is not an image classifier")
    labels = given or model.labels
    if len(labels) != len(model.labels):
        raise ValueError(f"{labels_file} has {len(labels)} names for {len(model.labels)} classes")
    for path in images:
        chances = model(model.preprocess(path))[0].softmax().tolist()
        print(path)
        for chance, label in sorted(zip(chances, labels, strict=True), reverse=True)[:top]:
            print(f"  {chance:6.1%}  {label}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Say what pictures show.")
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name or a folder")
    parser.add_argument("--labels", type=Path, help="a text file with a class's name on each line")
    parser.add_argument("--top", type=int, default=5, help="how many classes to show")
    args = parser.parse_args(arguments)
    if args.top < 1:
        parser.error("--top must be at least 1")
    try:
        classify(args.model, args.images, args.labels, args.top)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"classify: {error}")


if __name__ == "__main__":
    main()
