"""Language models against transformers: the logits of a passage, and the tokens that follow it."""

from collections.abc import Iterator

from extra.check_models import Result, close, identical
from tinygrad import Tensor, no_grad
from tinygrad.models import from_pretrained, load_tokenizer

NEW_TOKENS = 50
# Longer than one chunk of the prefill.
PASSAGE = (
    "The lighthouse stood on a rock two miles from the shore, and in winter the supply boat could "
    "not land there for weeks at a time. Its keeper wrote down the wind, the ships and the birds "
    "every day. On the morning of 14 March 1887, he"
)


def check(name: str) -> Iterator[Result]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, ids = from_pretrained(name), load_tokenizer(name).encode(PASSAGE).ids
    yield identical("ids of the passage", ids, AutoTokenizer.from_pretrained(name).encode(PASSAGE))
    with no_grad():
        logits = model(Tensor([ids])).numpy()
    tokens = list(model.generate(ids, max_new_tokens=NEW_TOKENS, eos_token_ids=()))

    reference = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = torch.tensor([ids])
    with torch.no_grad():
        yield close(f"logits of {len(ids)} tokens", logits, reference(prompt).logits.numpy())
    expected = reference.generate(
        prompt, max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=None
    )[0, len(ids) :]
    yield identical("greedy tokens", tokens, expected.tolist())


CHECKS = dict.fromkeys(["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"], check)
