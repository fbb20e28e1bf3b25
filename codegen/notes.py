"""What annotations.toml says about how a value is logged. The file explains the words."""

import functools
import re
from typing import Any

Note = dict[str, str]

DIRECTIONS = ("in", "out", "inout")
SHAPES = ("address", "bytes", "hex", "hidden", "kernel", "number", "one", "uuid")
VALUED = ("as", "enum", "flags", "if", "inner", "length", "size", "tag", "until")


def parse(words: str) -> Note:
    note = {}
    for word in words.split():
        key, _, value = word.partition("=")
        if word in DIRECTIONS:
            note["direction"] = word
        elif word in SHAPES:
            note["shape"] = word
        elif key in VALUED and value:
            note[key] = value
        else:
            raise ValueError(f"codegen/annotations.toml has the unknown word {word}")
    return note


def plain_name(type_name: str) -> str:
    return re.sub(r"(_[vV]\d+)?(_t)?$", "", type_name)


def direction_in_comment(comment: str) -> str | None:
    """nvml.h marks many fields, in several spellings: [in], IN:, IN/OUT -, input/output: and so on."""
    found = re.match(r"\[?(in|out)(?:put)?(?:[/,] ?(out)(?:put)?)?(?:\]|:| +-)", comment, re.IGNORECASE)
    return "".join(found.groups("")).lower() if found else None


class Notes:
    def __init__(self, rules: dict[str, Any]) -> None:
        self._rules = [(key, *key.partition(" ")[::2], parse(words)) for key, words in rules.items()]
        self._rules_of = functools.cache(self._find_rules)
        self.unused = set(rules)

    def _find_rules(self, owners: tuple[str, ...]) -> list[tuple[str, str, str, Note]]:
        return [rule for rule in self._rules if any(re.fullmatch(rule[1], owner) for owner in owners)]

    def find(self, owners: tuple[str, ...], member: str = "") -> Note:
        """The words of every rule that matches; the earliest wins. Without a member, those for a type."""
        note: Note = {}
        for key, _, members, words in self._rules_of(owners):
            if bool(members) == bool(member) and re.fullmatch(members, member):
                note = words | note
                self.unused.discard(key)
        return note
