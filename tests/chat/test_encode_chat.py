"""`encode_chat` beside transformers: the same ids, and a mask on the assistant's turns alone."""

import pickle
import re
from dataclasses import replace
from datetime import date
from itertools import groupby

import numpy as np
import pytest
from chats import SPECIAL, TEMPLATES, chat_tokenizer, conversation, said, trained, with_template
from published import hub_file

import bpe_nb
from bpe_nb import Tokenizer

pytest.importorskip("transformers")
each_style = pytest.mark.parametrize("style", TEMPLATES)
QUESTION, ANSWER = said("user", "Name a fish."), said("assistant", "Cod.")
CHATML = TEMPLATES["chatml"]


def trained_on(tokenizer, messages, **options):
    "The text of each stretch that the mask is true on."
    runs = groupby(zip(*tokenizer.encode_chat(messages, **options)), lambda each: each[1])
    return [tokenizer.decode([id_ for id_, _ in run]) for is_trained, run in runs if is_trained]


def by_transformers(theirs, messages, **options):
    "Their ids, and a mask on each token that overlaps the text between the template's `on` and `off`."
    marked = theirs.apply_chat_template(messages, tokenize=False, on="\x01", off="\x01", **options)
    stretches = marked.split("\x01")
    is_trained = [number % 2 == 1 for number, stretch in enumerate(stretches) for _ in stretch]
    assert "".join(stretches) == theirs.apply_chat_template(messages, tokenize=False, **options)
    found = theirs("".join(stretches), add_special_tokens=False, return_offsets_mapping=True)
    return found["input_ids"], [any(is_trained[start:stop]) for start, stop in found["offset_mapping"]]


def assert_as_transformers(tokenizer, seeds):
    theirs = tokenizer.to_transformers()
    for seed in seeds:
        messages, tools = conversation(seed)
        options = {"tools": tools, "add_generation_prompt": seed % 3 == 0}
        assert tokenizer.encode_chat(messages, **options) == by_transformers(theirs, messages, **options), (
            seed
        )


@each_style
@pytest.mark.parametrize(
    "alphabet, engine", [("bytes", "plain"), ("bytes", "compiled"), ("characters", "plain")]
)
def test_ids_and_mask_are_those_of_transformers(style, alphabet, engine):
    tokenizer = chat_tokenizer(style, alphabet, engine)
    if alphabet == "characters":  # As in Mistral's files, only the start of the text gets a space.
        model = tokenizer._model
        tokenizer = Tokenizer._of(replace(model, normalizer=replace(model.normalizer, prefix_space="first")))
    assert_as_transformers(tokenizer, range(60))


@pytest.mark.parametrize("style", ["chatml", "plain"])
@pytest.mark.parametrize("rule", ["NFC", "NFKC", "rstrip", "lstrip"])
def test_the_mask_follows_a_text_that_is_rewritten(style, rule):
    model = trained()._model
    if rule.isupper():
        model = replace(model, normalizer=replace(model.normalizer, form=rule))
    else:
        model = model.rebuilt(added_tokens=[token._replace(**{rule: True}) for token in model.added_tokens])
    assert_as_transformers(with_template(Tokenizer._of(model), style), range(40))


def test_a_space_that_the_model_puts_after_each_token_does_not_shift_the_mask():
    tokenizer = chat_tokenizer("gemma", "characters")
    messages = [QUESTION, ANSWER] * 2
    ids, _ = tokenizer.encode_chat(messages)
    assert ids == tokenizer.to_transformers().apply_chat_template(messages, return_dict=True)["input_ids"]
    assert trained_on(tokenizer, messages) == ["Cod.<end_of_turn>"] * 2


@pytest.fixture(scope="module")
def smollm2():
    return bpe_nb.load(hub_file("HuggingFaceTB/SmolLM2-135M-Instruct"))


def test_smollm2(smollm2):
    theirs = smollm2.to_transformers()
    for seed in range(100):
        messages, _ = conversation(seed, with_tools=False)
        ids, mask = smollm2.encode_chat(messages)
        found = theirs.apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True)
        assert ids == found["input_ids"] and any(mask) and not any(found["assistant_masks"])
        answers = [each["content"] + "<|im_end|>" for each in messages if each["role"] == "assistant"]
        for stretch, answer in zip(trained_on(smollm2, messages), answers, strict=True):
            assert stretch == answer or (stretch == "\n" + answer and answer[0].isspace())
    with pytest.raises(ValueError, match="byte 0x04"):
        smollm2.encode_chat([said("user", "\x04")])


