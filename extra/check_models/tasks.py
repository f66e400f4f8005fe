"""Task heads, T5 and the ResNets of transformers, against transformers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from extra.check_models import Result, close, identical
from extra.check_models.encoders import SENTENCES, check_bert, picture
from tinygrad import no_grad
from tinygrad.models import from_pretrained, load_tokenizer

CLASSES = {
    "sequence": "AutoModelForSequenceClassification",
    "token": "AutoModelForTokenClassification",
    "question": "AutoModelForQuestionAnswering",
    "masked": "AutoModelForMaskedLM",
}
PAIRS = [
    ("Who lit the lamp?", SENTENCES[1]),
    ("Where does Zoë Müller live?", "Zoë Müller of UNESCO moved to São Paulo in 1987,  by ship."),
]
PROMPTS = [f"translate English to German: {text}" for text in (SENTENCES[0], " ".join(SENTENCES))]
NEW_TOKENS = 50


def encoded(name: str, texts: list[Any]) -> tuple[Any, Result]:
    """A padded batch from transformers, and whether `load_tokenizer` gives its ids."""
    from transformers import AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    ours = [i for row in load_tokenizer(name).encode_batch(texts) for i in row.ids]
    return inputs, identical("ids", ours, inputs.input_ids[inputs.attention_mask == 1].tolist())


def check_head(head: str, name: str) -> Iterator[Result]:
    import torch
    import transformers

    inputs, ids = encoded(name, PAIRS)
    yield ids
    model = from_pretrained(name, head="masked" if head == "masked" else None)
    with no_grad():
        found = model(inputs.input_ids, inputs.attention_mask, inputs.get("token_type_ids"))
        logits = [x.numpy() for x in (found if head == "question" else [found])]
    del model, found
    reference = getattr(transformers, CLASSES[head]).from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        yield close("logits of a padded batch", logits, [x.numpy() for x in reference(**inputs)[:]])


def check_embedder(name: str) -> Iterator[Result]:
    yield encoded(name, PAIRS)[1]
    yield from check_bert(name)


def check_t5(name: str) -> Iterator[Result]:
    import torch
    from transformers import AutoModelForSeq2SeqLM

    inputs, ids = encoded(name, PROMPTS)
    yield ids
    model = from_pretrained(name)
    reference = AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
    written = reference.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
    with no_grad(), torch.no_grad():
        logits = model(inputs.input_ids, inputs.attention_mask, decoder_input_ids=written).numpy()
        expected = reference(**inputs, decoder_input_ids=written).logits.numpy()
    yield close("logits of a padded batch", logits, expected)
    prompts = [row.ids for row in model.tokenizer.encode_batch(PROMPTS)]
    tokens = [token for row in model.generate_batch(prompts, NEW_TOKENS) for token in row]
    yield identical("greedy tokens", tokens, written[written != model.start_token_id].tolist())


def check_resnet(name: str) -> Iterator[Result]:
    import torch
    from transformers import ConvNextImageProcessorPil, ResNetForImageClassification

    model, reference = from_pretrained(name), ResNetForImageClassification.from_pretrained(name)
    inputs = ConvNextImageProcessorPil.from_pretrained(name)(picture(), return_tensors="pt")
    pixels = model.preprocess(picture())
    yield close("pixels", pixels.numpy(), inputs.pixel_values.numpy())
    with no_grad(), torch.no_grad():
        yield close("logits", model(pixels).numpy(), reference(**inputs).logits.numpy())


CHECKS = {
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": partial(check_head, "sequence"),
    "distilbert/distilbert-base-cased-distilled-squad": partial(check_head, "question"),
    "cross-encoder/ms-marco-MiniLM-L6-v2": partial(check_head, "sequence"),
    "dslim/bert-base-NER": partial(check_head, "token"),
    "FacebookAI/roberta-base": partial(check_head, "masked"),
    "FacebookAI/xlm-roberta-base": partial(check_head, "masked"),
    "sentence-transformers/all-mpnet-base-v2": check_embedder,
    "google-t5/t5-small": check_t5,
    "google/flan-t5-small": check_t5,
    "microsoft/resnet-50": check_resnet,
}
