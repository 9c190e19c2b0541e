"""Email addresses, found from their @ outwards: searching forwards for the name would be quadratic."""

import re

from pillion.masking.spans import Hit, Kind

_LETTER = "A-Za-z0-9\u00c0-\u024f\u0400-\u04ff"
_DOMAIN = re.compile(rf"@(?:[{_LETTER}-]{{1,63}}\.){{1,8}}([A-Za-z]{{2,24}}|xn--[a-z0-9]{{2,24}})(?![A-Za-z0-9])")
_NAME_BACKWARDS = re.compile(rf"[{_LETTER}_+-](?:[{_LETTER}_+-]|[.'](?=[{_LETTER}_]))*")
# Chinese has no spaces to show where a name begins, and "感谢@li.wei" is a mention, so the domain must be a usual one.
_CHINESE_NAME_BACKWARDS = re.compile(r"[\u4e00-\u9fff]{1,4}")
_USUAL_ENDINGS = frozenset("com cn net org edu gov hk tw example".split())
_USER_OF_URL = re.compile(r"://[^\s/?#\"'<>,]*\Z")
_REMOTE_LOGIN = re.compile(r"\b(?:ssh|sftp|mosh|ssh-copy-id)(?: -\w+(?: [^\s-]\S*)?){0,4} \Z")
_REMOTE_PATH = re.compile(r":(?:[~/]|[\w.-]+/)")
_FILE_ENDINGS = frozenset("png jpg jpeg gif svg webp avif ico js mjs css json yaml yml txt html tgz gz service".split())
_MAX_NAME = 128
_VERSION = re.compile(r"@v?[0-9]+\.[0-9]+[.-]")  # react@19.0.0-rc.canary
_MESSAGE_ID = re.compile(
    r"(?:message[-_]?id|in[-_]?reply[-_]?to|references|content[-_]?id|cid)"
    r"""["'\x01:= ,\[]+(?:value["'\x01: ]+)?(?:<[^<>]*>[ ,"]*)*<?\Z""",
    re.I,
)
_GENERATED_NAME = re.compile(r"(?=(?:\D*\d){8})[\w+=$.-]{20,}\Z")
_CODE_AFTER = re.compile(r"\((?:\)|[\w.]+[,)=])")  # a@b.dot(c), but not ann@a.example(work phone)


def find_emails(text: str) -> list[Hit]:
    hits: list[Hit] = []
    for domain in _DOMAIN.finditer(text) if "@" in text else ():
        at, end = domain.span()
        floor = max(at - _MAX_NAME, 0)
        name = _NAME_BACKWARDS.match(backwards := text[floor:at][::-1])
        if not name and domain[1].lower() in _USUAL_ENDINGS:
            name = _CHINESE_NAME_BACKWARDS.match(backwards)
        if not name or name[0][::-1] == "git" or domain[1].lower() in _FILE_ENDINGS:
            continue
        start = at - name.end()
        is_login = _USER_OF_URL.search(text, floor, at) or (
            text[start - 1 : start] == " " and _REMOTE_LOGIN.search(text, floor, start)
        )
        in_brackets = text[start - 1 : start] == "<" and text[end : end + 1] == ">"
        is_a_message_id = (in_brackets or text[start - 4 : start] == "cid:") and (
            _MESSAGE_ID.search(text, max(start - 512, 0), start)
            or (_GENERATED_NAME.match(text, start, at) and text[start - 2 : start - 1] != " ")
        )
        is_other = is_a_message_id or _VERSION.match(text, at) or _CODE_AFTER.match(text, end)
        if not is_login and not is_other and not _REMOTE_PATH.match(text, end, end + 64):
            hits.append((start, end, Kind.EMAIL))
    return hits
