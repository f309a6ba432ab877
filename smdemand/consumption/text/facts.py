"""The lines at the top of a fit's summary."""

from smdemand.mixed.results import MixedResults


def facts(res: MixedResults, *, brief: bool = False) -> list[tuple[str, str]]:
    """Names and values. `brief` gives fewer digits, as for a table."""
    spec, counts = res.model.spec, res.model.spec.counts
    found = spec.curve.facts(res._shapes, 4 if brief else 6)
    held = res.estimate.held
    found = [(n, text.replace("estimated", "held") if n in held else text) for n, text in found]
    found += [("Errors", spec.family.name)] * (not spec.family.is_normal)
    found.append(("No. Subjects", f"{res.n_groups}" if spec.blocks else "pooled"))
    found.append(("No. Observations", f"{counts.rows}"))
    found += spec.family.facts(counts.zeros, counts.capped)
    found.append(("Left out, missing", f"{counts.missing}"))
    if spec.options.stop_at_zero:
        after = f"{counts.after_zero} ({counts.positive_after_zero} positive)"
        found.append(("Left out, after a zero", after))
    return found
