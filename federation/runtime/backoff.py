"""Exponential backoff: the seconds to wait before a retry, from `first` up to `longest`."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    first: float
    longest: float

    def after(self, failures: int) -> float:
        """Double with each failure in a row, with jitter so that retries are spread out."""
        delay = min(self.longest, self.first * 2.0 ** min(failures - 1, 32))
        return delay * random.uniform(0.8, 1.0)
