"""Conversations as a chat model's tokens, by the template that comes with it."""

import datetime
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from capera_jax.errors import InputError

Conversation = Sequence[str]  # The user's turns and the assistant's, from the user to the user.


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer, template: str, config: Mapping[str, Any]) -> None:
        """`config` is the content of tokenizer_config.json, whose tokens a template may name."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer, self._template = tokenizer, template
        self.named = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token")
        }
        added = tokenizer.get_added_tokens_decoder()
        self.special = {id: token.content for id, token in added.items() if token.special}

    def encode(self, conversations: Sequence[Conversation]) -> list[list[int]]:
        """Each up to where the assistant replies. No turn's text can pass for a special token."""
        marker = re.compile("|".join(map(re.escape, self.special.values())))

        def messages(turns: Conversation) -> list[dict[str, str]]:
            roles = zip(itertools.cycle(("user", "assistant")), turns, strict=False)
            return [{"role": role, "content": marker.sub(" ", text)} for role, text in roles]

        sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        sandbox.globals |= self.named | {"raise_exception": _refuse, "strftime_now": _a_date}
        try:
            render = sandbox.from_string(self._template).render
            texts = [
                render(messages=messages(c), add_generation_prompt=True) for c in conversations
            ]
        except jinja2.TemplateError as error:
            raise InputError(f"The model's chat template cannot be used: {error}") from error
        return [self.tokenizer.encode(text, add_special_tokens=False).ids for text in texts]


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _a_date(format: str) -> str:
    """Some templates tell the model today's date. A fixed one keeps its replies the same."""
    return datetime.date(2025, 1, 1).strftime(format)
