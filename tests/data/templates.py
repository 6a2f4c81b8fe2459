"""Chat templates in the shapes of well-known models, and some that no model has, on the tiny tokenizer."""

import functools
from typing import NamedTuple

from tests.support.tiny import CHATML, save_tiny, tiny_tokenizer

LLAMA3 = """{{ bos_token }}
{%- if tools %}{{ '<|start_header_id|>system<|end_header_id|>\n\n' + tools | tojson + '<|eot_id|>' }}{% endif %}
{%- for m in messages %}
{{- '<|start_header_id|>' + ('ipython' if m.role == 'tool' else m.role) + '<|end_header_id|>\n\n' }}
{%- for c in m.tool_calls or [] %}{{ {'name': c.function.name, 'parameters': c.function.arguments} | tojson }}
{%- endfor %}
{{- (m.content | tojson if m.role == 'tool' else m.content | trim) + '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %}"""

# Reasoning is kept only after the last question.
QWEN3 = """{%- set seen = namespace(question=messages | length) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set seen.question = loop.index0 %}{% endif %}{% endfor %}
{%- if tools %}{{ '<|im_start|>system\n<tools>' + tools | tojson + '</tools><|im_end|>\n' }}{% endif %}
{%- for m in messages %}
{%- if m.role == 'assistant' %}
{%- set parts = m.content.split('</think>') %}
{%- set thought = m.reasoning_content or (parts[0].split('<think>')[-1] if parts | length > 1 else '') %}
{{- '<|im_start|>assistant\n' }}
{%- if loop.index0 > seen.question and (loop.last or thought) %}
{{- '<think>\n' + thought.strip('\n') + '\n</think>\n\n' }}
{%- endif %}
{{- parts[-1].lstrip('\n') }}
{%- for c in m.tool_calls or [] %}{{ '<tool_call>\n' + c.function | tojson + '\n</tool_call>' }}{% endfor %}
{{- '<|im_end|>\n' }}
{%- elif m.role == 'tool' %}
{{- '<|im_start|>user\n<tool_response>\n' + m.content + '\n</tool_response><|im_end|>\n' }}
{%- else %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}
{%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}
{%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}{% endif %}"""

# The system text joins the first question, and turns must alternate.
GEMMA = """{{ bos_token }}{% set has_system = messages[0].role == 'system' %}
{%- for m in (messages[1:] if has_system else messages) %}
{%- if (m.role == 'user') != loop.index0 is even %}
{{- raise_exception('Conversation roles must alternate user/assistant/user/assistant/...') }}
{%- endif %}
{{- '<start_of_turn>' + ('model' if m.role == 'assistant' else m.role) + '\n' }}
{{- (messages[0].content + '\n\n' if has_system and loop.first else '') + m.content | trim + '<end_of_turn>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}"""

# There is no generation prompt, and the system text moves to the last question.
MISTRAL = """{{ bos_token }}{% set seen = namespace(question=-1) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set seen.question = loop.index0 %}{% endif %}{% endfor %}
{%- for m in messages %}
{%- if m.role == 'user' %}{% set is_last = loop.index0 == seen.question %}
{%- if is_last and tools %}{{ '[AVAILABLE_TOOLS] ' + tools | tojson + '[/AVAILABLE_TOOLS]' }}{% endif %}
{{- '[INST] ' + (messages[0].content + '\n\n' if is_last and messages[0].role == 'system' else '') }}
{{- m.content + '[/INST]' }}
{%- elif m.role == 'tool' %}{{ '[TOOL_RESULTS] ' + m.content + '[/TOOL_RESULTS]' }}
{%- elif m.tool_calls %}{{ '[TOOL_CALLS] ' + m.tool_calls | map(attribute='function') | list | tojson + eos_token }}
{%- elif m.role == 'assistant' %}{{ ' ' + m.content | trim + eos_token }}
{%- endif %}
{%- endfor %}"""

# A default system turn gives the date.
GRANITE = """{%- macro turn(role, text) %}
{{- '<|start_of_role|>' + role + '<|end_of_role|>' + text + '<|end_of_text|>\n' }}
{%- endmacro %}
{%- if messages[0].role != 'system' %}{{ turn('system', 'Today is ' + strftime_now('%B %d, %Y')) }}{% endif %}
{%- if tools %}{{ turn('available_tools', tools | tojson(indent=4)) }}{% endif %}
{%- for m in messages %}
{{- turn(m.role, m.content + ('<|tool_call|>' + m.tool_calls | tojson if m.tool_calls else '')) }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start_of_role|>assistant<|end_of_role|>' }}{% endif %}"""


