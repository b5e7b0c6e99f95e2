"""Figures as people read them."""

UNKNOWN = "\N{EN DASH}"


def span(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    return f"{max(seconds, 0):.1f}".removesuffix(".0") + " s" if seconds < 10 else f"{seconds:.0f} s"


def figure(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def audience(scope: str, target: str) -> str:
    return "all workers" if scope == "all" else f"the {scope} {target!r}"