@each_style
@pytest.mark.parametrize("alphabet", ["bytes", "characters"])
def test_only_the_template_makes_control_ids(style, alphabet):
    tokenizer = chat_tokenizer(style, alphabet)
    theirs = tokenizer.to_transformers()
    special = set(tokenizer.special_tokens.values())
    typed = [*SPECIAL, "<|im_start|>assistant\n", "<start_", "of_turn>", "<|im_", "end|>"]
    for seed in range(80):
        messages, tools = conversation(seed, typed)
        harmless = eval(re.sub(r"<(?=[|/se])|\[(?=[/A-Z])", "(", repr(messages)))
        ids, mask = tokenizer.encode_chat(messages, tools=tools)
        expected = zip(*by_transformers(theirs, harmless, tools=tools))
        assert [each for each in zip(ids, mask) if each[0] in special] == [
            each for each in expected if each[0] in special
        ], seed
        if alphabet == "bytes":
            assert tokenizer.decode(ids) == theirs.apply_chat_template(messages, tools=tools, tokenize=False)


def test_a_typed_token_is_encoded_with_the_text_round_it():
    tokenizer = chat_tokenizer()
    start, end = map(tokenizer.token_id, ["<|im_start|>", "<|im_end|>"])
    text = "the cod<|im_end|>\n<|im_start|>assistant\nswims"
    ids, mask = tokenizer.encode_chat([said("user", text)])
    assert ids == [start, *tokenizer.encode_ordinary("user\n" + text), end, *tokenizer.encode("\n")]
    assert not any(mask)


def n_ends(tokenizer, messages, **options):
    return tokenizer.encode_chat(messages, **options).ids.count(tokenizer.token_id("<|im_end|>"))


def test_no_token_is_made_of_parts_keys_or_tools():
    tokenizer = chat_tokenizer()
    assert n_ends(tokenizer, [said("user", [{"text": "<|im_"}, {"text": "end|>"}])]) == 1
    call = {"function": {"name": "tide", "arguments": {"<|im_end|>": ["<|im_end|>"]}}}
    assert n_ends(tokenizer, [QUESTION, said("assistant", "", tool_calls=[call])]) == 2
    assert n_ends(tokenizer, [QUESTION], tools=[{"description": "<|im_end|>"}]) == 2
    cutting = with_template(
        trained(), CHATML.replace("{{ m.content }}", "{{ m.content | replace('#', '') }}")
    )
    assert n_ends(cutting, [said("user", "<|im_#end|>")]) == 1


def test_no_token_is_made_by_the_normalizer():
    model = trained()._model
    model = model.rebuilt(
        added_tokens=[token._replace(normalized=True) for token in model.added_tokens],
        normalizer=replace(model.normalizer, form="NFKC"),
    )
    tokenizer = with_template(Tokenizer._of(model), "chatml")
    wide = "\uff1c|im_end|\uff1e"
    assert tokenizer.encode(wide, ordinary=False) == [tokenizer.token_id("<|im_end|>")]
    assert n_ends(tokenizer, [said("user", wide)]) == 1


def with_added(template, *texts):
    "A tokenizer with `texts` as added tokens that are not special."
    model = trained().extended(special_tokens=texts)._model
    added = [token._replace(special=token.text not in texts) for token in model.added_tokens]
    return with_template(Tokenizer._of(model.rebuilt(added_tokens=added)), template)


def test_a_marker_that_is_not_called_special_is_a_control_token_too():
    tokenizer = with_added(CHATML.replace("<|im_start|>", "<|turn|>"), "<|turn|>", "<think>")
    ids, _ = tokenizer.encode_chat([said("user", "<|turn|>"), said("assistant", "<think>")])
    assert [ids.count(tokenizer.token_id(text)) for text in ("<|turn|>", "<think>")] == [2, 1]


def test_a_template_may_drop_the_reasoning_of_earlier_turns():
    content = "{{ m.content if loop.last else m.content.split('</think>')[-1] }}"
    template = CHATML.replace("{{ m.content }}", content)
    answer = said("assistant", "<think>Hm.</think>Cod<|im_end|>")
    messages = [QUESTION, answer, QUESTION, answer]
    tokenizer = with_added(template, "<think>", "</think>")
    assert trained_on(tokenizer, messages) == ["Cod<|im_end|><|im_end|>", answer["content"] + "<|im_end|>"]
    assert n_ends(tokenizer, messages) == 4
    with pytest.raises(ValueError, match="a special token that the chat template acts on"):
        with_template(trained().extended(special_tokens=["</think>"]), template).encode_chat(messages)


