"""The server, on loopback, through the `openai` client and through plain HTTP."""

import contextlib
import http.client
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import tiny_language as tiny
import torch
import transformers

from tinygrad.__main__ import _parser
from tinygrad.models.generating.decoder import Decoder
from tinygrad.models.generating.requests import Request
from tinygrad.models.serving import app, command

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client, on plain completions

TOKENIZER = tiny.byte_tokenizer()
HELLO = [{"role": "user", "content": "hello"}]
CHAT = {"model": "tiny", "messages": HELLO, "max_tokens": 6, "temperature": 0}


def arguments(folder, *options):
    return _parser().parse_args(["serve", str(folder), "--port", "0", "--name", "tiny", *options])


@contextlib.contextmanager
def serving(folder, *options):
    server, listener = command.prepare(arguments(folder, *options))
    host, port = listener.getsockname()
    assert host == "127.0.0.1"
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        url = f"http://{host}:{port}/v1"
        direct = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=url, api_key="key", max_retries=0, http_client=direct) as own:
            yield own
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    tiny.save_tokenizer(folder := tmp_path_factory.mktemp("tiny"))
    return folder, tiny.save(folder)


@pytest.fixture(scope="module")
def client(saved):
    with serving(saved[0], "--slots", "4") as own:
        yield own


def send(client, body, path="chat/completions", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)
    body = json.dumps(body) if isinstance(body, dict) else body
    connection.request("POST", f"/v1/{path}", body, headers)
    return connection


def post(*args, **headers):
    with contextlib.closing(send(*args, **headers)) as connection:
        response = connection.getresponse()
        return response.status, json.load(response), response.headers


def expected(reference, prompt, count):
    tokens = tiny.greedy(reference, TOKENIZER.encode(prompt).ids, count)
    return TOKENIZER.decode(tokens[: [*tokens, tiny.END].index(tiny.END)])


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_the_model_is_listed(client):
    assert [model.id for model in client.models.list()] == ["tiny"]
    assert client.models.retrieve("tiny").id == "tiny"


def test_a_chat_reply_is_that_of_transformers_streamed_or_not(client, saved):
    text = expected(saved[1], "<start>uhello<end><start>a", 6)
    whole = client.chat.completions.create(**CHAT)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (text, "length")
    usage = whole.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (10, 6, 16)
    with client.chat.completions.stream(**CHAT, stream_options={"include_usage": True}) as stream:
        *_, last = (event for event in stream if event.type == "chunk")
    [choice] = last.snapshot.choices
    assert (choice.message.role, choice.message.content) == ("assistant", text)
    assert last.chunk.usage == usage


def test_a_reply_can_be_sent_back_and_text_can_come_in_parts(client, saved):
    said = client.chat.completions.create(**CHAT).choices[0].message
    parts = {"role": "user", "content": [{"type": "text", "text": "why"}]}
    again = client.chat.completions.create(
        **CHAT | {"messages": [*HELLO, said.model_dump(), parts]}
    )
    prompt = f"<start>uhello<end><start>a{said.content}<end><start>uwhy<end><start>a"
    assert again.choices[0].message.content == expected(saved[1], prompt, 6)


def test_prompts_are_continued_with_their_log_probabilities(client, saved):
    prompts = ["one", "and another"]
    reply = client.completions.create(model="tiny", prompt=prompts, temperature=0, logprobs=2)
    for prompt, choice in zip(prompts, reply.choices, strict=True):
        assert choice.text == expected(saved[1], prompt, 16)
        logits = saved[1](torch.tensor([TOKENIZER.encode(prompt).ids])).logits[0, -1]
        best = logits.log_softmax(-1).max().item()
        assert choice.logprobs.token_logprobs[0] == pytest.approx(best, abs=1e-4)
    scores = client.chat.completions.create(**CHAT, logprobs=True, top_logprobs=3)
    for entry in scores.choices[0].logprobs.content:
        assert len(entry.top_logprobs) == 3 and entry.top_logprobs[0].logprob == entry.logprob


