"""Whisper against transformers on a tiny random config, and the transcribe example."""

import json
import re
import shutil
import wave

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

from examples import transcribe
from tinygrad import Context, Tensor, nn
from tinygrad.errors import ShapeError
from tinygrad.models import from_config, from_pretrained
from tinygrad.models.families import whisper
from tinygrad.models.families.whisper_network import Decoder
from tinygrad.models.media.audio import cut_at_pauses, resample
from tinygrad.models.tokenizing.whisper_languages import language_code

END, START, TRANSLATE, TRANSCRIBE, NO_TIMESTAMPS = 40, 41, 45, 46, 47
LANGUAGES = {"en": 42, "de": 43, "fr": 44}
POSITIONS = 20
GENERATION = {
    "decoder_start_token_id": START,
    "eos_token_id": END,
    "pad_token_id": END,
    "no_timestamps_token_id": NO_TIMESTAMPS,
    "is_multilingual": True,
    "forced_decoder_ids": [[1, None], [2, TRANSCRIBE]],
    "lang_to_id": {f"<|{code}|>": token for code, token in LANGUAGES.items()},
    "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE},
    "suppress_tokens": [*range(10), *range(START, NO_TIMESTAMPS + 1)],
    "begin_suppress_tokens": [*range(10, 25), END],
    "max_length": POSITIONS,
}

# A random model seldom ends its text.
pytestmark = pytest.mark.filterwarnings("ignore:Whisper. the text")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.WhisperConfig(
        vocab_size=48,
        num_mel_bins=8,
        d_model=16,
        encoder_layers=1,
        decoder_layers=2,
        encoder_attention_heads=4,
        decoder_attention_heads=2,
        encoder_ffn_dim=24,
        decoder_ffn_dim=20,
        max_source_positions=50,
        max_target_positions=POSITIONS,
        pad_token_id=END,
        bos_token_id=END,
        eos_token_id=END,
        decoder_start_token_id=START,
    )
    reference = transformers.WhisperForConditionalGeneration(config).eval().requires_grad_(False)
    for weight in reference.parameters():
        weight.add_(0.3 * torch.randn_like(weight))
    reference.model.decoder.embed_positions.weight.mul_(4)  # else it repeats one token
    # Without what all sounds have in common, the detected language depends on the sound.
    opening = reference.model(features(0, 12), decoder_input_ids=torch.full((12, 1), START))
    common = torch.nn.functional.normalize(opening.last_hidden_state.mean(0))
    languages = reference.proj_out.weight[42:45]
    languages -= languages @ common.T @ common
    reference.generation_config = transformers.GenerationConfig(**GENERATION)
    folder = tmp_path_factory.mktemp("whisper")
    reference.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1).save_pretrained(folder)
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(48)}, "w0")
    tokenizers.Tokenizer(words).save(str(folder / "tokenizer.json"))
    return folder, reference


@pytest.fixture(scope="module")
def model(saved):
    return from_pretrained(saved[0])


def features(seed, batch=1):
    noise = torch.randn(batch, 8, 100, generator=torch.Generator().manual_seed(seed))
    return noise + 3 * noise[..., :1]  # each sound has a spectrum of its own


def expected_tokens(reference, *arguments, **options):
    return [i for i in reference.generate(*arguments, **options)[0].tolist() if i != END]


def edited(saved, tmp_path, file, **changes):
    folder = shutil.copytree(saved[0], tmp_path / "edited")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


def test_a_stored_head_must_be_the_table_of_tokens(saved, tmp_path):
    folder, state = (
        edited(saved, tmp_path, "config.json"),
        load_file(saved[0] / "model.safetensors"),
    )
    table = state["model.decoder.embed_tokens.weight"]

    def load(head):
        (folder / "model.safetensors").unlink()
        save_file(state | {"proj_out.weight": head}, folder / "model.safetensors")
        return from_pretrained(folder, device="NUMPY")

    assert load(table.clone()).decoder.embed_tokens.weight.tolist() == table.tolist()
    for head, message in ((table + 1, "differs"), (torch.zeros(3, 3), r"is \(3, 3\)")):
        with pytest.raises(ValueError, match=rf"proj_out\.weight {message}"):
            load(head)


