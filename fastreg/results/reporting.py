"""How a fit shows itself."""

from collections.abc import Callable
from typing import Any

from ..engine.source import Source
from . import summary as text
from .inference import Inference
from .sandwich import Sandwich

#: Takes a member with a value for each response, and gives that of the one being reported.
Pick = Callable[[Any], Any]


class Reporting(Inference):
    _source: Source | None
    _sandwich: Sandwich | None
    _responses: tuple[str, ...] | None

    def _rows(self) -> Source:
        if self._source is None:
            raise ValueError(
                "this fit is compact, so it has no rows; use the fit that it came from"
            )
        return self._source

    def summary(self) -> text.Summary:
        """The coefficient table and the measures of fit, as text. It does not read the rows."""
        k = self._solution.layout.k
        responses = self._responses or (["y"] if self._flat else [f"y{i + 1}" for i in range(k)])
        return text.Summary("\n\n\n".join(self._report(*pair) for pair in enumerate(responses)))

    def _report(self, response: int, name: str) -> str:
        def pick(member: Any) -> Any:
            return member if self._flat else member[response]

        solution = self._solution
        title = f"{self._title()} for {text.label(name)}: {text.count(self.n_obs, 'row')}"
        if solution.dropped:
            title += f" ({solution.dropped:,} more left out for missing values)"
        members = (pick(m).ravel() for m in (self.coef, self.se, self.statistic, self.p_values))
        letter = "z" if solution.known_variance else "t"
        table = text.coefficient_table(self._labels, letter, *members)
        lines = [title, "", *table, "---", text.LEGEND]
        if not solution.kept.all():
            lines.append(f"Not estimated (aliased): {text.name_list(self._labels, ~solution.kept)}")
        if self._sandwich:
            lines.append(f"Standard errors: {self._sandwich.description}")
        return "\n".join([*lines, "", *self._measures(pick)])

    def _title(self) -> str:
        raise NotImplementedError

    def _measures(self, pick: Pick) -> list[str]:
        """The summary's last lines."""
        raise NotImplementedError
