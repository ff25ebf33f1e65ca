"""Settings differ exactly where a model's files mean something else."""

import hashlib
import json
import random

import pytest

from netcap.errors import NetcapError
from netcap.loaders import settings
from netcap.loaders.contents import contents_of


@pytest.fixture
def read(tmp_path):
    """The settings of a model with one further file, whose content is bytes or a value for JSON."""
    (tmp_path / "model.safetensors").write_text("not read")

    def read(content, name="config.json", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        try:
            return {each.name: each.value for each in settings.file_settings(contents_of(tmp_path), **options)}
        finally:
            path.unlink()

    return read


def test_each_key_is_a_setting_with_a_short_value_or_a_digest(read):
    found = read({"id2label": {"1": "schön", "0": "no"}, "eps": 1e-5, "table": list(range(999))})
    assert found.pop("config.json:table").startswith("sha256:")
    assert found == {"config.json:id2label": '{"0":"no","1":"schön"}', "config.json:eps": "1e-05"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (b'{"a": 500000, "b": [1.0, -0.0]}', b'\xef\xbb\xbf{\r\n"b": [1, 0],\r\n"a": 5e5}\r\n'),
        ({"a": {"b": 1, "c": None}, "d": None}, {"a": {"b": 1}}),
        ({"target_modules": ["q", "v"]}, {"target_modules": ["v", "q"]}),
        ({"dtype": "float32", "use_cache": True, "_name_or_path": "a"}, {"torch_dtype": "bfloat16"}),
        ({"text_config": {"dtype": "float32"}}, {"text_config": {"dtype": "float16"}}),
        ({"encoder": {"model_type": "vit", "use_cache": True}}, {"encoder": {"model_type": "vit"}}),
    ],
)
def test_what_only_looks_different(read, first, second):
    assert read(first) == read(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"a": 1}, {"a": True}),
        ({"a": 1}, {"a": "1"}),
        ({"a": 2**60}, {"a": 2**60 + 1}),
        ({"a": [None, 1]}, {"a": [1]}),
        ({"a": "\ud800"}, {"a": "\ud801"}),
        ({"layers": ["q", "v"]}, {"layers": ["v", "q"]}),
        ({"padding": 1}, {"padding": 2}),
        ({"backend": 0, "dtype": 1}, {"backend": 1, "dtype": 0}),
        ({"names": {"backend": "a"}}, {"names": {"backend": "b"}}),
        ({"quantization_config": {"backend": "a"}}, {"quantization_config": {"backend": "b"}}),
        ({"base_model_name_or_path": "a"}, {"base_model_name_or_path": "b"}),
        ([{"path": "a"}], [{"path": "b"}]),
        ({"api_key": "a"}, {"api_key": "b"}),
    ],
)
def test_what_is_a_change(read, first, second):
    assert read(first) != read(second)


def test_a_tokenizers_padding_is_no_setting(read):
    assert read({"padding": {"length": 9}, "version": "1.0"}, "tokenizer.json") == {"tokenizer.json:version": '"1.0"'}


def test_what_a_tokenizer_writes_out_after_use_is_no_change(read):
    def same(first, more):
        return read(first, "tokenizer_config.json") == read(first | more, "tokenizer_config.json")

    bert, llama = {"tokenizer_class": "BertTokenizer"}, {"tokenizer_class": "LlamaTokenizer"}
    assert same(bert, {"padding_side": "right", "pad_token_type_id": 0, "max_length": 16, "stride": 0})
    assert not same(bert, {"padding_side": "left"})
    assert not same(bert, {"model_max_length": 16})
    assert not same(llama, {"padding_side": "right"})


def test_a_vocabulary_is_one_setting(read):
    words = {f"word{i}": i for i in range(3000)}
    found = read(words, "vocab.json")
    assert list(found) == ["vocab.json"]
    assert found == read(dict(reversed(words.items())), "vocab.json") != read(words | {"word7": 8}, "vocab.json")


@pytest.mark.parametrize(("name", "content"), [("a.json", {}), ("a.json", {"dtype": "int8"}), ("a.txt", b"")])
def test_an_empty_file_still_shows(read, name, content):
    assert list(read(content, name)) == [name]


@pytest.mark.parametrize("content", [b"", b'{"a": 1', b"[" * 100_000, b'{"a": "\xe9"}'])
def test_damaged_json_is_named(read, content):
    with pytest.raises(NetcapError, match=r"config\.json is not"):
        read(content)


def test_line_ends_count_only_in_a_binary_file(read, monkeypatch):
    monkeypatch.setattr(settings, "_BLOCK_BYTES", 3)
    rng = random.Random(0)
    for _ in range(200):
        content = bytes(rng.choices(b"a\r\n\0", [5, 5, 5, 1], k=rng.randrange(12)))
        meant = content if b"\0" in content else content.replace(b"\r\n", b"\n")
        assert read(content, "vocab.txt") == {"vocab.txt": f"sha256:{hashlib.sha256(meant).hexdigest()[:32]}"}


def test_a_file_that_changes_while_it_is_read_is_refused(read, tmp_path):
    with pytest.raises(NetcapError, match=r"vocab\.txt changed while it was read"):
        read(b"one two", "vocab.txt", progress=lambda share: (tmp_path / "vocab.txt").write_text("one"))


@pytest.mark.parametrize(
    "content",
    [
        {"hf_token": "31337"},
        {"apiKey": 31337},
        {"api_keys": ["31337"]},
        {"pin_key": [31337]},
        {"use_auth_token": "31337"},
        {"aws_access_key_id": "31337"},
        {"store": {"users": [{"PASSWORD": 31337}]}},
        {"tokens": {"hub": "31337"}},
        {"headers": {"Authorization": "31337"}},
        {"database": "postgres://me:31337@db.example/a"},
        {"source": "https://files.example/a?sig=31337"},
        {"command": ["train", "--hub-token", "31337"]},
    ],
)
def test_a_secret_is_kept_only_as_a_digest(read, content):
    (value,) = read(content).values()
    assert value.startswith("sha256:")


def test_a_file_of_secrets_is_kept_only_as_digests(read):
    assert read({"user": "me"}, "credentials.json")["credentials.json:user"].startswith("sha256:")


def test_a_models_tokens_and_keys_are_no_secrets(read):
    content = {"pad_token": "[PAD]", "eos_token_id": [1, 2], "num_key_value_heads": 8, "add_bos_token": True}
    content |= {"tokenizer_class": "A", "author": "B", "additional_special_tokens": ["<a>"], "max_new_tokens": 9}
    assert [json.loads(value) for value in read(content, "tokenizer_config.json").values()] == [
        content[key] for key in sorted(content)
    ]
