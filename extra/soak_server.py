"""Many clients on one server: every reply must be its own, and memory must stay flat.

python -m extra.soak_server MODEL [--requests 2000] [--clients 32]
"""

import argparse
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai

PROMPTS = [f"{'Count on: ' * (n % 5)}{n}, {n + 1}, {n + 2}," for n in range(64)]
ROUNDS, TOKENS = 5, 8


def ask(client: openai.OpenAI, prompt: str, manner: str = "whole") -> str | None:
    options = {"model": "soaked", "prompt": prompt, "max_tokens": TOKENS, "temperature": 0}
    if manner == "whole":
        return str(client.completions.create(**options).choices[0].text)
    with client.completions.create(**options, stream=True) as stream:
        if manner == "streamed":
            return "".join(chunk.choices[0].text for chunk in stream)
        next(stream)
        return None  # it leaves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=32)
    args, rng, wrong = parser.parse_args(), random.Random(0), 0
    serve = ["serve", args.model, "--port", "0", "--name", "soaked", "--api-key", "key"]
    command = [sys.executable, "-m", "tinygrad", *serve]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(x.split()[-1] for x in server.stderr or () if x.startswith("Serving"))
            client = openai.OpenAI(base_url=url, api_key="key", max_retries=0)
            alone = {prompt: ask(client, prompt) for prompt in PROMPTS}
            print(f"{len(set(alone.values()))} different replies to {len(alone)} prompts")
            for _ in range(ROUNDS):
                prompts, start = rng.choices(PROMPTS, k=args.requests // ROUNDS), time.monotonic()
                manners = rng.choices(["whole", "streamed", "left"], [5, 4, 1], k=len(prompts))
                with ThreadPoolExecutor(args.clients) as pool:
                    replies = pool.map(ask, [client] * len(prompts), prompts, manners)
                    pairs = zip(prompts, replies, strict=True)
                    wrong += sum(reply not in (None, alone[prompt]) for prompt, reply in pairs)
                [size] = re.findall(
                    r"VmRSS:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text()
                )
                seconds = time.monotonic() - start
                print(
                    f"{len(prompts)} in {seconds:.0f} s, {wrong} wrong, {int(size) / 1024:.1f} MiB"
                )
        finally:
            server.terminate()
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
