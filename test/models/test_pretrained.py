"""Finding a model's files, reading its config and loading its weights."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest
import tiny_language as tiny
import torch
from safetensors.torch import load_file, save_file

from tinygrad import Context, Tensor, nn
from tinygrad.models import from_config, from_pretrained, load_tokenizer, read_text
from tinygrad.models.text import stdin_lines
from tinygrad.models.weights import load_weights
from tinygrad.support.extras import need


@pytest.fixture(autouse=True)
def nothing_is_compiled():
    with Context(DEV="NUMPY"):
        yield


def assert_same_logits(folder, reference):
    expected = reference(torch.tensor([[1, 2, 3]])).logits.detach()
    np.testing.assert_allclose(from_pretrained(folder)([[1, 2, 3]]).numpy(), expected, atol=1e-4)


def test_the_package_is_imported_on_first_use():
    code = (
        "import sys, tinygrad; assert 'tinygrad.models' not in sys.modules;"
        "tinygrad.models.from_pretrained; assert 'huggingface_hub' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_shards_are_joined_and_must_lie_in_the_folder(tmp_path):
    assert_same_logits(tmp_path, tiny.save(tmp_path, shard_size="40KB"))
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(index.read_text().replace('"model-00001', '"../model-00001'))
    with pytest.raises(ValueError, match="outside the index's folder"):
        from_pretrained(tmp_path)


def test_a_shard_may_hold_nothing_that_the_index_leaves_out(tmp_path):
    tiny.save(tmp_path, shard_size="40KB")
    shard = next(tmp_path.glob("model-00001*"))
    save_file(load_file(shard) | {"stray": torch.ones(1)}, tmp_path / "new")
    (tmp_path / "new").replace(shard)
    with pytest.raises(ValueError, match=r"stray.* the index does not put there"):
        from_pretrained(tmp_path)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_saved_model_has_the_shapes_of_transformers_and_loads_back(tmp_path, family):
    reference = tiny.save(tmp_path, family)
    state = nn.state.get_state_dict(from_pretrained(tmp_path))
    assert {name: weight.shape for name, weight in state.items()} == {
        name.removeprefix(f"{reference.base_model_prefix}."): tuple(weight.shape)
        for name, weight in reference.state_dict().items()
    }
    nn.state.safe_save(state, tmp_path / "model.safetensors")
    assert_same_logits(tmp_path, reference)


def test_a_pytorch_file_with_stored_masks_and_no_prefix_loads(tmp_path):
    reference = tiny.save(tmp_path, "gpt2")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match=r"neither model\.safetensors nor pytorch_model"):
        from_pretrained(tmp_path)
    state = reference.transformer.state_dict() | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}
    torch.save(state, tmp_path / "pytorch_model.bin")
    assert_same_logits(tmp_path, reference)


def test_embeddings_stay_tied_unless_the_file_holds_two_that_differ(tmp_path):
    reference = tiny.save(tmp_path)
    tiny.edit_config(tmp_path, tie_word_embeddings=True)
    assert_same_logits(tmp_path, reference)
    del reference  # it maps the file, which Windows then cannot replace
    state = {name: x.clone() for name, x in load_file(tmp_path / "model.safetensors").items()}
    state["lm_head.weight"] = state["model.embed_tokens.weight"].clone()
    save_file(state, tmp_path / "new")
    (tmp_path / "new").replace(tmp_path / "model.safetensors")
    model = from_pretrained(tmp_path)
    assert model.lm_head.weight is model.embed_tokens.weight


def test_all_misfits_are_listed_together_and_nothing_is_loaded():
    model = [nn.Linear(2, 3), nn.Linear(3, 1)]
    before = nn.state.get_parameters(model)
    state = {"0.weight": Tensor.ones(2, 3), "0.bias": Tensor.ones(3), "extra": Tensor.ones(1)}
    with pytest.raises(ValueError) as caught:
        load_weights(model, state)
    assert str(caught.value).splitlines()[1:] == [
        "  missing: 1.weight, 1.bias",
        "  misshapen: 0.weight is (2, 3), not (3, 2)",
        "  unexpected: extra",
    ]
    assert list(map(id, nn.state.get_parameters(model))) == list(map(id, before))


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("llama", {"model_type": "mamba"}, "model_type='mamba' is not supported .*'llama'"),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "architectures="),
        ("llama", {"novel": 1, "other": False}, "unsupported options: novel=1, other=False"),
        ("llama", {"hidden_act": "relu"}, "hidden_act='relu'"),
        ("llama", {"hidden_size": None}, "hidden_size is missing"),
        ("llama", {"hidden_size": "32"}, "expected a whole number"),
        ("llama", {"num_key_value_heads": 3}, "must divide the 4 heads"),
        ("llama", {"head_dim": 7}, "must be even"),
        ("llama", {"sliding_window": 8}, "unsupported options: sliding_window"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "type='dynamic'"),
        ("llama", {"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 2}}, "mscale=2"),
        ("llama", {"rope_scaling": {"type": "yarn", "factor": 2}, "rope_theta": 1}, "rope_theta"),
        ("llama", {"rope_scaling": {"factor": 2}, "rope_parameters": {}}, "rope_scaling"),
        ("llama", {"rope_theta": 5e5, "rope_parameters": {"rope_theta": 1e4}}, "conflicts"),
        ("llama", {"rms_norm_eps": 10**400}, "rms_norm_eps=10+ is not supported"),
        ("llama", {"hidden_size": 10**400}, "hidden_size=10+ is not supported"),
        ("llama", {"use_sliding_window": True}, "use_sliding_window=True"),
        ("qwen2", {"layer_types": ["sliding_attention"] * 2}, "layer_types="),
        ("mistral", {"layer_types": ["full_attention"] * 2}, "layer_types="),
        ("gemma3_text", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping=50"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "inverse_layer_idx=True"),
        ("gpt2", {"n_head": 5}, "must divide n_embd"),
    ],
)
def test_what_is_not_implemented_is_refused(family, options, message):
    with pytest.raises(ValueError, match=message):
        from_config({"model_type": family, "vocab_size": 9} | tiny.SIZES[family] | options)


def test_a_bad_place_or_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="neither a folder nor"):
        from_pretrained(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        from_pretrained(tmp_path)
    for content, message in (("<html>", "not valid JSON"), (json.dumps([]), "JSON object")):
        (tmp_path / "config.json").write_text(content)
        with pytest.raises(ValueError, match=message):
            from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        from_pretrained(tmp_path / "config.json")


def test_offline_a_name_is_served_by_the_files_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(OSError, match=r"config\.json could not be downloaded"):
        from_pretrained("some/model")
    repository, commit = tmp_path / "models--some--model", "0" * 40
    reference = tiny.save(repository / "snapshots" / commit, shard_size="40KB")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    assert_same_logits("some/model", reference)
    with pytest.raises(FileNotFoundError, match=r"OFFLINE is set\) it has no tokenizer"):
        load_tokenizer("some/model")


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[models\]"'):
        from_pretrained("someone/something")


def test_loading_draws_no_random_numbers(tmp_path):
    tiny.save(tmp_path)
    Tensor.manual_seed(1)
    expected = Tensor.rand(2).tolist()
    Tensor.manual_seed(1)
    from_pretrained(tmp_path)
    assert Tensor.rand(2).tolist() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_is_read_with_a_byte_order_mark_and_crlf(tmp_path, encoding):
    (tmp_path / "text").write_bytes("\ufeffnaïve\r\n🐈\r".encode(encoding))
    assert read_text(tmp_path / "text") == "naïve\n🐈\n"


def pipe(monkeypatch, data):
    class Trickle(io.BytesIO):
        def read1(self):
            return super().read1(1)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(source := Trickle(data), "ascii"))
    return source


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_pipe_gives_each_line_as_soon_as_it_has_come(monkeypatch, encoding):
    source = pipe(monkeypatch, "\ufeffnaïve\r\n\r\n🐈\rlast".encode(encoding))
    lines = stdin_lines()
    assert next(lines) == "naïve" and source.tell() == len("\ufeffnaïve\r\n".encode(encoding))
    assert list(lines) == ["", "🐈", "last"]


@pytest.mark.parametrize(
    "data", [b"caf\xe9\n", b"caf\xc3", "cafe".encode("utf-16-le"), "cafe".encode("utf-32")]
)
def test_what_is_not_such_text_is_refused_in_a_file_and_in_a_pipe(tmp_path, monkeypatch, data):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(ValueError, match="text is not UTF-8 or UTF-16"):
        read_text(tmp_path / "text")
    pipe(monkeypatch, data)
    with pytest.raises(ValueError, match="standard input is not UTF-8 or UTF-16"):
        list(stdin_lines())


def test_a_tokenizers_package_with_another_api_is_named(monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.0")
    with pytest.raises(ImportError, match=r"tokenizers below 1\.0, not 1\.0\.0"):
        need("tokenizers.decoders", "chat")
