"""Chat templates in the styles of several model families, tokenizers for them, and seeded conversations.

Each template writes the variables `on` and `off` round what should be trained on. They are empty unless a
test defines them, so the library cannot go by them.
"""

import random
from dataclasses import replace
from functools import cache

import bpe_nb
from bpe_nb import Tokenizer

_CALLS = "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}"

TEMPLATES = {
    "chatml": (
        "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ on if m.role == 'assistant' }}"
        "{% if m.content is string %}{{ m.content }}"
        "{% else %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endif %}"
        f"{_CALLS}"
        "<|im_end|>{{ off if m.role == 'assistant' }}{{ '\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    ),
    # It trims, has a system turn in any case, and ends a call with a token of its own.
    "llama3": (
        "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\n{{ tools | tojson if tools }}"
        "{{ messages[0].content | trim if messages[0].role == 'system' }}<|eot_id|>"
        "{% for m in messages if m.role != 'system' %}"
        "<|start_header_id|>{{ 'ipython' if m.role == 'tool' else m.role }}<|end_header_id|>\n\n"
        f"{{% if m.tool_calls %}}{{{{ on }}}}<|python_tag|>{_CALLS}<|eom_id|>{{{{ off }}}}"
        "{% elif m.role == 'assistant' %}{{ on }}{{ m.content | trim }}<|eot_id|>{{ off }}"
        "{% else %}{{ m.content | trim }}<|eot_id|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
    ),
    # The assistant has no header, and the system prompt and the tools move to the last question.
    "mistral": (
        "{% set found = namespace(last=0) %}"
        "{% for m in messages %}{% if m.role == 'user' %}{% set found.last = loop.index %}{% endif %}"
        "{% endfor %}{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}"
        "{% if tools and loop.index == found.last %}[TOOLS] {{ tools | tojson }}[/TOOLS]{% endif %}[INST] "
        "{{ messages[0].content ~ '\n\n' if messages[0].role == 'system' and loop.index == found.last }}"
        "{{ m.content }}[/INST]"
        "{% elif m.role == 'tool' %}[RESULT] {{ m.content | tojson }} {{ m.tool_call_id }}[/RESULT]"
        f"{{% elif m.tool_calls %}}{{{{ on }}}}[CALLS] {_CALLS}{{{{ eos_token }}}}{{{{ off }}}}"
        "{% elif m.role == 'assistant' %}{{ on }} {{ m.content | trim }}{{ eos_token }}{{ off }}"
        "{% endif %}{% endfor %}"
    ),
    # The assistant is "model", and the system prompt is joined to the first question.
    "gemma": (
        "{{ bos_token }}{% for m in messages if m.role != 'system' %}"
        "<start_of_turn>{{ 'model' if m.role == 'assistant' else 'user' }}\n"
        "{{ messages[0].content if loop.first and messages[0].role == 'system' }}"
        "{{ on if m.role == 'assistant' }}{{ m.content | default('') | trim }}"
        f"{_CALLS}"
        "<end_of_turn>{{ off if m.role == 'assistant' }}{{ '\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
    ),
    # The speakers are named in plain text, which a message can spell.
    "plain": (
        "{% for m in messages %}{{ m.role | upper }}:{% if m.role == 'assistant' %}"
        f"{{{{ on }}}} {{{{ m.content }}}}{_CALLS}{{{{ eos_token }}}}{{{{ off }}}}"
        "{% else %} {{ m.content }}{{ '\n' }}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}ASSISTANT:{% endif %}"
    ),
}
SPECIAL = [
    *["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<start_of_turn>", "<end_of_turn>"],
    *["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|eom_id|>", "<|python_tag|>"],
    *["[INST]", "[/INST]", "[TOOLS]", "[/TOOLS]", "[CALLS]", "[RESULT]", "[/RESULT]"],
]
_WORDS = [
    "the",
    "cod",
    "swims",
    "assistant",
    "user",
    "model",
    "café",
    "猫",
    "12",
    "a<b",
    "x[0]",
    "ASSISTANT:",
]
_WORDS += ["\n", "\n\n", "  ", "e\u0301", "ﬁn", "assistant\n", "😀", '"', ""]
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"port": "Which <port>?"}}}]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def conversation(seed, typed=(), with_tools=True):
    "Some messages, and their tools or None. The messages may spell any of `typed`."
    rng = random.Random(seed)

    def words():
        return rng.choice(["", " "]).join(rng.choices([*_WORDS, *typed], k=rng.randint(0, 6)))

    messages = [said("system", words())] * (rng.random() < 0.4)
    tools = None
    for _ in range(rng.randint(1, 3)):
        messages.append(said("user", words()))
        question = messages[-1]["content"]
        if with_tools and rng.random() < 0.3:
            tools = TOOLS
            call = {"function": {"name": "tide", "arguments": {"port": words(), "n": 3}}}
            messages.append(said("assistant", "", tool_calls=[call] * rng.randint(1, 2)))
            messages += [said("tool", words(), tool_call_id="c1") for _ in messages[-1]["tool_calls"]]
        messages.append(said("assistant", question if rng.random() < 0.3 else words()))
    return messages + [said("user", words())] * (rng.random() < 0.2), tools


@cache
def trained(alphabet="bytes"):
    text = "".join(str(each["content"]) + " " for seed in range(60) for each in conversation(seed)[0])
    pattern = {"pattern": "gpt2"} if alphabet == "bytes" else {}
    return bpe_nb.train(text, 360, alphabet=alphabet, special_tokens=SPECIAL, engine="plain", **pattern)


def with_template(tokenizer, template, engine="plain"):
    settings = {"chat_template": TEMPLATES.get(template, template), "bos_token": "<s>", "eos_token": "</s>"}
    return Tokenizer._of(replace(tokenizer._model, settings=settings), engine)


@cache
def chat_tokenizer(template="chatml", alphabet="bytes", engine="plain"):
    return with_template(trained(alphabet), template, engine)