def test_nan_features_and_unknown_ids_are_errors(model):
    with pytest.raises(ValueError, match="logits are NaN"):
        list(model.generate(features(0) * np.nan))
    with pytest.raises(ValueError, match="ids are 0 to 47, not 48"):
        model(features(0), [[48]])


def test_logits_match_transformers(saved, model):
    sound, ids = features(0, batch=2), torch.tensor([[41, 42, 3, 9, 7], [41, 1, 2, 30, 2]])
    expected = saved[1](sound, decoder_input_ids=ids).logits
    np.testing.assert_allclose(model(Tensor(sound), Tensor(ids)).numpy(), expected, atol=2e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"language": "de"}, {"language": "fr", "task": "translate"}, {"max_new_tokens": 3}],
    ids=str,
)
def test_greedy_tokens_match_transformers(saved, model, options):
    texts = [list(model.generate(features(seed), **options)) for seed in range(3)]
    assert texts == [expected_tokens(saved[1], features(seed), **options) for seed in range(3)]
    assert len(set(map(tuple, texts))) > 1 and len(set(texts[0])) > 1


def test_the_language_is_detected_as_transformers_does(saved, model):
    sounds = features(0, batch=12)
    found = [LANGUAGES[model.detect_language(sound[None])] for sound in sounds]
    assert found == saved[1].detect_language(sounds).tolist()
    assert len(set(found)) > 1


def test_a_model_from_a_config_says_what_it_cannot_do(saved):
    model = from_config(json.loads((saved[0] / "config.json").read_text()) | {"dropout": 0.1})
    assert model(features(0), [[START]]).shape == (1, 1, 48)
    with pytest.raises(ValueError, match="Use from_pretrained"):
        model.generate(features(0))
    with Tensor.train(), pytest.raises(ValueError, match="cannot train with dropout"):
        model(features(0), [[START]])


def test_generation_stops_at_the_closing_token(saved, model, tmp_path):
    whole = list(model.generate(features(0)))
    closing = next(token for token in whole if token != whole[0])
    other = from_pretrained(edited(saved, tmp_path, "generation_config.json", eos_token_id=closing))
    assert list(other.generate(features(0))) == whole[: whole.index(closing)]


@pytest.mark.parametrize(
    ("changes", "prompt"),
    [
        ({"is_multilingual": False, "forced_decoder_ids": [[1, NO_TIMESTAMPS]]}, []),
        ({"forced_decoder_ids": [[1, 44], [2, TRANSLATE]]}, [44, TRANSLATE]),
        ({"language": "<|de|>", "task": "transcribe"}, [43, TRANSCRIBE]),
    ],
)
def test_a_checkpoint_can_fix_its_prompt(saved, tmp_path, monkeypatch, changes, prompt):
    model, fed = from_pretrained(edited(saved, tmp_path, "generation_config.json", **changes)), []
    step = model._next
    monkeypatch.setattr(
        model, "_next", lambda token, *rest: fed.append(token) or step(token, *rest)
    )
    list(model.generate(features(0), max_new_tokens=1))
    assert fed == [START, *prompt, NO_TIMESTAMPS]


GERMAN_TO_ENGLISH = [[1, 43], [2, TRANSLATE], [3, NO_TIMESTAMPS]]


