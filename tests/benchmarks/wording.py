"""A row of figures in words, for the terminal and for the page."""


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}".replace("1e+03", "1,000")


def times(ratio):
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:.1f}"


def spread(rival):
    low, ratio, high = map(times, rival["ratio"])
    return f"{ratio}x ({low} to {high})"


def verdict(rival):
    bound = "at least" if rival["kind"] == "peer" else "at most"
    parts = [f"{bound} {rival['target']:g}x{'' if rival['met'] else ' MISSED'}"] if rival["target"] else []
    if goal := rival["goal"]:
        reached = rival["ratio"][1] >= goal if rival["kind"] == "peer" else rival["ratio"][1] <= goal
        parts.append(f"goal {goal:g}x{'' if reached else ' missed'}")
    return ", ".join(parts)


def deadline(row):
    return f"at most {duration(row['within'])}{'' if row['met'] else ' MISSED'}" if row["within"] else ""


def traffic(figures):
    sent = [(figures["trips"], "Redis"), (figures["queries"], "SQL")]
    return ", ".join(f"{count:f}".rstrip("0").rstrip(".") + f" {to}" for count, to in sent if count)


def lines(row):
    if "note" in row:
        return [row["note"] + ("" if row["met"] else " MISSED")]

    def line(indent, figures, *more):
        own = [] if figures.get("kind") == "growth" else [duration(figures["seconds"]), traffic(figures)]
        parts = [*own, *more]
        return f"{indent}{figures['name']}: {'; '.join(filter(None, parts))}"

    rivals = [line(f"    {each['kind']}, ", each, spread(each), verdict(each)) for each in row["rivals"]]
    return [line("", row, deadline(row)), *rivals]
