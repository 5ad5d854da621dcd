"""Builds the small part of a BPE tokenizer that one text can use.

SigLIP 2's whole tokenizer takes longer to load than all the rest of a search. Every merge that BPE
makes in a text gives a substring of it, so the other pieces and merges can be left out.
"""

import json
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash
from jaxtyping import UInt64
from tokenizers import Tokenizer

from capera_jax.storage.cache import Cache, NamedArrays
from capera_jax.storage.files import file_stamp
from capera_jax.text.vocabulary import read_tokenizer

LONGEST_TEXT = 2000  # A text of more characters gets the whole tokenizer.


class TokenizerExcerpts:
    """Gives, for any text, a tokenizer that treats it exactly as a tokenizer.json does."""

    def __init__(self, path: Path, cache: Cache) -> None:
        stamp = str(path.resolve()), file_stamp(path.stat())
        self._tables = cache.arrays("tokenizer", lambda: _tables(path), stamp)
        self._path, self._common = path, self._tables["common"].tobytes().decode()
        self._base = Tokenizer.from_str(self._common)

    def for_text(self, text: str) -> Tokenizer:
        """Returns a tokenizer that has every piece and merge that this text may need."""
        if "hashes" not in self._tables:
            return self._base
        if len(text) > LONGEST_TEXT:
            return self._whole
        tables, normalizer = self._tables, self._base.normalizer
        text, longest = normalizer.normalize_str(text) if normalizer else text, tables["longest"]
        parts = [*{text[i : i + n + 1] for i in range(len(text)) for n in range(int(longest))}]
        wanted = _hashes(parts)
        places = np.searchsorted(tables["hashes"][:-1], wanted)
        known = np.flatnonzero(tables["hashes"][places] == wanted)
        pieces = {int(tables["ids"][places[part]]): parts[part] for part in known}
        merges = tables["merges"][np.isin(tables["merges"][:, 0], list(pieces))].tolist()

        excerpt = json.loads(self._common)
        excerpt["model"]["vocab"] |= {piece: id for id, piece in pieces.items()}
        excerpt["model"]["merges"] = [[pieces[id][:cut], pieces[id][cut:]] for id, cut in merges]
        return Tokenizer.from_str(json.dumps(excerpt))

    @cached_property
    def _whole(self) -> Tokenizer:
        return read_tokenizer(self._path)


def _hashes(pieces: list[str]) -> UInt64[np.ndarray, " pieces"]:
    return np.array([xxhash.xxh3_64_intdigest(piece.encode()) for piece in pieces], np.uint64)


def _tables(path: Path) -> NamedArrays:
    """Returns the JSON that all excerpts share, and tables of the pieces and merges that it lacks.

    A tokenizer whose pieces are not plain substrings of the normalised text is kept whole.
    """
    whole = json.loads(read_tokenizer(path).to_str())
    model, tables = whole["model"], {}
    is_marked = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    only_splits = (whole["pre_tokenizer"] or {"type": "Split"})["type"] == "Split"
    if model["type"] == "BPE" and only_splits and not is_marked:
        ids = model["vocab"]
        hashes = _hashes(list(ids))
        merges = [(ids[left + right], len(left)) for left, right in model["merges"]]
        tables = {
            "hashes": np.sort(hashes),
            "ids": np.array(list(ids.values()), np.int32)[hashes.argsort()],
            "merges": np.array(merges, np.int32).reshape(-1, 2),  # A result, and where it is cut.
            "longest": np.array(max(map(len, ids))),
        }
        # These may be given for a text that does not spell them.
        always = [token["content"] for token in whole["added_tokens"]]
        always += [model["unk_token"], *(f"<0x{byte:02X}>" for byte in range(256))]
        model.update(vocab={piece: ids[piece] for piece in always if piece in ids}, merges=[])
    return tables | {"common": np.frombuffer(json.dumps(whole).encode(), np.uint8)}
