"""Fine-tune a pretrained language model on a text file with LoRA (Hu et al., 2021).

python examples/lora.py book.txt --save book.safetensors
python examples/lora.py book.txt --load book.safetensors --steps 0 --prompt "Once upon a time"
python examples/lora.py book.txt --merge tuned     # a whole model, which transformers loads too
python examples/lora.py book.txt --resume     # goes on from lora.ckpt, which a run saves as it goes
"""

import argparse
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinygrad import Tensor, TinyJit, nn, no_grad
from tinygrad.helpers import OutputFile, trange
from tinygrad.models import LanguageModel, from_pretrained, load_tokenizer, read_text
from tinygrad.models.text import check_decoded, prepare_stdout

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK, CONTEXT, BATCH, STEPS, LEARNING_RATE = 8, 64, 2, 100, 1e-3
HELD_OUT_SHARE = 10  # one part in this many is never trained on
MAX_HELD_OUT_WINDOWS = 16  # keeps scoring quick on a large file
PROMPT_TOKENS = 8
SAVE_EVERY = 20  # steps

Tokens = NDArray[np.int32]


class LoRA:
    """A frozen linear layer plus a correction of low rank, which starts at zero."""

    def __init__(self, frozen: Any, rank: int) -> None:
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, rank, bias=False)
        self.up = nn.Linear(rank, frozen.out_features, bias=False)
        self.up.weight = Tensor.zeros(frozen.out_features, rank)

    def __call__(self, x: Tensor) -> Tensor:
        frozen: Tensor = self.frozen(x)
        return frozen + self.up(self.down(x))


def add_adapters(model: Any, rank: int) -> dict[str, Tensor]:
    """Freeze the model, wrap each projection into attention, and give the weights to train."""
    for parameter in nn.state.get_parameters(model):
        parameter.requires_grad = False
    if hasattr(model, "layers"):
        places = [
            (block.self_attn, name) for block in model.layers for name in ("q_proj", "v_proj")
        ]
    else:
        places = [(block.attn, "c_attn") for block in model.h]
    for attention, name in places:
        setattr(attention, name, LoRA(getattr(attention, name), rank))
    state = nn.state.get_state_dict(model)
    return {name: weight for name, weight in state.items() if weight.requires_grad is not False}


def loss_of(model: LanguageModel, windows: Tensor) -> Tensor:
    return model(windows[:, :-1]).sparse_categorical_crossentropy(windows[:, 1:])


