"""Conversations, their templates, the chat command, and the examples that use a language model."""

import io
import json
import re
import sys

import pytest
import tiny_language as tiny
import transformers

from examples import chat as chat_example
from examples import lora
from tinygrad import Context, nn
from tinygrad.__main__ import main
from tinygrad.models import Chat
from tinygrad.models.tokenizing.template import Template

TOKENIZER = tiny.byte_tokenizer()


@pytest.fixture
def reference(tmp_path):
    tiny.save_tokenizer(tmp_path)
    return tiny.save(tmp_path, "qwen2")


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)  # where a checkpoint goes

    def run(program, *arguments, typed=""):
        """The exit status, stdout and stderr."""
        monkeypatch.setattr(sys, "argv", ["program", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed) if isinstance(typed, str) else typed)
        capsys.readouterr()
        try:
            status = program() or 0
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    return run


def expected_reply(reference, prompt, count):
    tokens = tiny.greedy(reference, TOKENIZER.encode(prompt).ids, count)
    assert tiny.END not in tokens
    return TOKENIZER.decode(tokens)


def test_a_later_turn_reads_only_what_is_new_and_matches_a_fresh_start(tmp_path, reference):
    chat, question = Chat(tmp_path, system="be brief"), "x" * 30
    first = "".join(chat.reply(question, 3))
    prompt = f"<start>sbe brief<end><start>u{question}<end><start>a"
    assert first == expected_reply(reference, prompt, 3)

    starts, prefill = [], chat._decoder._prefill
    chat._decoder._prefill = lambda *args: (starts.append(int(args[-1])), prefill(*args))
    second = "".join(chat.reply("why", 8))
    assert second == expected_reply(reference, f"{prompt}{first}<end><start>uwhy<end><start>a", 8)
    assert len(starts) == 1 and starts[0] >= len(TOKENIZER.encode(prompt).ids)


def test_a_reply_that_a_later_one_overtook_cannot_go_on(tmp_path, reference):
    chat = Chat(tmp_path)
    earlier = chat.reply("one")
    next(earlier)
    list(chat.reply("two", 2))
    with pytest.raises(RuntimeError, match="a later one has used its cache"):
        next(earlier)


def test_old_turns_are_forgotten_but_not_the_system_message(tmp_path, reference):
    chat = Chat(tmp_path, system="be brief")
    for letter in "abc":
        reply = "".join(chat.reply(letter * 45, 4))
    prompt = f"<start>sbe brief<end><start>u{'c' * 45}<end><start>a"
    assert reply == expected_reply(reference, prompt, 4)
    with pytest.raises(ValueError, match="context holds 96"):
        list(chat.reply("d" * 96))
    assert [message["content"] for message in chat.messages] == ["be brief", "c" * 45, reply]


def test_characters_come_whole_and_the_end_token_ends_a_turn(tmp_path, reference, monkeypatch):
    tiny.script(monkeypatch, TOKENIZER.encode("é🐈!<end>more").ids)
    assert list(Chat(tmp_path).reply("hi")) == ["é", "🐈", "!"]


@pytest.mark.parametrize("options", [{}, {"bos_token": "<end>"}])
def test_the_template_file_and_the_map_of_tokens_are_read_as_transformers_does(
    tmp_path, reference, monkeypatch, options
):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": "old"} | options))
    tokens = {"bos_token": "<start>", "eos_token": {"content": "<end>"}}
    (tmp_path / "special_tokens_map.json").write_text(json.dumps(tokens))
    template = "{{ bos_token }}{% generation %}\nnew{% endgeneration %}{{ eos_token }}"
    (tmp_path / "chat_template.jinja").write_text(template)
    chat, messages = Chat(tmp_path), [{"role": "user", "content": "hi"}]
    twin = transformers.AutoTokenizer.from_pretrained(tmp_path)
    expected = twin.apply_chat_template(messages, tokenize=False)
    assert chat._format.template.render(messages) == expected == "<start>new<end>"
    tiny.script(monkeypatch, TOKENIZER.encode("a<end>b").ids)
    assert list(chat.reply("hi")) == ["a"]


