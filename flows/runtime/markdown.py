"""Format text as Markdown, which Prefect's UI renders in artifacts and their descriptions."""

import re

_INLINE_MARKUP = re.compile(r"[\\`*_\[\]<>|~&]")
_BLOCK_MARKUP = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+#]))")  # ends before the marker


def escape_markdown(text: str) -> str:
    """Return `text` on one line, such that no part of it is rendered as markup."""
    escaped_text = _INLINE_MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
    return _BLOCK_MARKUP.sub(r"\1\\", escaped_text)
