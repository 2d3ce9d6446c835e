"""Redacting a large text takes long enough to hold up every other run, so that is done in a thread."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_LARGE_CHARS = 64 * 1024


async def in_thread_if_large(chars: int, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if chars > _LARGE_CHARS else work()
