"""What `save_pretrained` writes is the same model, to transformers and to `from_pretrained`."""

import json
import shutil
import sys

import numpy as np
import pytest
import test_gguf_models as gguf_files
import tiny_encoders as encoders
import tiny_language as tiny
import torch
import transformers
from safetensors.torch import load_file, save_file
from test_classifiers import save_vit
from test_families import DECODERS, ENCODERS, TEXT, interpreter  # noqa: F401
from test_language import torch_has_one_thread  # noqa: F401
from test_whisper import features
from test_whisper import saved as whisper  # noqa: F401
from tiny_encoders import IDS, MASK, assert_close, assert_same_outputs

from examples import lora
from extra.check_models._resnet_twin import twin_logits
from tinygrad import Tensor, nn
from tinygrad.models import from_config, from_pretrained, load_tokenizer
from tinygrad.models.families import resnet

LANGUAGES = DECODERS | {
    "llama": {"shard_size": "20KB"},
    "tied": {"tie_word_embeddings": True},
    "gpt2": {"family": "gpt2"},
    "untied-gpt2": {"family": "gpt2", "tie_word_embeddings": False},
}


def theirs(folder):
    """Loaded by the class that its config names, with every weight in its place."""
    [name] = json.loads((folder / "config.json").read_text())["architectures"]
    model, report = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_same_weights(found, expected):
    found, expected = (load_file(x / "model.safetensors") for x in (found, expected))
    assert found.keys() == expected.keys()
    assert all(torch.equal(found[name], expected[name]) for name in expected)


def resaved(folder, copy, **options):
    """Saved as it was loaded, it has the same weights, and the same other files."""
    from_pretrained(folder, **options).save_pretrained(copy)
    assert_same_weights(copy, folder)
    own = {"config.json": None, "model.safetensors": None}
    assert contents(copy) | own == contents(folder) | own
    return from_pretrained(copy, **options), theirs(copy)


def assert_same_logits(folder, expected, ids=TEXT):
    expected = torch.tensor(expected.tolist())
    assert_close(from_pretrained(folder)([ids]), expected)
    assert_close(theirs(folder)(torch.tensor([ids])).logits.detach(), expected)


@pytest.mark.parametrize("variant", LANGUAGES)
def test_a_language_model_comes_back(tmp_path, variant):
    reference = tiny.save(tmp_path, **LANGUAGES[variant])
    tiny.save_tokenizer(tmp_path)
    from_pretrained(tmp_path).save_pretrained(copy := tmp_path / "a" / "copy")
    assert_same_logits(copy, reference(torch.tensor([TEXT])).logits)
    for name in ("tokenizer.json", "tokenizer_config.json", "generation_config.json"):
        assert (copy / name).read_bytes() == (tmp_path / name).read_bytes()


@pytest.mark.parametrize("family", tiny.SIZES)
def test_a_model_from_a_short_config_means_the_same_to_transformers(tmp_path, family):
    sizes = {name: x for name, x in tiny.SIZES[family].items() if name != "num_key_value_heads"}
    model = from_config({"model_type": family, "vocab_size": tiny.VOCABULARY} | sizes)
    model.save_pretrained(tmp_path)
    assert_same_logits(tmp_path, model([TEXT]))


@pytest.mark.parametrize(("family", "head"), ENCODERS)
def test_an_encoder_comes_back(tmp_path, family, head):
    reference = encoders.save(tmp_path / "old", family, head)
    model, copy = resaved(tmp_path / "old", tmp_path / "new")
    assert_same_outputs(model, reference.base_model if head == "masked" else reference)
    assert copy.config.id2label == reference.config.id2label


@pytest.mark.parametrize("is_tied", [True, False])
@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_a_head_for_masked_words_comes_back(tmp_path, family, is_tied):
    reference = encoders.save(tmp_path, family, "masked", tie_word_embeddings=is_tied)
    for head in (None, "masked"):
        from_pretrained(tmp_path, head=head).save_pretrained(tmp_path)
        model = from_pretrained(tmp_path, head="masked")
        assert_same_outputs(model, reference)
        assert_same_outputs(model, theirs(tmp_path))