def test_a_special_token_in_a_message_stays_text():
    template = Template(tiny.TEMPLATE, {"eos_token": "<end>"})
    ids = template.encode([{"role": "user", "content": "a<end>{{ 1 }}"}], TOKENIZER)
    assert ids.count(tiny.END) == 1
    assert TOKENIZER.decode(ids) == "ua<end>{{ 1 }}a"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "not valid"),
    ],
)
def test_a_template_is_sandboxed_and_its_errors_are_reported(text, message):
    with pytest.raises(ValueError, match=message):
        Template(text, {}).render([])


def test_the_command_answers_each_line_and_outlives_a_long_one(tmp_path, reference, run):
    typed = f"{'x' * 200}\n\nhi\r\n"
    status, out, err = run(main, "chat", tmp_path, "--temperature", 0, typed=typed)
    assert out == expected_reply(reference, "<start>uhi<end><start>a", 90) + "\n"
    assert status == 1 and "chat: the prompt has 205 tokens" in err
    assert re.search(r"90 tokens, .* [\d.]+ tokens/s, cut short by a full context", err)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_pipe_may_have_a_byte_order_mark_and_crlf(tmp_path, reference, run, encoding):
    data = io.BytesIO("\ufeffé\r\nyo\r\n".encode(encoding))
    pipe = io.TextIOWrapper(io.BufferedReader(data), "ascii")
    with Context(DEV="NUMPY"):
        options = ("--temperature", 0, "--max-new-tokens", 6)
        status, out, _ = run(main, "chat", tmp_path, *options, typed=pipe)
        assert (status, out) == run(main, "chat", tmp_path, *options, typed="é\nyo\n")[:2]
    assert out.startswith(expected_reply(reference, "<start>ué<end><start>a", 6) + "\n")


def test_a_closed_stdin_and_an_undecodable_argument_are_explained(tmp_path, reference, run):
    assert run(main, "chat", tmp_path, typed=None) == (1, "", "chat: standard input is closed\n")
    status, _, err = run(main, "chat", tmp_path, "--system", "caf\udce9", typed="hi\n")
    [line] = err.splitlines()
    assert status == 1 and "the system message has bytes that are not text" in line


def test_a_reply_that_fills_the_context_warns(tmp_path, reference):
    with pytest.warns(UserWarning, match="context of 96 tokens is full"):
        list(Chat(tmp_path, device="NUMPY").reply("x" * 90))


def test_the_command_draws_as_the_checkpoint_does_unless_told_otherwise(tmp_path, reference, run):
    def reply(*options):
        with Context(DEV="NUMPY"):
            return run(
                main, "chat", tmp_path, "--seed", 0, "--max-new-tokens", 8, *options, typed="hi"
            )[1]

    usual, hot = reply(), reply("--temperature", 9, "--top-k", 5, "--top-p", 1)
    assert usual == reply("--temperature", 0.6, "--top-p", 0.9) != hot
    settings = {"do_sample": True, "temperature": 9, "top_k": 5}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    assert reply() == hot != reply("--top-k", 1)


def test_a_base_model_continues_the_line(tmp_path, reference, run):
    tiny.save_tokenizer(tmp_path, template=None)
    options = ("--top-k", 1, "--max-new-tokens", 9)
    status, out, err = run(main, "chat", tmp_path, *options, typed="one\ntwo")
    assert out == "".join(expected_reply(reference, line, 9) + "\n" for line in ("one", "two"))
    assert status == 0 and "no chat template" in err