def test_a_stop_string_is_left_out_and_a_full_context_is_a_length(client, monkeypatch):
    full = client.completions.create(model="tiny", prompt=[5] * (tiny.CONTEXT - 1), temperature=0)
    assert (full.choices[0].finish_reason, full.usage.completion_tokens) == ("length", 2)
    tiny.script(monkeypatch, TOKENIZER.encode("né, nap, more").ids)
    chunks = list(
        client.chat.completions.create(**CHAT | {"max_tokens": 20}, stop="nap", stream=True)
    )
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == "né, "
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_a_seed_repeats_whatever_else_runs(client):
    def drawn(seed):
        reply = client.completions.create(model="tiny", prompt="a", seed=seed, n=2, max_tokens=12)
        return tuple(choice.text for choice in reply.choices)

    with ThreadPoolExecutor(4) as pool:
        first, _, again, other = pool.map(drawn, [7, None, 7, -1])
    assert first == again == drawn(7) != other and first[0] != first[1]


@pytest.mark.parametrize(
    ("body", "status", "phrase"),
    [
        ("{", 400, "not valid JSON"),
        (b"\xff\xfe\xfd", 400, "not valid JSON"),
        pytest.param("[" * 100_000, 400, "not valid JSON", id="deep"),
        ("[]", 400, "a JSON object"),
        ({"model": "tiny"}, 400, "messages is required"),
        (CHAT | {"model": "other"}, 404, "no model 'other'"),
        (CHAT | {"frequency_penalty": 1}, 400, "frequency_penalty is not supported"),
        (CHAT | {"\ud800": 1}, 400, "is not supported"),
        (CHAT | {"temperature": 10**400}, 400, "from 0 to 2"),
        (CHAT | {"temperature": float("nan")}, 400, "from 0 to 2"),
        (CHAT | {"max_tokens": True}, 400, "max_tokens cannot be true"),
        (CHAT | {"stop": [1]}, 400, "stop must be"),
        (CHAT | {"messages": [{"role": "tool", "content": "x"}]}, 400, "message 0"),
        (CHAT | {"messages": [{"role": "user", "content": "\ud800"}]}, 400, "not text"),
        (CHAT | {"messages": [{"role": "user", "content": "x" * 99}]}, 400, "context holds 96"),
    ],
)
def test_a_bad_request_gets_an_error_in_the_usual_form(client, body, status, phrase):
    found, reply, _ = post(client, body)
    assert found == status and phrase in reply["error"]["message"]
    assert reply["error"].keys() == {"message", "type", "param", "code"}


def test_other_paths_and_ids_and_large_bodies_are_refused(client, monkeypatch):
    assert post(client, CHAT, "nothing")[1]["error"]["message"] == "Not Found"
    assert post(client, {"model": "tiny", "input": "a"}, "embeddings")[0] == 400
    assert post(client, {"model": "tiny", "prompt": [999]}, "completions")[0] == 400
    monkeypatch.setattr(app, "MAX_BODY", 100)
    assert post(client, " " * 101)[0] == post(client, iter([b" " * 60] * 2))[0] == 413


def test_pages_and_strange_names_are_kept_out(client):
    status, _, headers = post(client, CHAT, Origin="https://page.example")
    assert status == 403 and "access-control-allow-origin" not in headers
    for host in ("page.example", "localhost.example:80", "[", ""):
        assert post(client, CHAT, Host=host)[0] == 403
    assert post(client, CHAT, Host="localhost:1")[0] == post(client, CHAT, Host="[::1]:1")[0] == 200


