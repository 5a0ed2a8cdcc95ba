"""A bounded queue between two threads, which either can close."""

import threading
from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")


class BoundedQueue(Generic[T]):
    def __init__(self, capacity: int) -> None:
        self.is_closed = False
        self._capacity = capacity
        self._items: deque[T] = deque()
        self._size = 0
        self._changed = threading.Condition()

    def __bool__(self) -> bool:
        return bool(self._items)

    def put(self, item: T, size: int) -> bool:
        """Add an item, and return whether the queue was empty. A full queue waits, and a closed one drops it."""
        with self._changed:
            while self._size >= self._capacity and not self.is_closed:
                self._changed.wait()
            if self.is_closed:
                return False
            self._items.append(item)
            self._size += size
            if is_first := len(self._items) == 1:
                self._changed.notify_all()
            return is_first

    def take(self, timeout: float = 0.0) -> deque[T]:
        """Take every item in the queue, waiting up to `timeout` seconds for the first."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self.is_closed, timeout)
            items, self._items, self._size = self._items, deque(), 0
            self._changed.notify_all()
        return items

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()