@pytest.mark.parametrize("family", encoders.SIZES)
def test_a_new_head_is_saved_with_its_labels(tmp_path, family):
    encoders.save(tmp_path, family, "masked")
    model = from_pretrained(tmp_path, head="sequence", labels=["cold", "warm"])
    model.save_pretrained(tmp_path)
    assert_same_outputs(model, reference := theirs(tmp_path))
    assert_same_outputs(again := from_pretrained(tmp_path), reference)
    assert again.labels == list(reference.config.id2label.values()) == ["cold", "warm"]


def test_renamed_classes_are_saved(tmp_path):
    encoders.save_resnet(tmp_path)
    model = from_pretrained(tmp_path)
    model.labels = ["x", "y", "z"]
    model.save_pretrained(tmp_path)
    assert from_pretrained(tmp_path).labels == ["x", "y", "z"]
    assert theirs(tmp_path).config.label2id == {"x": 0, "y": 1, "z": 2}
    model.labels.pop()
    with pytest.raises(ValueError, match="2 labels do not fit 3 classes"):
        model.save_pretrained(tmp_path)


@pytest.mark.parametrize("named", [[], ["ForMaskedLM"]])
@pytest.mark.parametrize(("family", "title"), [("bert", "Bert"), ("distilbert", "DistilBert")])
def test_an_encoder_from_a_config_is_whole(tmp_path, family, title, named):
    config = {"model_type": family, "vocab_size": 30, "architectures": [title + x for x in named]}
    (model := from_config(config | encoders.SIZES[family])).save_pretrained(tmp_path)
    assert_same_outputs(model, theirs(tmp_path))


@pytest.mark.parametrize("options", [{}, encoders.FLAN], ids=["t5", "flan"])
def test_t5_comes_back(tmp_path, options):
    reference = encoders.save_t5(tmp_path / "old", **options)
    model, copy = resaved(tmp_path / "old", tmp_path / "new")
    inputs = [torch.tensor(x) for x in (IDS, MASK, IDS)]
    expected = reference(*inputs).logits
    assert_close(model(IDS, MASK, decoder_input_ids=IDS), expected)
    assert_close(copy(*inputs).logits.detach(), expected)


@pytest.mark.parametrize("family", ["ViT", "ConvNext"])
def test_a_classifier_of_pictures_comes_back(tmp_path, family):
    reference = (save_vit if family == "ViT" else encoders.save_resnet)(tmp_path / "old")
    size = {"height": 12, "width": 12} if family == "ViT" else {"shortest_edge": 12}
    getattr(transformers, f"{family}ImageProcessorPil")(size=size).save_pretrained(tmp_path / "old")
    (model, copy), pixels = resaved(tmp_path / "old", tmp_path / "new"), torch.randn(2, 3, 12, 12)
    assert_close(model(pixels.numpy()), expected := reference(pixels).logits)
    assert_close(copy(pixels).logits.detach(), expected)


def test_timms_resnet_keeps_timms_format(tmp_path, monkeypatch):
    monkeypatch.setattr(resnet, "STEM", 2)
    config = {"architecture": "resnet18", "num_classes": 3, "pretrained_cfg": {"crop_pct": 0.9}}
    (model := from_config(config)).save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text()) == config
    pixels = torch.randn(2, 3, 40, 35)
    expected = twin_logits(load_file(tmp_path / "model.safetensors"), pixels)
    for own in (model, from_pretrained(tmp_path)):
        assert_close(own(pixels.numpy()), expected)


def test_whisper_comes_back(whisper, tmp_path):  # noqa: F811
    (model, copy), sound = resaved(whisper[0], tmp_path), features(0)
    expected = whisper[1](sound, decoder_input_ids=torch.tensor(IDS[:1])).logits
    assert_close(model(sound.numpy(), IDS[:1]), expected)
    assert_close(copy(sound, decoder_input_ids=torch.tensor(IDS[:1])).logits.detach(), expected)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("family", ["llama", "qwen2", "gpt2"])