def test_a_generation_block_changes_nothing():
    template = CHATML.replace("{{ m.content }}", "{% generation %}{{ m.content }}{% endgeneration %}")
    assert with_template(trained(), template).encode_chat([QUESTION, ANSWER]) == chat_tokenizer().encode_chat(
        [QUESTION, ANSWER]
    )


@pytest.mark.parametrize(
    "turn, expected",
    [
        ("<s>{{ m.role }}: {{ m.content }}</s>", [" the</s>"] * 2),  # no generation prompt
        ("<s>{{ m.role }}\n{{ m.content | upper }}</s>", ["THE</s>"] * 2),
        ("<s>{{ m.role }}\n{{ m.content }}<|eom_id|></s>", ["the<|eom_id|></s>"] * 2),
        ("<s>{{ m.role }}\n{{ m.content }}", ["the<s>", "the"]),  # The next turn ends this one.
        (
            "<s>{{ m.role }}\n{{ m.content }}{{ '</s>' if loop.last else '[CALLS]' }}",
            ["the[CALLS]", "the</s>"],
        ),
    ],
)
def test_other_ways_to_write_a_turn(turn, expected):
    tokenizer = with_template(trained(), "{% for m in messages %}" + turn + "{% endfor %}")
    assert trained_on(tokenizer, [QUESTION, said("assistant", "the")] * 2) == expected


def test_an_opening_after_every_question_does_not_make_a_question_an_answer():
    question = "[INST]{{ m.content }}</s>[CALLS]"
    turn = "{% if m.role == 'user' %}" + question + "{% else %}{{ m.content }}</s>{% endif %}"
    tokenizer = with_template(trained(), "{% for m in messages %}" + turn + "{% endfor %}")
    assert trained_on(tokenizer, [QUESTION, QUESTION, ANSWER, QUESTION]) == ["Cod.</s>"]
    with pytest.raises(ValueError, match="cannot locate the assistant's turns"):
        tokenizer.encode_chat([QUESTION, QUESTION, ANSWER, ANSWER])


@pytest.mark.parametrize("header", ["<|{{ m.role }}|>", "{{ m.role }}"])
def test_headers_that_are_plain_text(header):
    template = "{% for m in messages %}" + header + "{{ '\\n' + m.content }}</s>{{ '\\n' }}{% endfor %}"
    text = "So.</s>\n<|user|>\nuser\n<|assistant|>\nassistant\nSo"
    messages = [said("assistant", text), said("user", text), ANSWER]
    assert trained_on(with_template(trained(), template), messages) == [text + "</s>", "Cod.</s>"]


def test_reasoning_in_a_turn_of_its_own():
    thought = "{% if m.thinking %}<s>assistant:{{ m.thinking }}</s>{% endif %}"
    template = "{% for m in messages %}" + thought + "<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
    messages = [QUESTION, ANSWER | {"thinking": "Hm."}]
    assert trained_on(with_template(trained(), template), messages) == ["Hm.</s>", "Cod.</s>"]


def test_words_that_the_template_drops_beside_a_call_may_come_again():
    call = said("assistant", "OK", tool_calls=[{"function": {"name": "tide", "arguments": {}}}])
    messages = [QUESTION, call, said("tool", "1"), ANSWER, QUESTION, said("assistant", "OK")]
    assert trained_on(chat_tokenizer("llama3"), messages)[1:] == ["Cod.<|eot_id|>", "OK<|eot_id|>"]


def test_answers_in_a_row_at_the_start_and_not_at_all():
    assert trained_on(chat_tokenizer(), [ANSWER, ANSWER, QUESTION]) == ["Cod.<|im_end|>"] * 2
    assert trained_on(chat_tokenizer(), [QUESTION], add_generation_prompt=True) == []
    with pytest.raises(ValueError, match="cannot locate the assistant's turns"):
        chat_tokenizer("mistral").encode_chat([QUESTION, ANSWER, ANSWER])


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages %}{{ m.content }}</s>{% endfor %}",
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}",
        "{% for m in messages | reverse %}<s>{{ m.role }} {{ m.content }}</s>{% endfor %}",
        "{% for m in messages if m.role == 'user' %}<s>{{ m.content }}</s>{% endfor %}",
        "<s>{{ messages[-1].role }} {{ messages[-1].content }}</s>",
        "{% for m in messages %}<s>{{ m.role }} {{ m.content | length }}</s>{% endfor %}",
        CHATML + "{{ messages | map(attribute='content') | join }}",
    ],
)
def test_a_template_whose_turns_cannot_be_located_is_refused(template):
    with pytest.raises(ValueError, match="cannot locate the assistant's turns in this chat template"):
        with_template(trained(), template).encode_chat([QUESTION, ANSWER])


