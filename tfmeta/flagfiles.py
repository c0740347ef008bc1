"""Flagfiles as people type them. absl's own reader decodes by locale, and keeps quotes and remarks in values."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tfmeta.errors import InputError

_FLAGFILE = re.compile(r"--?flagfile(?:=(.*))?")
_QUOTED = re.compile(r"""(?P<flag>--?(?P<name>\w+)=)(?P<quote>["'])(?P<value>.*?)(?P=quote)(?:\s+#.*)?""")
_REMARK = re.compile(r"\s+#\s.*")


def expand(arguments: Iterable[str], lists: Collection[str], within: tuple[Path, ...] = ()) -> Iterator[str]:
    """The arguments, with the lines of each flagfile in its place. `lists` names the comma-separated flags."""
    remaining = iter(arguments)
    for argument in remaining:
        if not (match := _FLAGFILE.fullmatch(argument)):
            yield argument
            continue
        if not (name := next(remaining, "") if match[1] is None else match[1]):
            raise InputError("--flagfile names no file.")
        path = Path(name).expanduser().resolve()
        if path in within:
            raise InputError(f"The flagfile {name} includes itself.")
        try:
            lines = map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())
        except UnicodeDecodeError:
            raise InputError(f"The flagfile {name} is not UTF-8 text. Save it as UTF-8.") from None
        flags = (_bare(line, lists) for line in lines if line and not line.startswith(("#", "//")))
        yield from expand(flags, lists, (*within, path))


def _bare(line: str, lists: Collection[str]) -> str:
    match = _QUOTED.fullmatch(line)
    if not match or (match["name"] in lists and match["quote"] in match["value"]):
        return _REMARK.sub("", line)
    # In a list, double quotes keep a path with a comma in one piece.
    is_one_item = match["name"] in lists and match["quote"] == '"' and match["value"].startswith("folder:")
    return match["flag"] + (f'"{match["value"]}"' if is_one_item else match["value"])
