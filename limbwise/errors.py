"""The exception for user errors, and the redaction of credentials in messages."""

import re

_USER_AND_PASSWORD = re.compile(r"(?<=://)[^\s/@]*:\S*@|(?<=://)[^\s/@:]+@")
_SECRET_OPTION = re.compile(r"(?i)(?<=[?&])(\w*(?:key|secret|token|password)\w*)=[^\s&]*")


def redact_credentials(text: str) -> str:
    """Replace the credentials of every URI in `text` with ***."""
    return _SECRET_OPTION.sub(r"\1=***", _USER_AND_PASSWORD.sub("***@", text))


class LimbwiseError(Exception):
    """A problem the user can fix. The message names the file or key, the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_credentials(message))