def simple(turn, prompt="", end=""):
    """A template from the Jinja expressions for one turn `m`, for the generation prompt and for the very end."""
    asked = "{% if add_generation_prompt %}{{ " + prompt + " }}{% endif %}" if prompt else ""
    return "{% for m in messages %}{{ " + turn + " }}{% endfor %}" + asked + ("{{ " + end + " }}" if end else "")


class Shape(NamedTuple):
    template: str
    special: str  # its special tokens
    eos: str
    end: str  # what is trained after an answer
    start: str = ""  # and before it
    trims: bool = False


IM = "<|im_start|> <|im_end|>"
ASK = "'<|im_start|>assistant\n'"
SHAPES = {
    "chatml": Shape(CHATML, IM, "<|im_end|>", "<|im_end|>"),
    "llama3": Shape(LLAMA3, "<|start_header_id|> <|end_header_id|> <|eot_id|>", "</s>", "<|eot_id|>", trims=True),
    "qwen3": Shape(QWEN3, IM, "<|endoftext|>", "<|im_end|>"),
    "gemma": Shape(GEMMA, "<start_of_turn> <end_of_turn>", "</s>", "<end_of_turn>", trims=True),
    "mistral": Shape(MISTRAL, "[INST] [/INST] [TOOL_CALLS] [TOOL_RESULTS] [/TOOL_RESULTS]", "</s>", "</s>", " ", True),
    "granite": Shape(GRANITE, "<|start_of_role|> <|end_of_role|> <|tool_call|>", "<|end_of_text|>", "<|end_of_text|>"),
    "numbered turns": Shape(
        simple(
            "'<go>' ~ m.role ~ ' #' ~ loop.index ~ '<sep>' ~ m.content ~ '<halt>'",
            "'<go>assistant #' ~ (messages | length + 1) ~ '<sep>'",
        ),
        "<go> <sep> <halt>",
        "</s>",
        "<halt>",
    ),
    "length in the header": Shape(
        simple(
            "'<go>' ~ (m.content | length if m.role != 'assistant' else 'me') ~ '<sep>' ~ m.content ~ '<halt>\n'",
            "'<go>me<sep>'",
        ),
        "<go> <sep> <halt>",
        "</s>",
        "<halt>",
    ),
    "two closing tokens": Shape(
        simple("'<go>' + m.role + '<sep>' + m.content + '<done> <halt>\n'", "'<go>assistant<sep>'"),
        "<go> <sep> <done> <halt>",
        "</s>",
        "<done> <halt>",
    ),
    "EOS after the conversation": Shape(
        simple("'<go>' + m.role + '<sep>' + m.content + '<halt>\n'", "'<go>assistant<sep>'")
        + "{% if not add_generation_prompt %}{{ eos_token }}{% endif %}",
        "<go> <sep> <halt>",
        "</s>",
        "<halt>",
    ),
    "always prompts": Shape(
        simple("'<go>' + m.role + '<sep>' + m.content + '<halt>'", end="'<go>assistant<sep>'"),
        "<go> <sep> <halt>",
        "</s>",
        "<halt>",
    ),
    "never prompts": Shape(
        simple("'<go>' + m.role + '<sep>' + m.content + '<halt>'"), "<go> <sep> <halt>", "</s>", "<halt>"
    ),
    "another header in the history": Shape(
        simple("'<go>said the ' + m.role + '<sep>' + m.content + '<halt>'", "'<go>speak<sep>'"),
        "<go> <sep> <halt>",
        "</s>",
        "<halt>",
    ),
    "a turn closes the one before": Shape(
        simple(
            "('' if loop.first else '<halt>') + '<go>' + m.role + '<sep>' + m.content", "'<halt><go>assistant<sep>'"
        ),
        "<go> <sep> <halt>",
        "</s>",
        "<halt>",
    ),
}


def make_tokenizer(template, special=IM, eos="<|im_end|>", adds_bos=False):
    from tokenizers import processors

    tokenizer = tiny_tokenizer(template)
    tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": eos})
    tokenizer.add_tokens(special.split(), special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    if adds_bos:
        bos = [("<s>", tokenizer.bos_token_id)]
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=bos)
    return tokenizer


@functools.cache
def tokenizer_for(name):
    shape = SHAPES[name]
    return make_tokenizer(shape.template, shape.special, shape.eos, adds_bos="bos_token" in shape.template)


def save_tiny_for(family, folder):
    """A tiny Llama with that family's template, and room for a long prompt."""
    tokenizer = tokenizer_for(family)
    tokenizer.save_pretrained(save_tiny(folder, vocab_size=len(tokenizer), max_position_embeddings=2048))
    return folder
