"""Tiny encoders, T5s and ResNets with random weights, saved as transformers saves them."""

import torch
import transformers

from extra import check_models

WORDS = 30
LABELS = ["no", "maybe", "yes"]
# RoBERTa and MPNet count positions by the ids that are not 1, wherever those stand.
IDS = [[2, 5, 3, 9, 2, 17, 28], [4, 8, 7, 11, 1, 1, 1], [1, 1, 6, 29, 0, 13, 5]]
MASK = [[int(token != 1) for token in row] for row in IDS]
CLASSES = {
    "none": transformers.AutoModel,
    "sequence": transformers.AutoModelForSequenceClassification,
    "token": transformers.AutoModelForTokenClassification,
    "question": transformers.AutoModelForQuestionAnswering,
    "masked": transformers.AutoModelForMaskedLM,
    "pretraining": transformers.AutoModelForPreTraining,
}
_BERT = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "layer_norm_eps": 1e-3,
}
SIZES = dict.fromkeys(["bert", "roberta", "xlm-roberta", "mpnet"], _BERT) | {
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}
}
T5 = {
    "vocab_size": WORDS, "d_model": 16, "d_kv": 6, "d_ff": 24, "num_heads": 2, "num_layers": 1,
    "num_decoder_layers": 2, "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 12, "decoder_start_token_id": 0, "eos_token_id": None,
}  # fmt: skip
FLAN = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}


def randomised(auto, family, **options):
    """Its weights are large, so that every part bears on the output."""
    torch.manual_seed(0)
    reference = auto.from_config(transformers.AutoConfig.for_model(family, **options)).eval()
    with torch.no_grad():
        for name, x in [*reference.named_parameters(), *reference.named_buffers()]:
            if x.is_floating_point():
                x.add_(torch.rand_like(x) if "running_var" in name else 0.3 * torch.randn_like(x))
    return reference


def save(folder, family="bert", head="none", **options):
    own = {"vocab_size": WORDS, "max_position_embeddings": 160} | SIZES[family]
    own |= {"id2label": dict(enumerate(LABELS))} if head in ("sequence", "token") else {}
    reference = randomised(CLASSES[head], family, **(own | options))
    reference.save_pretrained(folder)
    return reference


def save_t5(folder, **options):
    reference = randomised(transformers.AutoModelForSeq2SeqLM, "t5", **(T5 | options))
    if options.get("tie_word_embeddings") is False:  # transformers 5 builds it tied all the same
        reference.lm_head.weight = torch.nn.Parameter(torch.randn(WORDS, 16))
    reference.save_pretrained(folder)
    return reference


def save_resnet(folder, **options):
    own = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 2], "num_labels": 3}
    reference = randomised(transformers.AutoModelForImageClassification, "resnet", **own | options)
    reference.save_pretrained(folder)
    return reference


def assert_close(found, expected):
    result = check_models.close("values", found.numpy(), expected.detach().numpy())
    assert result.passed, result.description


def assert_same_outputs(model, reference, ids=IDS, mask=MASK):
    found, expected = model(ids, mask), reference(torch.tensor(ids), torch.tensor(mask))
    is_pair = "start_logits" in expected
    for ours, theirs in zip(found if is_pair else [found], expected[: 1 + is_pair], strict=True):
        assert_close(ours, theirs)