def test_a_gguf_file_becomes_a_folder(tmp_path, family, is_tied):
    twin = gguf_files.twin_of(family, tie_word_embeddings=is_tied)
    letters = tiny.byte_tokenizer().get_vocab()
    own = {"model": "gpt2", "pre": "gpt-2", "merges": ["a b"], "eos_token_id": tiny.END}
    own["tokens"] = [*sorted(letters, key=letters.get), "ab", *(f"w{i}" for i in range(41))]
    own["token_type"] = [3 if token in tiny.SPECIAL else 1 for token in own["tokens"]]
    metadata = {f"tokenizer.ggml.{key}": x for key, x in own.items()}
    metadata |= {"general.sampling.temp": 0.5, "tokenizer.chat_template": tiny.TEMPLATE}
    path = gguf_files.convert(tmp_path, twin, metadata=metadata)
    from_pretrained(path).save_pretrained(copy := tmp_path / "copy")
    assert_same_logits(copy, twin(torch.tensor([TEXT])).logits)
    tokenizer, text = transformers.AutoTokenizer.from_pretrained(copy), "a cab<end>"
    ids = load_tokenizer(path).encode(text).ids
    assert tokenizer.encode(text) == load_tokenizer(copy).encode(text).ids == ids
    assert tokenizer.chat_template == tiny.TEMPLATE
    settings = theirs(copy).generation_config
    assert (settings.do_sample, settings.temperature) == (True, 0.5)
    assert from_pretrained(copy).eos_token_ids == tuple(settings.eos_token_id) == (tiny.END,)


def adapted(folder, dtype=None):
    model = from_pretrained(folder, dtype)
    for weight in lora.add_adapters(model, 2).values():
        weight.assign(Tensor.randn(weight.shape) / 4).realize()
    return model


@pytest.mark.parametrize("family", ["qwen2", "gpt2", "gemma3_text"])
def test_adapters_are_merged_on_request_and_never_dropped(tmp_path, family):
    tiny.save(tmp_path, family)
    before, model = contents(tmp_path), adapted(tmp_path)
    logits = model([TEXT]).realize()
    assert (logits - from_pretrained(tmp_path)([TEXT])).abs().max().item() > 0.1
    with pytest.raises(ValueError, match="merge_lora=True"):
        model.save_pretrained(tmp_path)
    assert contents(tmp_path) == before
    model.save_pretrained(tmp_path, merge_lora=True)
    assert_same_logits(tmp_path, logits)
    np.testing.assert_array_equal(model([TEXT]).numpy(), logits.numpy())


def test_a_small_adapter_is_not_rounded_away_in_half_weights(tmp_path):
    tiny.save(tmp_path)
    (model := adapted(tmp_path, "bfloat16")).save_pretrained(tmp_path, merge_lora=True)
    assert_same_logits(tmp_path, model([TEXT]))


def test_an_adapter_on_a_tied_head_unties_it(tmp_path):
    tiny.save(tmp_path, tie_word_embeddings=True)
    model = from_pretrained(tmp_path)
    model.lm_head = lora.LoRA(model.lm_head, 2)
    model.lm_head.up.weight = Tensor.randn(tiny.VOCABULARY, 2)
    model.save_pretrained(tmp_path, merge_lora=True)
    assert_same_logits(tmp_path, model([TEXT]))