@pytest.mark.parametrize(
    ("config", "generation", "options"),
    [
        (GERMAN_TO_ENGLISH, {"forced_decoder_ids": None}, {}),
        (GERMAN_TO_ENGLISH, {}, {}),
        (GERMAN_TO_ENGLISH, None, {}),
        (None, {"forced_decoder_ids": None}, {}),
        (None, {"forced_decoder_ids": [[2, TRANSLATE]]}, {}),
        (None, {"forced_decoder_ids": GERMAN_TO_ENGLISH}, {"language": "fr"}),
        (None, {"forced_decoder_ids": [[1, 44], [2, TRANSLATE]]}, {"task": "transcribe"}),
        (None, {"forced_decoder_ids": GERMAN_TO_ENGLISH, "language": "french"}, {}),
        (None, {"language": "german", "task": "translate"}, {"language": "French"}),
        (None, {"repetition_penalty": 1.7}, {}),
        (None, {"no_repeat_ngram_size": 2}, {}),
        (None, {"max_length": 6}, {}),
        (None, {"max_new_tokens": 2}, {}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_settings_are_followed_as_by_transformers(saved, tmp_path, config, generation, options):
    folder = edited(saved, tmp_path, "config.json", forced_decoder_ids=config, suppress_tokens=[3])
    (folder / "generation_config.json").unlink()
    if generation is None:
        old = json.loads((folder / "config.json").read_text()) | {"begin_suppress_tokens": [END]}
        (folder / "config.json").write_text(json.dumps(old))
    else:
        (folder / "generation_config.json").write_text(json.dumps(GENERATION | generation))
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    model = from_pretrained(folder, device="NUMPY")
    for sound in map(features, range(3)):
        assert list(model.generate(sound, **options)) == expected_tokens(
            reference, sound, **options
        )


def test_every_name_of_a_language_is_known():
    names = transformers.models.whisper.tokenization_whisper.TO_LANGUAGE_CODE
    assert {name: language_code(name) for name in names} == names


def test_the_padding_row_gets_the_gradient_of_transformers(saved):
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(saved[0])
    model, ids = from_pretrained(saved[0], device="NUMPY"), [[START, END, 3, END]]
    reference(features(0), decoder_input_ids=torch.tensor(ids)).logits[..., 5].sum().backward()
    [found] = model(features(0), ids)[..., 5].sum().gradient(model.decoder.embed_tokens.weight)
    np.testing.assert_allclose(found.numpy(), reference.proj_out.weight.grad, atol=1e-4)
    assert not found[END].any().item()


def test_settings_for_sound_in_the_processors_config_are_checked(saved, tmp_path):
    folder = edited(saved, tmp_path, "config.json")
    (folder / "processor_config.json").write_text('{"feature_extractor": {"hop_length": 128}}')
    with pytest.raises(ValueError, match="feature_extractor: hop_length=128"):
        from_pretrained(folder)


def listener(saved, monkeypatch, words_in):
    """A model that says `words_in(samples)`, and then ends its text."""
    model, heard = from_pretrained(saved[0], device="NUMPY"), []
    preprocess = model.preprocess
    monkeypatch.setattr(model, "preprocess", lambda x: heard.append(x.numpy()) or preprocess(x))
    monkeypatch.setattr(
        model, "_next", lambda token, at, *_: [0, 0, 0, *words_in(heard[-1]), END][at]
    )
    return model


def test_speech_that_overfills_the_decoder_is_all_written(saved, monkeypatch):
    def words_in(samples):
        return [round(100 * step) for step in np.diff(samples) if step > 0]

    words = list(range(1, 40))  # each is a pause, and then a click as loud as its id
    sound = np.concatenate([[0.0] * 399 + [word / 100] for word in words])
    model = listener(saved, monkeypatch, words_in)
    with Context(DEV="NUMPY"):
        texts = list(model.transcribe(sound, language="de"))
    assert " ".join(texts).split() == [f"w{word}" for word in words]


def test_a_text_that_never_ends_is_cut_with_a_warning(saved, monkeypatch):
    model = listener(saved, monkeypatch, lambda _: [7] * POSITIONS)
    with Context(DEV="NUMPY"), pytest.warns(UserWarning, match="had not ended after 16 tokens"):
        assert 1 < len(list(model.transcribe(np.ones(16_000), language="de"))) <= 8
    with pytest.warns(UserWarning, match="cut short after 16 tokens"):
        assert list(model.generate(features(0), "de")) == [7] * 16


def test_one_trace_serves_every_token_and_two_texts_at_once(saved, monkeypatch, capsys):
    model, call = from_pretrained(saved[0]), Decoder.__call__
    for weight in nn.state.get_parameters(model):
        weight.requires_grad = True
    monkeypatch.setattr(Decoder, "__call__", lambda *args: print("traced") or call(*args))
    together = list(zip(model.generate(features(0)), model.generate(features(1)), strict=False))
    apart = [expected_tokens(saved[1], features(seed)) for seed in (0, 1)]
    assert together == list(zip(*apart, strict=False))
    assert any(first != second for first, second in together)
    assert capsys.readouterr().out.count("traced") == 1
    assert not any(keys.requires_grad for keys, _ in model._hear(features(0)))


def test_transcribe_writes_each_window_of_a_long_file_but_a_silent_one(
    saved, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(whisper, "HALVINGS", 0)
    folder, reference = saved
    steps = np.random.default_rng(0).integers(-9000, 9000, 24_000, dtype=np.int16)
    steps[12_000:] = 0
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(steps.repeat(2).tobytes())
    transcribe.main([str(tmp_path / "a.wav"), "--model", str(folder), "--language", "de"])
    windows = list(cut_at_pauses(resample(Tensor(steps) / 2**15, 8000).realize(), 16_000))
    assert len(windows) > 2
    extractor, expected = transformers.WhisperFeatureExtractor.from_pretrained(folder), []
    for window in windows[:2]:
        sound = extractor(window.numpy(), sampling_rate=16000, return_tensors="pt").input_features
        expected.append(" ".join(f"w{i}" for i in expected_tokens(reference, sound, language="de")))
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.parametrize(
    ("content", "phrase"), [(None, "No such file"), (b"", "is empty"), (b"OggS", "not a WAV")]
)
def test_transcribe_explains_a_bad_file_in_one_line(saved, tmp_path, content, phrase):
    path = tmp_path / "a.wav"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit) as stop:
        transcribe.main([str(path), "--model", str(saved[0])])
    [line] = stop.value.code.splitlines()
    assert phrase in line and str(path) in line.replace("\\\\", "\\")


@pytest.mark.parametrize(
    ("method", "arguments", "error", "phrase"),
    [
        ("__call__", (features(0)[..., :99], [[1]]), ShapeError, "(batch, 8, 100), got (1, 8, 99)"),
        ("__call__", (features(0), [[1] * 21]), ShapeError, "21 tokens do not fit its 20"),
        ("__call__", (features(0), [[1], [2]]), ShapeError, "2 texts do not match 1"),
        ("generate", (features(0, batch=2),), ShapeError, "one sound at a time"),
        ("generate", (features(0), "xx"), ValueError, "language 'xx'. Choose from: "),
        ("generate", (features(0), "en", "sing"), ValueError, "task 'sing'"),
        ("generate", (features(0), "en", None, -1), ValueError, "max_new_tokens=-1"),
        ("preprocess", (np.zeros(16_001),), ShapeError, "Use transcribe"),
        ("transcribe", (np.zeros((9, 2)),), ShapeError, "on one axis"),
        ("transcribe", (np.zeros(9, np.int16),), ShapeError, "float samples"),
        ("transcribe", (np.zeros(9), 0), ValueError, "rates"),
    ],
)
def test_a_bad_input_is_explained_at_the_call(model, method, arguments, error, phrase):
    with pytest.raises(error, match=re.escape(phrase)):
        getattr(model, method)(*arguments)


@pytest.mark.parametrize(
    ("file", "option", "value"),
    [
        ("config.json", "scale_embedding", True),
        ("config.json", "tie_word_embeddings", False),
        ("generation_config.json", "num_beams", 5),
        ("generation_config.json", "do_sample", True),
        ("generation_config.json", "language", "klingon"),
        ("generation_config.json", "no_speech_threshold", 0.6),
        ("generation_config.json", "suppress_tokens", [48]),
        ("generation_config.json", "forced_decoder_ids", [[1, 5]]),
        ("preprocessor_config.json", "hop_length", 128),
    ],
)
def test_an_unsupported_option_is_refused(saved, tmp_path, file, option, value):
    with pytest.raises(ValueError, match=f"{file}: .*{option}="):
        from_pretrained(edited(saved, tmp_path, file, **{option: value}))
