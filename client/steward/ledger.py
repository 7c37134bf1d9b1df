"""What a hospital's patients have spent of their privacy, over all runs."""

import math
from pathlib import Path

from ...common.errors import Refusal
from ...common.privacy.accounting import ROUNDING, cost_of, epsilon_of
from ...common.study import Study
from .records import Records
from .setup import Policy


class Ledger:
    """Every patient is charged for every run, since ids may differ from one study to the next."""

    def __init__(self, folder: Path, study: Study, policy: Policy) -> None:
        self._records, self._study = Records(folder / "ledger.jsonl"), study
        self._limit = policy.highest_epsilon or study.epsilon

    def spent(self) -> float:
        """As epsilon, at the study's delta. One exact run makes it infinite."""
        return epsilon_of(sum(self._by_run().values()), self._study.delta)

    def require_room(self, run: str = "", cost: float = 0.0) -> None:
        """There must be room for the whole run, so that none is paid for and then cut short."""
        costs = self._by_run()
        own, budget = costs.pop(run, 0.0), self._as_cost(self._study.epsilon)
        if own + cost > budget * (1 + ROUNDING):
            raise Refusal(
                f"The run asks for more than the study's epsilon of {self._study.epsilon}."
            )
        if sum(costs.values()) + budget > self._as_cost(self._limit) * (1 + ROUNDING):
            needed = epsilon_of(sum(costs.values()) + budget, self._study.delta)
            allow = f"{math.ceil(needed * 100) / 100:g}" if needed < math.inf else '"none"'
            raise Refusal(
                f"Earlier runs have spent too much of this site's limit, epsilon {self._limit:g}. "
                f"To serve another, the site must set highest_epsilon = {allow} in its policy."
            )

    def charge(self, run: str, request: str, cost: float) -> None:
        """Before the reply leaves. An exact reply has an infinite cost.

        A request is charged once: only one reply to it ever leaves, even across a crash.
        """
        paid = any(entry["request"] == request for entry in self._records.read())
        if not paid and self._by_run().get(run) != math.inf:
            self.require_room(run, cost)
            self._records.add(
                run=run, request=request, cost=cost if cost < math.inf else "unbounded"
            )

    def _as_cost(self, epsilon: object) -> float:
        return cost_of(epsilon, self._study.delta) if isinstance(epsilon, float) else math.inf

    def _by_run(self) -> dict[str, float]:
        costs: dict[str, float] = {}
        for entry in self._records.read():
            cost = math.inf if entry["cost"] == "unbounded" else entry["cost"]
            costs[entry["run"]] = costs.get(entry["run"], 0.0) + cost
        return costs