@pytest.mark.parametrize(
    ("name", "change", "phrase"),
    [
        ("lm_head", lambda old: lambda x: old(x).relu(), "does what no Linear can"),
        ("lm_head", lambda old: nn.Linear(32, 5, bias=False), "do not fit.*lm_head.weight"),
        ("prefix", lambda old: Tensor.ones(3), "do not fit.*prefix"),
        ("norm", lambda old: nn.LayerNorm(32), "replaced by a LayerNorm"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(tmp_path, name, change, phrase):
    tiny.save(tmp_path)
    before, model = contents(tmp_path), from_pretrained(tmp_path)
    setattr(model, name, change(getattr(model, name, None)))
    with pytest.raises(ValueError, match=phrase):
        model.save_pretrained(tmp_path, merge_lora=True)
    assert contents(tmp_path) == before


def test_saving_over_its_own_folder_loses_nothing(tmp_path):
    encoders.save(folder := tmp_path / "model", "bert", "pretraining")
    (folder / "2_Dense").mkdir()
    (folder / "modules.json").write_text('[{"path": ""}, {"path": "2_Dense"}, {"path": ".."}]')
    for name in ("vocab.txt", "2_Dense/config.json", "2_Dense/model.safetensors"):
        (folder / name).write_text(name)
    resaved(folder, old := tmp_path / "old")
    (folder / "notes.txt").write_text("mine")
    model = from_pretrained(folder)
    for _ in range(2):
        model.save_pretrained(folder)
    assert_same_weights(folder, old)
    assert contents(folder) == contents(old) | {"notes.txt": b"mine"}
    assert_same_outputs(model, theirs(folder).bert)


def test_a_pooler_that_the_head_ignores_stays_only_in_its_own_folder(tmp_path):
    reference, file = encoders.save(tmp_path, "bert", "token"), tmp_path / "model.safetensors"
    state = {name: value.clone() for name, value in load_file(file).items()}  # unmaps the file
    save_file(state | {"bert.pooler.dense.bias": torch.ones(16)}, file)
    for folder in (tmp_path, tmp_path / "copy"):
        from_pretrained(tmp_path).save_pretrained(folder)
    assert load_file(file)["bert.pooler.dense.bias"].tolist() == [1] * 16
    assert_same_outputs(from_pretrained(tmp_path), reference)
    assert_same_outputs(from_pretrained(tmp_path), theirs(tmp_path / "copy"))


def test_newer_weights_win_over_the_shards_that_they_came_from(tmp_path):
    tiny.save(tmp_path, shard_size="20KB")
    model = from_pretrained(tmp_path)
    model.norm.weight.assign(model.norm.weight * 2)
    model.save_pretrained(tmp_path)
    assert_same_logits(tmp_path, model([TEXT]))


def test_the_weights_are_saved_though_their_origin_is_gone(tmp_path):
    encoders.save(tmp_path / "old", "bert", "pretraining")
    model = from_pretrained(tmp_path / "old")
    (tmp_path / "old").rename(tmp_path / "moved")
    with pytest.warns(UserWarning, match="no tokenizer"):
        model.save_pretrained(tmp_path / "new")
    assert_same_weights(tmp_path / "new", tmp_path / "moved")


def test_a_failed_write_and_a_foreign_folder_lose_nothing(tmp_path, monkeypatch):
    tiny.save(folder := tmp_path / "model")
    tiny.save(other := tmp_path / "other", "gpt2")
    tiny.save_tokenizer(other)
    before, model = contents(tmp_path), from_pretrained(folder, "float16")
    with pytest.raises(FileExistsError, match=r"tokenizer\.json"):
        model.save_pretrained(other)

    def full(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(shutil, "copyfile", full)
    with pytest.raises(OSError, match="disk is full"):
        model.save_pretrained(folder)
    assert contents(tmp_path) == before


def test_half_and_sharded_weights_are_saved_as_they_are(tmp_path):
    reference = tiny.save(tmp_path).bfloat16()
    from_pretrained(tmp_path, "bfloat16").shard_(["NUMPY:0", "NUMPY:1"]).save_pretrained(tmp_path)
    torch.testing.assert_close(
        theirs(tmp_path).state_dict(), reference.state_dict(), rtol=0, atol=0
    )


def test_the_lora_example_writes_the_merged_model(tmp_path, monkeypatch):
    tiny.save(folder := tmp_path / "model")
    tiny.save_tokenizer(folder)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("abc" * 20)
    options = "--model model --context 8 --steps 2 --lr 0.1 --rank 2 --sample 0 --save adapters"
    monkeypatch.setattr(sys, "argv", f"lora text.txt {options} --merge tuned".split())
    lora.main()
    model = from_pretrained(folder)
    nn.state.load_state_dict(lora.add_adapters(model, 2), nn.state.safe_load("adapters"))
    assert (model([TEXT]) - from_pretrained(folder)([TEXT])).abs().max().item() > 0.1
    assert_same_logits(tmp_path / "tuned", model([TEXT]))
    with pytest.raises(SystemExit, match="new or empty folder"):
        lora.main()