def test_a_key_is_checked_and_names_and_pages_can_be_allowed(saved, monkeypatch):
    monkeypatch.setenv("TINYGRAD_API_KEY", "key")
    page = "https://page.example"
    with serving(saved[0], "--allow-host", "box", "--allow-origin", page) as client:
        assert post(client, CHAT)[0] == 401
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").models.list()
        status, _, headers = post(client, CHAT, Authorization="Bearer key", Host="box", Origin=page)
        assert (status, headers["access-control-allow-origin"]) == (200, page)


@pytest.mark.parametrize(("option", "value"), [("--host", "0.0.0.0"), ("--api-key", "")])
def test_it_does_not_start_unguarded(saved, monkeypatch, option, value):
    monkeypatch.delenv("TINYGRAD_API_KEY", raising=False)
    monkeypatch.delattr("socket.create_server")
    with pytest.raises(SystemExit, match=r"API.(KEY|key)"):
        command.run(arguments(saved[0], option, value))


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_gives_429_and_a_client_that_leaves_frees_its_slot(saved, monkeypatch, stream):
    running, advance = [], Decoder.advance

    def stuck(decoder):
        running[:] = decoder.requests
        return time.sleep(0.002) or [] if running[0].limit == 50 else advance(decoder)

    monkeypatch.setattr(Decoder, "advance", stuck)
    with serving(saved[0], "--slots", "1", "--queue", "0") as client:
        with contextlib.closing(send(client, CHAT | {"max_tokens": 50, "stream": stream})):
            eventually(lambda: running)
            with pytest.raises(openai.RateLimitError):
                client.chat.completions.create(**CHAT)
        eventually(lambda: post(client, CHAT)[0] == 200)


def test_clients_get_their_own_replies_while_some_requests_fail(client, saved, monkeypatch):
    rng, choose = random.Random(0), Request._choose
    prompts = ["".join(rng.choices("abcdef", k=rng.randrange(1, 70))) for _ in range(24)]
    texts = [expected(saved[1], prompt, 8) for prompt in prompts]

    def failing(request, *args):
        if request.limit == 9 and len(request.new) == 3:
            raise ValueError("no token")
        return choose(request, *args)

    def ask(number):
        options = {"model": "tiny", "prompt": prompts[number], "temperature": 0}
        with pytest.raises(openai.APIError, match="the server failed"):
            list(client.completions.create(**options, max_tokens=9, stream=number % 2 == 0))
        return client.completions.create(**options, max_tokens=8).choices[0].text

    monkeypatch.setattr(Request, "_choose", failing)
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(ask, range(len(prompts)))) == texts


def test_it_serves_on_after_a_step_has_failed(client, monkeypatch):
    text = client.chat.completions.create(**CHAT).choices[0].message.content
    with monkeypatch.context() as patch:
        tiny.script(patch, [1, MemoryError()])
        assert post(client, CHAT)[0] == 500
    assert client.chat.completions.create(**CHAT).choices[0].message.content == text


def test_an_encoder_gives_unit_vectors_in_the_order_asked(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=tiny.VOCABULARY, num_hidden_layers=1, max_position_embeddings=40, **sizes
    )
    torch.manual_seed(0)
    (reference := transformers.BertModel(config).eval()).save_pretrained(tmp_path)
    tiny.save_tokenizer(tmp_path)
    texts = ["a rather long text, of over 32 bytes", "short"]
    with serving(tmp_path) as client:
        reply = client.embeddings.create(model="tiny", input=texts)
        plain = client.embeddings.create(model="tiny", input=texts[1], encoding_format="float")
        with pytest.raises(openai.BadRequestError, match="context holds 40"):
            client.embeddings.create(model="tiny", input="x" * 41)
        assert post(client, CHAT)[0] == 400
    assert reply.usage.prompt_tokens == sum(map(len, texts))
    for text, row in zip([*texts, texts[1]], reply.data + plain.data, strict=True):
        mean = reference(torch.tensor([TOKENIZER.encode(text).ids]))[0][0].mean(0).detach()
        np.testing.assert_allclose(row.embedding, mean / mean.norm(), atol=1e-5)
