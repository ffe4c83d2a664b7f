"""How a model shows itself in a terminal and in a notebook."""

from html import escape
from typing import TYPE_CHECKING

from shoal._calls import Json
from shoal._metrics import figures_by_task, main_metric, metric_kinds

if TYPE_CHECKING:
    from shoal._model import Model

Curve = list[tuple[int, float]]


def as_text(model: "Model") -> str:
    heading, metrics = _metrics(model)
    lines = [f"shoal.Model: {_summary(model)}", *([heading] if metrics else [])]
    for task, figures in metrics.items():
        listed = ", ".join(f"{title} {value}" for title, value in figures.items())
        lines.append(f"  {task}: {listed}" if task else f"  {listed}")
    return "\n".join(lines)


def as_html(model: "Model") -> str:
    heading, metrics = _metrics(model)
    parts = [f"<p><b>shoal.Model</b>: {escape(_summary(model))}</p>"]
    if metrics:
        titles = list({title: None for figures in metrics.values() for title in figures})
        rows = [_row("th", ["", *titles])] + [
            _row("td", [task, *(figures.get(title, "") for title in titles)])
            for task, figures in metrics.items()
        ]
        parts.append(f"<p>{escape(heading)}</p><table>{''.join(rows)}</table>")
    parts += [_chart(title, curve) for title, curve in _curves(model.log).items() if curve]
    left_out = model.init["left_out"] if model.init else {}
    remarks = [f"Left out {column}: {reason}" for column, reason in left_out.items()]
    for result in (model.init, model.result):
        remarks += [f"Warning: {text}" for text in (result or {}).get("warnings", [])]
    parts.append(f"<ul>{''.join(f'<li>{escape(remark)}</li>' for remark in remarks)}</ul>")
    return f"<div>{''.join(parts)}</div>"


def _summary(model: "Model") -> str:
    place = "not saved" if model.path is None else str(model.path)
    if model.result is None:
        return place
    trained = "{samples:,} samples in {steps:,} steps on {hardware}".format_map(model.result)
    return f"{place}, from a run of {trained}"


def _metrics(model: "Model") -> tuple[str, dict[str, dict[str, str]]]:
    """Returns a heading, and the figures by task of the evaluation that describes the model."""
    result = model.result or {}
    digits = model.path.name.removeprefix("step-") if model.path else ""
    step = int(digits) if digits.isdigit() else result.get("evaluated_step")
    own = [line for line in model.log if line["event"] == "evaluation" and line["step"] == step]
    if own:
        heading, evaluation = f"Evaluation at step {step}:", own[-1]
    elif result.get("finish") and step == result["steps"] and result["eval"]:
        heading, evaluation = "Evaluation before it also trained on the holdout:", result["eval"]
    else:
        return "", {}
    return heading, {
        task: {
            kind["title"]: f"{figures[name]:.4f}"
            for name, kind in metric_kinds().items()
            if figures.get(name) is not None
        }
        for task, figures in figures_by_task(evaluation).items()
    }


def _curves(log: list[Json]) -> dict[str, Curve]:
    """The training loss, and each task's main metric."""
    losses = [(line["step"], line["loss"]) for line in log if line["event"] == "steps"]
    curves = {"training loss": losses}
    for line in (line for line in log if line["event"] == "evaluation"):
        for task, figures in figures_by_task(line).items():
            name = main_metric(figures)
            title = metric_kinds()[name]["title"] + (f" of {task}" if task else "")
            curves.setdefault(title, []).append((line["step"], figures[name]))
    return {title: [at for at in curve if at[1] is not None] for title, curve in curves.items()}


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _chart(title: str, curve: Curve) -> str:
    """An SVG in the notebook's own text colour, which needs no plotting library."""
    left, right, top, bottom = 56, 300, 26, 150
    last = max(step for step, _ in curve)
    low, high = min(value for _, value in curve), max(value for _, value in curve)
    points = [
        (
            round(left + (right - left) * step / (last or 1), 1),
            round(bottom - (bottom - top) * ((value - low) / (high - low) if high > low else 1), 1),
        )
        for step, value in curve
    ]
    labels = [
        (left, 14, "start", title),
        (left - 5, top + 4, "end", f"{high:.4g}"),
        (left - 5, bottom, "end", f"{low:.4g}" if high > low else ""),
        (left, bottom + 15, "start", "0"),
        (right, bottom + 15, "end", f"step {last:,}"),
    ]
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="312" height="172" font-size="12" '
        f'font-family="sans-serif" fill="currentColor" role="img" aria-label="{escape(title)}">'
        f'<path d="M{left} {top}V{bottom}H{right}" fill="none" stroke="#888"/>'
        f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" fill="none" '
        'stroke="#1f77b4" stroke-width="1.5"/>'
        f'<circle cx="{points[-1][0]}" cy="{points[-1][1]}" r="2.5" fill="#1f77b4"/>'
        + "".join(
            f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
            for x, y, anchor, text in labels
        )
        + "</svg>"
    )