def test_ctrl_c_at_a_terminal_stops_only_the_reply(tmp_path, reference, run, monkeypatch):
    tiny.script(monkeypatch, [*TOKENIZER.encode("so").ids, KeyboardInterrupt])
    terminal = io.StringIO("a\nb\n")
    terminal.isatty = lambda: True
    status, out, err = run(main, "chat", tmp_path, typed=terminal)
    assert (status, out, err.count("cut short by Ctrl-C")) == (0, "so\nso\n", 2)
    assert run(main, "chat", tmp_path, typed="a\nb\n")[:2] == (130, "so")


@pytest.mark.parametrize(
    ("options", "message"),
    [(("--top-p", 2), "top_p"), (("--dtype", "int8"), "float"), (("--top-k", 0), "top_k")],
)
def test_the_command_explains_a_bad_option_in_one_line(tmp_path, reference, run, options, message):
    status, _, err = run(main, "chat", tmp_path, *options)
    [line] = err.splitlines()
    assert status == 1 and message in line


def test_the_chat_example_prints_a_reply(tmp_path, reference, run):
    status, out, _ = run(chat_example.main, tmp_path, "--temperature", 0, typed="hi\n")
    reply = expected_reply(reference, "<start>uhi<end><start>a", 90)
    assert (status, out) == (0, f"> {reply}\n> \n")


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.slow
def test_lora_learns_a_text_and_its_adapters_are_all_that_changed(tmp_path, run, family):
    tiny.save(tmp_path, family)
    tiny.save_tokenizer(tmp_path)
    text, adapters = tmp_path / "text.txt", tmp_path / "adapters.safetensors"
    text.write_text("abc\r\n" * 100, "utf-16")

    def losses(*options):
        common = ("--model", tmp_path, "--context", 8, "--lr", 0.03, "--sample", 2)
        with Context(DEV="NUMPY"):
            status, out, _ = run(lora.main, text, *common, *options)
        assert status == 0
        return [float(loss) for loss in re.findall(r"held-out loss \w+: +([\d.]+)", out)]

    before, after = losses("--steps", 20, "--save", adapters)
    assert after < 0.7 * before
    assert losses("--steps", 0, "--load", adapters) == [after]
    text.write_text("abc")
    assert "has only 3 tokens" in run(lora.main, text, "--model", tmp_path)[0]


@pytest.mark.slow
def test_an_interrupted_lora_run_resumes_to_the_same_bits(tmp_path, run, monkeypatch):
    tiny.save(tmp_path, "gpt2")
    tiny.save_tokenizer(tmp_path)
    text = tmp_path / "text.txt"
    text.write_text("the cat sat on the mat. " * 9)
    monkeypatch.setattr(lora, "SAVE_EVERY", 2)

    def train(*options):
        common = ("--model", tmp_path, "--context", 8, "--steps", 5, "--sample", 0)
        with Context(DEV="NUMPY"):
            return run(lora.main, text, *common, *options)[0]

    def save_and_stop(*arguments, save=nn.state.save_checkpoint):
        save(*arguments)
        raise KeyboardInterrupt

    assert train("--checkpoint", "unbroken") == 0
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(nn.state, "save_checkpoint", save_and_stop)
        train()
    assert train("--resume", "--seed", 9) == 0
    assert (tmp_path / "lora.ckpt").read_bytes() == (tmp_path / "unbroken").read_bytes()
    text.write_text("the dog sat on the log. " * 9)
    assert "trained on another text" in train("--resume")
    (tmp_path / "saved").write_text("earlier")
    assert train("--save", "saved") == 0
    assert (tmp_path / "lora.1.ckpt").read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert (tmp_path / "saved.1").read_text() == "earlier"


@pytest.mark.parametrize("option", ["--save", "--checkpoint"])
def test_lora_does_not_save_over_its_text(tmp_path, run, option):
    (text := tmp_path / "text.txt").write_text("abc")
    status, _, _ = run(lora.main, text, "--model", tmp_path, option, "text.txt")
    assert "it is also the text" in status and text.read_text() == "abc"
