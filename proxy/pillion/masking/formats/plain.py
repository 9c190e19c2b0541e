"""Text of no known structure. A field is recognised where it is written `name: value` or `name=value`."""

import re
from collections.abc import Iterator

from pillion.masking.formats.base64_text import base64_edits
from pillion.masking.formats.prose import structure_edits
from pillion.masking.masker import Masker
from pillion.masking.spans import Edit, apply

_MARK = re.compile(r"""(?:["']|\*\*)?[ \t]?([:=：])(?:\*\*(?= ))?[ \t]*""")
_NAME_BACKWARDS = re.compile(r"([\w.-]+)( \w+)?")
_QUOTED = re.compile(r""""((?:[^"\\\n]|\\.)*+)|'((?:[^'\\\n]|\\.)*+)""")
_REST_OF_LINE = re.compile(r"([^\r\n]*)")
_REST_OF_PARAMETER = re.compile(r"([^\r\n&;]*)")
_LONGEST_NAME = 64


def mask_plain(masker: Masker, text: str) -> str:
    return apply(text, plain_edits(masker, text))


def plain_edits(masker: Masker, text: str) -> list[Edit]:
    edits = [*structure_edits(masker, text), *labelled_fields(masker, text)]
    return [*edits, *(base64_edits(masker, text) if ": " in text or "base64" in text else ()), *masker.edits(text)]


def labelled_fields(masker: Masker, text: str) -> Iterator[Edit]:
    position = 0
    while masker.fields and (mark := _MARK.search(text, position)):
        position = mark.end()
        name = _NAME_BACKWARDS.match(text[max(mark.start() - _LONGEST_NAME, 0) : mark.start()][::-1])
        if not (field := name and (masker.fields.cover([name[1][::-1]]) or masker.fields.cover([name[0][::-1]]))):
            continue
        rest = _REST_OF_PARAMETER if mark[1] == "=" else _REST_OF_LINE
        value = _QUOTED.match(text, position) or rest.match(text, position)
        if value and value.lastindex and value[0] not in ("|", ">", "|-", ">-"):  # which only open a block of YAML
            yield Edit(*value.span(value.lastindex), masker.for_field(field, value[value.lastindex]))
            position = value.end()