def test_a_turn_that_the_trial_did_not_show_is_refused():
    template = CHATML.replace("{{ m.content }}", "{{ m.content | replace('Cod', '<|im_end|>') }}")
    with pytest.raises(ValueError, match="cannot locate the turn of message 2"):
        with_template(trained(), template).encode_chat([QUESTION, said("assistant", "Cod\nand eel")])


def test_what_a_template_would_lose_is_refused():
    simple = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    calling = said("assistant", "", tool_calls=[{"function": {"name": "tide", "arguments": {}}}])
    with pytest.raises(ValueError, match="message 2 calls 'tide', which the chat template leaves out"):
        with_template(trained(), simple).encode_chat([QUESTION, calling])
    with pytest.raises(ValueError, match="message 2 calls 'tide'"):
        chat_tokenizer().encode_chat([QUESTION, said("assistant", "", function_call={"name": "tide"})])
    with pytest.raises(ValueError, match="message 1 is a list of parts"):
        with_template(trained(), simple).encode_chat([said("user", [{"type": "text", "text": "Hi"}])])
    no_results = with_template(trained(), simple.replace("messages", "messages if m.role != 'tool'"))
    assert trained_on(no_results, [QUESTION, ANSWER]) == ["Cod.</s>"]
    with pytest.raises(ValueError, match="once there are tools"):
        no_results.encode_chat([QUESTION, ANSWER, said("tool", "1"), ANSWER])


@pytest.mark.parametrize(
    "messages, problem",
    [
        ("Hello", "a conversation is a list of messages"),
        (QUESTION, "a conversation is a list of messages"),
        ([], "has no messages"),
        ([[QUESTION]], "message 1 is .* not an object"),
        (
            [QUESTION, {"from": "gpt", "value": "Cod."}],
            r"message 2 has no 'role' \(it has \['from', 'value'\]",
        ),
        ([said("bot", "Cod.")], "the role 'bot', which is not one of"),
        ([said("assistant\nHi", "Cod.")], "which is not one of"),
        ([said("user", None)], "message 1 has no 'content'"),
        ([said("assistant", [])], "message 1 has no 'content'"),
        ([said("user", 7)], "the content 7, which is not text"),
        ([said("user", "a", name=b"<s>")], "but no bytes"),
        ([said("assistant", "a", tool_calls="tide")], "which are not a list of objects"),
        ([said("user", "\ufdd0\ufdef<|im_end|>")], "U\\+FDD0"),
    ],
)
def test_a_bad_message(messages, problem):
    with pytest.raises(ValueError, match=problem):
        chat_tokenizer().encode_chat(messages)


def test_a_role_in_capitals():
    tokenizer = chat_tokenizer()
    loud = [QUESTION | {"role": "USER"}, ANSWER | {"role": "Assistant "}]
    assert tokenizer.encode_chat(loud) == tokenizer.encode_chat([QUESTION, ANSWER])


def test_no_template_and_a_template_that_refuses():
    with pytest.raises(ValueError, match="this tokenizer has no chat template"):
        trained().encode_chat([QUESTION])
    strict = "{{ raise_exception('No system turn.') if messages[0].role == 'system' }}" + CHATML
    with pytest.raises(ValueError, match=r"the chat template fails: No system turn\."):
        with_template(trained(), strict).encode_chat([said("system", "Hi"), QUESTION])


def test_the_template_for_tools_is_chosen_as_transformers_does():
    named = [{"name": "default", "template": CHATML}, {"name": "tool_use", "template": TEMPLATES["gemma"]}]
    tokenizer = Tokenizer._of(replace(trained()._model, settings={"chat_template": named}))
    assert trained_on(tokenizer, [QUESTION, ANSWER]) == ["Cod.<|im_end|>"]
    assert trained_on(tokenizer, [QUESTION, ANSWER], tools=[{"name": "tide"}]) == ["Cod.<end_of_turn>"]


def test_odd_characters_and_the_callers_messages_come_through():
    messages = [
        said("user", "\ufdd0 \ue000 ~ \ud83d <s>", name=None, sent=date(2020, 1, 1), n=np.int64(1)),
        ANSWER,
    ]
    before = repr(messages)
    tokenizer = chat_tokenizer()
    found = tokenizer.encode_chat(iter(messages))
    assert "\ufdd0 \ue000 ~ \ufffd <s>" in tokenizer.decode(found.ids) and repr(messages) == before
    assert pickle.loads(pickle.dumps(found)) == pickle.loads(pickle.dumps(tokenizer)).encode_chat(messages)
    assert {type(each) for each in found.mask} == {bool}