def train(
    model: LanguageModel, adapters: dict[str, Tensor], tokens: Tokens, args: argparse.Namespace
) -> None:
    optimizer = nn.optim.AdamW(list(adapters.values()), lr=args.lr)
    parts, text = {"adapters": adapters, "optimizer": optimizer}, zlib.crc32(tokens.data)
    first, rng = 0, np.random.default_rng(args.seed)
    checkpoint = OutputFile(args.checkpoint, args.resume)
    if args.resume:
        saved = nn.state.load_checkpoint(parts, checkpoint.path)
        if saved["text"] != text:
            sys.exit(f"{args.checkpoint} was trained on another text or --context. Drop --resume")
        first, rng.bit_generator.state = saved["step"], saved["rng"]

    @TinyJit
    @Tensor.train()
    def train_step(windows: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(model, windows).backward()
        optimizer.step()
        return loss

    for step in (progress := trange(first, args.steps)):
        optimizer.lr = args.lr * (1 - step / args.steps)
        starts = rng.integers(len(tokens) - args.context, size=(BATCH, 1))
        loss = train_step(Tensor(tokens[starts + np.arange(args.context + 1)]))
        progress.set_description(f"loss {loss.item():.3f}", refresh=False)
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == args.steps:
            values = {"step": step + 1, "rng": rng.bit_generator.state, "text": text}
            with checkpoint.saving() as path:
                nn.state.save_checkpoint(parts, path, values)


def held_out_loss(model: LanguageModel, windows: Tokens) -> float:
    score = TinyJit(lambda window: loss_of(model, window))
    with no_grad():
        return float(np.mean([score(Tensor(window[None])).item() for window in windows]))


def split(tokens: Tokens, window: int) -> tuple[Tokens, Tokens]:
    """The tokens to train on, and the windows at the end that are held out."""
    count = min(max(len(tokens) // HELD_OUT_SHARE // window, 1), MAX_HELD_OUT_WINDOWS)
    return tokens[: -count * window], tokens[-count * window :].reshape(count, window)


def check_output(path: Path, others: dict[str, Path | None]) -> None:
    path = OutputFile(path).path
    if path.is_dir() or not path.parent.is_dir():
        sys.exit(f"cannot write {path}: name a file in a folder that exists")
    for name, other in others.items():
        if other and is_same_file(path, other.expanduser()):
            sys.exit(f"cannot write {path}: it is also {name}. Name another file")


def check_folder(path: Path, outputs: list[Path | None]) -> None:
    is_taken = path.exists() and (not path.is_dir() or any(path.iterdir()))
    is_output = any(other and is_same_file(path, other.expanduser()) for other in outputs)
    if is_taken or is_output or not path.parent.is_dir():
        sys.exit(f"cannot write {path}: name a new or empty folder, in one that exists")


def is_same_file(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Fine-tune a language model with LoRA.")
    add, default = parser.add_argument, "default: %(default)s"
    add("text", type=Path, help="a text file")
    add("--model", default=MODEL, help=default)
    add("--steps", type=int, default=STEPS, help=default)
    add("--rank", type=int, default=RANK, help=default)
    add("--context", type=int, default=CONTEXT, help=f"tokens in a window; {default}")
    add("--lr", type=float, default=LEARNING_RATE, help=default)
    add("--seed", type=int, default=0, help=default)
    add("--load", type=Path, help="start from the adapters in this safetensors file")
    add("--save", type=Path, help="write the adapters to this safetensors file")
    add("--merge", type=Path, help="write the model, with the adapters merged, to this new folder")
    add("--checkpoint", type=Path, default="lora.ckpt", help=default)
    add("--resume", action="store_true", help="go on from the checkpoint")
    add("--prompt", help="for the sample (default: the start of the held-out text)")
    add("--sample", type=int, default=60, help=f"tokens to generate; {default}")
    args = parser.parse_args()
    if min(args.steps, args.seed, args.sample) < 0:
        parser.error("--steps, --seed and --sample cannot be negative")
    if min(args.rank, args.context) < 1 or not 0 < args.lr < np.inf:
        parser.error("--rank, --context and --lr must be above 0")
    check_decoded("--prompt", args.prompt or "")
    check_output(args.checkpoint, {"the text": args.text, "--load": args.load, "--save": args.save})
    if args.save:
        check_output(args.save, {"the text": args.text})
    if args.merge:
        check_folder(args.merge.expanduser(), [args.checkpoint, args.save])
    return args


def fine_tune(args: argparse.Namespace) -> None:
    text, tokenizer = read_text(args.text), load_tokenizer(args.model)
    tokens, window = np.array(tokenizer.encode(text).ids, np.int32), args.context + 1
    if len(tokens) < 2 * window:
        sys.exit(f"{args.text} has only {len(tokens)} tokens. Name a text of at least {2 * window}")
    training, held_out = split(tokens, window)

    Tensor.manual_seed(args.seed)
    model = from_pretrained(args.model)
    if not isinstance(model, LanguageModel):
        sys.exit(f"{args.model} is not a language model")
    if args.context > model.context_length:
        sys.exit(f"--context can be at most {model.context_length} for {args.model}")
    adapters = add_adapters(model, args.rank)
    if args.load:
        nn.state.load_state_dict(adapters, nn.state.safe_load(args.load))
    size = sum(weight.numel() for weight in adapters.values())
    print(f"{len(tokens):,} tokens; training {size:,} parameters")

    print(f"held-out loss before: {held_out_loss(model, held_out):.3f}", flush=True)
    if args.steps or args.resume:
        train(model, adapters, training, args)
        print(f"held-out loss after:  {held_out_loss(model, held_out):.3f}")
    if args.save:
        with OutputFile(args.save).saving() as path:
            nn.state.safe_save(adapters, path)
    if args.merge:
        model.save_pretrained(args.merge, merge_lora=True)

    opening = held_out[0, :PROMPT_TOKENS].tolist()
    prompt = tokenizer.encode(args.prompt).ids if args.prompt else opening
    generated = model.generate(prompt, max_new_tokens=args.sample, temperature=0.7, top_p=0.9)
    print("\n" + tokenizer.decode([*prompt, *generated]))


def main() -> None:
    prepare_stdout()
    try:
        fine_tune(parse_arguments())
    except (OSError, ValueError, KeyError, ImportError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
