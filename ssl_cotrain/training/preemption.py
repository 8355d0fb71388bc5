"""Defers a termination signal until a checkpoint is written."""

import signal
import threading
from types import FrameType
from typing import Self

# Slurm warns of preemption with SIGUSR2, which Windows does not have.
_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGUSR2")


class DeferredTermination:
    """A context in which the first termination signal is held until `deliver_signal`."""

    def __init__(self) -> None:
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._previous_handlers = {
            number: signal.getsignal(number)
            for number in signal.Signals
            if is_main_thread and number.name in _SIGNAL_NAMES
        }
        self._pending_signal: signal.Signals | None = None

    @property
    def is_requested(self) -> bool:
        """Whether a signal is being held."""
        return self._pending_signal is not None

    def deliver_signal(self) -> None:
        """Passes the held signal, if any, to the handler that it had before."""
        number, self._pending_signal = self._pending_signal, None
        if number is not None:
            signal.raise_signal(number)

    def _hold_signal(self, number: int, _: FrameType | None) -> None:
        self._pending_signal = signal.Signals(number)
        # A second signal takes effect at once.
        signal.signal(number, self._previous_handlers[self._pending_signal])

    def __enter__(self) -> Self:
        for number in self._previous_handlers:
            signal.signal(number, self._hold_signal)
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)
        if exception_type is None:
            self.deliver_signal()
