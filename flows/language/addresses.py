"""Reads a list of email addresses, for the compiler and for a mail that is being sent."""

from __future__ import annotations

import re
from email.headerregistry import Address, HeaderRegistry

#: One address in a list. A comma or semicolon inside a quoted name or a comment does not end it.
_ITEM = re.compile(r'(?:"(?:[^"\\]|\\.){0,200}"|\([^()]{0,200}\)|[^,;])+')
#: People leave out the quotes that a name with `@` or `[` in it needs.
_UNQUOTED_NAME = re.compile(r'([^"<>]+)(<[^<>]+>)')
#: The faults after which the parser has dropped or joined some of the text.
_LOSSY = re.compile(r"invalid|missing '\.'|non-printable")
#: The longest line of a mail. The parser takes quadratic time.
_LONGEST = 998

_header = HeaderRegistry()


def parse(text: str, *, local: bool = False) -> list[Address]:
    """Read addresses that are separated by commas or semicolons. `local` allows a mailbox with no domain, like `root`.

    Raises ValueError, with a message that quotes the text.
    """
    text = text.strip()
    if len(text.splitlines()) > 1:
        raise ValueError(f"An address cannot hold a line break: {text[:200]!r}.")
    found = []
    for item in filter(None, map(str.strip, _ITEM.findall(text))):
        address = _address(item) if len(item) <= _LONGEST else None
        if not (address and address.username and (address.domain or local)):
            raise ValueError(f"This is not an email address, or a list of them: {text[:200]!r}.")
        found.append(address)
    return found


def mailbox(address: Address) -> str:
    """The address without its name, spelt so that one mailbox gives one text."""
    return Address(username=address.username, domain=address.domain.lower()).addr_spec


def _address(item: str) -> Address | None:
    named = _UNQUOTED_NAME.fullmatch(item)
    try:
        header = _header("To", named[2] if named else item)
        (found,) = header.addresses  # type: ignore[attr-defined]
    except Exception:
        # The parser has no error of its own for bad input.
        return None
    if any(_LOSSY.search(str(defect)) for defect in header.defects):
        return None
    return Address(named[1].strip() if named else found.display_name, found.username, found.domain)
