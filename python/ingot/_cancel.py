"""Stopping calls from another thread, or after a timeout, and following their progress."""

import contextvars
import os
import threading
from collections.abc import Callable

from . import _core

# Of the `with` blocks that the running code is in. Each thread and each asyncio task has its own.
_TOKENS: contextvars.ContextVar[tuple[_core.Handle, ...]] = contextvars.ContextVar(
    "ingot_cancel_tokens", default=()
)

# In the order of ingot_stage.
_STAGES = ("done", "planning", "weights", "generating", "compiling")


class CancelToken:
    """Stops the calls that are made inside `with token:`, which then raise `CancelledError`.

    Any thread may call `cancel`. With a `timeout`, the token cancels itself that many seconds after
    it was made. It stays cancelled, and many threads may use it at once.

    While one of the calls compiles, `progress(stage, done, total)` is called about every 50 ms. The
    stages are "planning", "weights" (in bytes), "generating" and "compiling" (in kernels), and
    lastly "done".
    """

    def __init__(
        self,
        timeout: float | None = None,
        *,
        progress: Callable[[str, int, int], object] | None = None,
    ) -> None:
        self._handle = _core.token_create(
            0 if timeout is None else timeout,
            progress and (lambda stage, done, total: progress(_STAGES[stage], done, total)),
        )
        if timeout == 0:
            self.cancel()

    def cancel(self) -> None:
        """Returns at once, without waiting for the calls to stop."""
        _core.token_cancel(self._handle)

    @property
    def cancelled(self) -> bool:
        return _core.token_is_cancelled(self._handle)

    def __enter__(self) -> "CancelToken":
        _TOKENS.set((*_TOKENS.get(), self._handle))
        return self

    def __exit__(self, *exception: object) -> None:
        _TOKENS.set(_TOKENS.get()[:-1])


# Only the main thread handles signals. In a forked child, that is the thread that forked.
_core.connect_tokens(_TOKENS.get, threading.main_thread().ident or 0)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        after_in_child=lambda: _core.connect_tokens(_TOKENS.get, threading.get_ident())
    )
