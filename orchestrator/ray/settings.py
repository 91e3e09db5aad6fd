"""Changes to Ray's settings that last for one block, and leave the rest of the caller's program alone."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(settings: MutableMapping[str, Any], **values: Any) -> Iterator[None]:
    before = {name: settings[name] for name in values if name in settings}
    settings.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            settings.pop(name, None)
        settings.update(before)
