"""Steps whose sentences are of about one length, since a recurrent layer also works on a batch's padding."""

from dataclasses import dataclass

import numpy as np

from tunefork.training.loop import Schedule
from tunefork.training.objective import Visit

WINDOW = 6  # steps that share out their sentences by length


@dataclass(frozen=True)
class AlikeSchedule(Schedule):
    lengths: tuple[int, ...] = ()  # of each row

    def visits(self, step: int, rows: int) -> list[Visit]:
        window, place = divmod(step - 1, WINDOW)
        steps = range(window * WINDOW + 1, min((window + 1) * WINDOW, self.steps) + 1)
        shared = [visit for one in steps for visit in Schedule.visits(self, one, rows)]
        shared.sort(key=lambda visit: self.lengths[visit.row])
        first = self.batch_size * np.random.default_rng([self.seed, window]).permutation(len(steps))[place]
        return shared[first : first + self.batch_size]
