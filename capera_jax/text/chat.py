"""Turns conversations into a chat model's tokens, using the template that comes with the model."""

import datetime
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from capera_jax.errors import InputError

Conversation = Sequence[str]  # The turns alternate, and the first and the last are the user's.


class ChatTemplate:
    """A tokenizer and its Jinja chat template. `config` is the parsed tokenizer_config.json."""

    def __init__(self, tokenizer: Tokenizer, template: str, config: Mapping[str, Any]) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer, self._template = tokenizer, template
        self.named_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token")
        }
        added = tokenizer.get_added_tokens_decoder()
        self.special = {id: token.content for id, token in added.items() if token.special}

    def encode(self, conversations: Sequence[Conversation]) -> list[list[int]]:
        """Returns each conversation's ids up to the reply. Special tokens in a turn are removed."""
        marker = re.compile("|".join(map(re.escape, self.special.values())))

        def messages(turns: Conversation) -> list[dict[str, str]]:
            roles = zip(itertools.cycle(("user", "assistant")), turns, strict=False)
            return [{"role": role, "content": marker.sub(" ", text)} for role, text in roles]

        sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        sandbox.globals |= self.named_tokens | {
            "raise_exception": _raise_template_error,
            "strftime_now": _fixed_date,
        }
        try:
            render = sandbox.from_string(self._template).render
            texts = [
                render(messages=messages(c), add_generation_prompt=True) for c in conversations
            ]
        except jinja2.TemplateError as error:
            raise InputError(f"The model's chat template cannot be used: {error}") from error
        return [self.tokenizer.encode(text, add_special_tokens=False).ids for text in texts]


def _raise_template_error(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _fixed_date(format: str) -> str:
    """Stands in for today's date, which some templates use, so that replies stay the same."""
    return datetime.date(2025, 1, 1).strftime(format)
