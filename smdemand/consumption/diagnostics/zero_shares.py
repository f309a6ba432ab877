"""The share of zeros at each price, in the data and in studies simulated from a fit."""

from dataclasses import dataclass

import numpy as np

from smdemand.consumption.fitting.asked import Asked
from smdemand.consumption.fitting.rows import price_levels
from smdemand.consumption.simulation.simulator import Simulator
from smdemand.core.variables import group_codes
from smdemand.mixed.results import MixedResults
from smdemand.numerics.arrays import Array
from smdemand.numerics.parallel import check_seed

_STUDIES = 200


@dataclass(frozen=True)
class ZeroCounts:
    """Counts at each price, or bin of prices."""

    price: Array
    rows: Array
    observed: Array
    simulated: Array
    """Studies by prices."""

    @classmethod
    def of(cls, res: MixedResults, seed: int | None) -> ZeroCounts:
        """The zeros of the data, and of new people put through the same design."""
        options, rng = res.model.spec.options, np.random.default_rng(check_seed(seed))
        asked = Asked.of(options, res.model.offered).known()
        table, price, y = asked.table, asked.price, asked.y
        # Drawn in a fixed order, so that the order of the rows does not matter.
        order = np.argsort(group_codes(table, res.model.offered.frame.columns), kind="stable")
        prices, which = np.unique(price_levels(price[order]), return_inverse=True)
        simulator = Simulator(
            res,
            table.iloc[order],
            None,
            after_zero="zero"
            if options.with_constants(res.model.spec.constants).stop_at_zero
            else "drop",
            # Only the zeros count here, so an answer that explodes does no harm.
            cap=options.cap or 1e50,
        )

        def count(y: Array) -> Array:
            return np.bincount(which, options.family.is_zero(y))

        simulated = np.array([count(simulator.draw(rng).y) for _ in range(_STUDIES)])
        return cls(prices, np.bincount(which), count(y[order]), simulated)
