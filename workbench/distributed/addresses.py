"""How a cluster is spelt."""

import re

from workbench.core.base.errors import FlowError

MOST_LOCAL = 64


def local_workers(spelt: str) -> int | None:
    """The N of local:N, or None for an address. Raises FlowError if the text is neither."""
    if match := re.fullmatch(r"local:([0-9]{1,6})", spelt):
        if 1 <= int(match[1]) <= MOST_LOCAL:
            return int(match[1])
    elif not spelt.startswith("local:") and re.fullmatch(r"([a-z]+://)?[\w.\-\[\]:]+:[0-9]{1,5}", spelt):
        return None
    raise FlowError(f'a cluster is local:1 to local:{MOST_LOCAL}, or an address such as tcp://host:8786; not "{spelt}"')
