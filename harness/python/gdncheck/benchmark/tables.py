"""Markdown tables of the measurements."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from gdncheck.benchmark.contenders import OUR_PATHS, PEERS

Record = dict[str, Any]
Cells = dict[tuple[str, ...], dict[str, Record]]  # by heads, batch and decay, then by contender
CONTENDERS = [*OUR_PATHS, *PEERS]
TITLES = {"rule": "Delta rule", "mixer": "Mixer", "forward": "forward", "training": "forward + backward"}


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return (
        "\n".join(
            [f"### {title}\n", "| " + " | ".join(header) + " |", "|---" * len(header) + "|", *lines, ""]
        )
        if lines
        else ""
    )


def _ratio(cell: dict[str, Record], ours: str, rivals: Iterable[str], field: str = "ms") -> float | None:
    """The best rival's figure over ours."""
    figures = [cell[name][field] for name in rivals if field in cell.get(name, {})]
    return min(figures) / cell[ours][field] if figures and field in cell.get(ours, {}) else None


def _summary_row(
    label: str, cells: Cells, ours: str, rivals: Iterable[str], field: str = "ms"
) -> list[list[str]]:
    ratios = {key: ratio for key, cell in cells.items() if (ratio := _ratio(cell, ours, rivals, field))}
    if not ratios:
        return []
    worst = min(ratios, key=ratios.__getitem__)
    ahead = f"{sum(ratio >= 1 for ratio in ratios.values())}/{len(ratios)}"
    return [
        [
            label,
            f"{statistics.geometric_mean(ratios.values()):.2f}",
            ahead,
            f"{ratios[worst]:.2f} ({', '.join(worst)})",
        ]
    ]


def _time_row(key: tuple[str, ...], cell: dict[str, Record]) -> list[str]:
    times = [
        f"{cell[name]['ms']:.3f}" if "ms" in cell.get(name, {}) else "failed" if name in cell else ""
        for name in CONTENDERS
    ]
    ours, ratio = cell.get("gdncheck", {}), _ratio(cell, "gdncheck", PEERS)
    return [
        *key,
        *times,
        f"{ratio:.2f}" if ratio else "",
        f"{ours['floor_ms'] / ours['ms']:.0%}" if "ms" in ours else "",
    ]


def _error_table(records: list[Record]) -> str:
    errors: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        for name, error in record.get("errors", {}).items() if record["level"] == "rule" else ():
            errors[record["decay"], record["contender"]][name].append(error)
    names = ["o", "dq", "dk", "dv", "dg", "dbeta"]
    rows = [
        [*key, *(f"{statistics.median(row[name]):.1e}" if name in row else "" for name in names)]
        for key, row in errors.items()
    ]
    return _table("Delta rule: median relative L2 error against fp64", ["Decay", "Kernel", *names], rows)


def render(records: list[Record]) -> str:
    groups: dict[str, Cells] = defaultdict(lambda: defaultdict(dict))
    for record in records:
        title = f"{TITLES[record['level']]}, {TITLES[record['pass']]}"
        groups[title][record["heads"], record["batch"], record["decay"]][record["contender"]] = record
    summary, details = [], []
    for title, cells in groups.items():
        summary += _summary_row(f"{title}: fastest peer", cells, "gdncheck", PEERS)
        summary += _summary_row(f"{title}: FLA, against `mma`", cells, "gdncheck-mma", ["fla"])
        summary += _summary_row(f"{title}: FLA's eager call", cells, "gdncheck", ["fla"], "eager_ms")
        summary += _summary_row(f"{title}: FLA's peak memory", cells, "gdncheck", ["fla"], "peak_bytes")
        header = ["Heads", "Batch", "Decay", *CONTENDERS, "Ratio", "Floor"]
        details.append(_table(f"{title} (ms)", header, (_time_row(*item) for item in cells.items())))
    failures: dict[tuple[str, str], list[str]] = defaultdict(list)
    for record in records:
        if "failure" in record:
            failures[record["contender"], record["failure"]].append(
                " ".join(record[part] for part in ("level", "pass", "heads", "batch", "decay"))
            )
    tables = [
        _table(
            "Theirs over ours; above 1, we are ahead",
            ["Measure", "Geometric mean", "Cells ahead", "Worst cell"],
            summary,
        ),
        _error_table(records),
        *details,
        _table(
            "Not timed",
            ["Kernel", "Reason", "Cells", "First"],
            ([*key, str(len(cells)), cells[0]] for key, cells in failures.items()),
        ),
    ]
    return "\n".join(filter(None, tables))
