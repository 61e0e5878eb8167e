"""The query: each term's expression, their sum, and the choice of a best level."""

from collections.abc import Mapping, Sequence

from adclick.errors import AdclickError
from adclick.model.inputs import Categorical
from adclick.model.terms import AnyTerm
from adclick.model.terms.term import double
from adclick.registry.card import Definition
from adclick.scoring.sql.row import Row
from adclick.scoring.sql.writer import Writer

# Each level to choose among is an expression of its own.
_MOST_CHOICES = 100
# SQLite refuses a sum of over 1,000 terms, unless they are in brackets.
_TERMS_IN_A_BRACKET = 100


def scoring_query(
    model: Definition,
    dialect: str,
    table: str,
    columns: Mapping[str, str],
    threshold: float,
    chosen: Categorical | None = None,
) -> str:
    """Returns a SELECT of the table with `probability`, `prediction` and any best `chosen` level.

    `columns` has the table's column for each feature's name.
    """
    writer = Writer(dialect)
    row = Row([feature for feature in model.features if feature is not chosen], columns, writer)
    terms = model.parameters.terms
    varying = [term for term in terms if chosen and chosen.name in term.inputs]
    addends = [double(model.parameters.intercept)]
    addends += [term.sql(row) for term in terms if term not in varying]
    choice = {}
    if chosen:
        best, choice[f"best_{chosen.name}"] = _best_level(row, chosen, varying, writer)
        addends.append(best)
    # PostgreSQL fails where EXP overflows or underflows.
    probability = f"1e0 / (1e0 + EXP(-LEAST(GREATEST({_chain(addends, '+')}, -7e2), 7e2)))"
    # The expression is repeated, since its name could be that of one of the table's columns.
    prediction = f"CASE WHEN {probability} >= {double(threshold)} THEN 1 ELSE 0 END"
    added = {"probability": probability, "prediction": prediction} | choice
    if checks := list(row.checks()):
        can_score = _chain(checks, "AND")
        added = {name: f"CASE WHEN {can_score} THEN {sql} END" for name, sql in added.items()}
    return writer.select(added, table, row.joins())


def _best_level(
    row: Row, category: Categorical, terms: Sequence[AnyTerm], writer: Writer
) -> tuple[str, str]:
    """Returns SQL for what the best level adds to the log-odds, and for its name.

    Of levels that tie, the first is the best.
    """
    if len(category.levels) > _MOST_CHOICES:
        raise AdclickError(
            f"{category.name} has {len(category.levels):,} levels, and SQL chooses among at most "
            f"{_MOST_CHOICES}. `adclick predict` has no such limit."
        )
    scores = [
        " + ".join(term.sql(row.having(category, code)) for term in terms)
        for code in range(len(category.levels))
    ]
    best = f"GREATEST({', '.join(scores)})" if len(scores) > 1 else f"({scores[0]})"
    names = map(writer.text, category.levels)
    cases = " ".join(f"WHEN {s} THEN {name}" for s, name in zip(scores, names, strict=True))
    return best, f"CASE {best} {cases} END"


def _chain(parts: Sequence[str], operator: str) -> str:
    starts = range(0, len(parts), _TERMS_IN_A_BRACKET)
    groups = [f" {operator} ".join(parts[at : at + _TERMS_IN_A_BRACKET]) for at in starts]
    return groups[0] if len(groups) == 1 else f" {operator} ".join(f"({g})" for g in groups)
