"""The report's charts, each as SVG."""

import io
from collections.abc import Container, Sequence
from itertools import cycle

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

GREY, BLUE = "#8a939e", "#2f6fb0"
COLOURS = [BLUE, "#d9822b", "#2e9a6b", "#c0455a", "#7d5bb5", "#7a5a3c", "#d072b4", "#2aa6b8", "#9a9a22", "#222"]
DASHES = ["--", ":", "-.", (0, (8, 2, 1, 2, 1, 2))]
LEGEND_ROW = 0.19  # inches
MOST_POINTS = 2000  # that are drawn as shapes, and not as pixels

matplotlib.rcParams.update(
    {
        "text.parse_math": False,
        "svg.fonttype": "none",  # text stays text, for a journal's editor
        "svg.hashsalt": "",
        "font.sans-serif": ["DejaVu Sans", "Arial"],
        "font.size": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "legend.fontsize": 9,
    }
)


def _axes(x: str, y: str, height: float = 3.8) -> Axes:
    axes = Figure((4.4, height), dpi=200, layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.set_prop_cycle(color=COLOURS)
    return axes


def _svg(axes: Axes, legend: bool = False) -> bytes:
    figure = axes.get_figure(root=True)
    assert figure is not None
    if legend:
        labels = axes.get_legend_handles_labels()[1]
        columns = 3 if max(map(len, labels), default=0) <= 14 else 2
        figure.set_figheight(figure.get_figheight() + LEGEND_ROW * max(len(labels) / columns - 2, 0))
        figure.legend(loc="outside lower center", ncols=columns)
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return buffer.getvalue()


def _short(name: object) -> str:
    return str(name) if len(str(name)) <= 22 else f"{str(name)[:10]}...{str(name)[-9:]}"


def forest(overall: pd.DataFrame, title: str, baselines: Container[str]) -> bytes:
    """Draws each model's figure on its interval, and below that the mean of its folds on their SEM."""
    axes, places = _axes(title, "", max(2.0, 0.9 + 0.34 * len(overall))), np.arange(len(overall))
    colours = [GREY if model in baselines else BLUE for model in overall.index]
    axes.hlines(places, overall["low"], overall["high"], colours)
    axes.scatter(overall["value"], places, c=colours, zorder=3)
    means = overall["fold_mean"].where(overall["sem"].notna())
    axes.errorbar(means, places + 0.3, xerr=overall["sem"], fmt="|", color=COLOURS[1], markersize=5)
    axes.set_yticks(places, [_short(model) for model in overall.index])
    axes.set_ylim(len(overall) - 0.4, -0.6)
    axes.grid(axis="x", color="#e6eaee")
    axes.set_axisbelow(True)
    return _svg(axes)


def roc(curves: dict[str, pd.DataFrame], points: pd.DataFrame | None = None) -> bytes:
    """Draws a curve for each model that has both classes, and a diamond for each operating point, by its name."""
    axes = _axes("False positive rate", "True positive rate")
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for model, rows in curves.items():
        if rows["target"].nunique() == 2:
            axes.plot(*roc_curve(rows["target"], rows["prediction"])[:2], label=_short(model), linewidth=1.3)
    for name, own in () if points is None else points.groupby(level=0, sort=False):
        axes.plot(1 - own["specificity"], own["sensitivity"], "D", label=_short(name), markeredgecolor="black")
    return _svg(axes, legend=True)


def calibration(curves: dict[str, pd.DataFrame]) -> bytes:
    axes = _axes("Predicted probability", "Share that is positive")
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for model, rows in curves.items():
        bins = rows["prediction"].rank(pct=True).mul(np.clip(len(rows) // 20, 2, 10)).apply(np.ceil)
        axes.plot(
            *rows.groupby(bins)[["prediction", "target"]].mean().to_numpy().T, "o-", label=_short(model), markersize=4
        )
    return _svg(axes, legend=True)


def decision_curve(benefits: pd.DataFrame, everyone: pd.Series) -> bytes:
    """Draws each column's net benefit by threshold, beside those of calling all positive and calling none."""
    axes = _axes("Threshold probability", "Net benefit")
    for model, benefit in benefits.items():
        axes.plot(benefit, label=_short(model), linewidth=1.3)
    axes.plot(everyone, "--", color=GREY, label="all positive")
    axes.plot(everyone * 0, ":", color="black", label="none positive")
    axes.set_ylim(-0.2 * everyone.iloc[0], 1.1 * everyone.iloc[0])
    return _svg(axes, legend=True)


def flow(start: str, left_out: Sequence[str], parts: Sequence[str]) -> bytes:
    """Draws the way from all embryos to each part, with those that were left out beside it."""
    axes = _axes("", "", 3.0 + 0.17 * sum(reason.count("\n") + 1 for reason in left_out))
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.set_axis_off()
    box = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": GREY}
    line = {"arrowstyle": "-", "color": GREY, "shrinkA": 0, "shrinkB": 0}
    axes.plot([0.1, 0.1], [0.95, 0.36], color=GREY, linewidth=1)
    axes.text(0.02, 0.98, start, va="top", bbox=box, size=9)
    reasons = "\n".join(["Left out:", *left_out]) if left_out else "None left out"
    axes.annotate(
        reasons, (0.1, 0.63), (0.2, 0.63), va="center", bbox=box, arrowprops=line | {"relpos": (0, 0.5)}, size=8
    )
    for part, x in zip(parts, (np.arange(len(parts)) + 0.5) / len(parts), strict=True):
        axes.plot([0.1, x, x], [0.36, 0.36, 0.1], color=GREY, linewidth=1)
        axes.text(x, 0.02, part, ha="center", va="bottom", bbox=box, size=min(9, 24 / len(parts)))
    return _svg(axes)


def predicted_against_true(rows: pd.DataFrame) -> bytes:
    axes, span = _axes("True", "Predicted"), [rows["target"].min(), rows["target"].max()]
    axes.plot(span, span, ":", color=GREY)
    axes.plot(
        rows["target"],
        rows["prediction"],
        "o",
        markersize=4,
        alpha=float(np.clip(50 / len(rows), 0.05, 0.6)),
        markeredgewidth=0,
        rasterized=len(rows) > MOST_POINTS,
    )
    return _svg(axes)


def confusion(rows: pd.DataFrame, names: Sequence[str]) -> bytes:
    least, most = rows["target"].min(), rows["target"].max()
    if (rows["prediction"] % 1 == 0).all():  # an answer may be a class that no label has
        least, most = least - (rows["prediction"].min() < least), most + (rows["prediction"].max() > most)
    classes = np.arange(len(names)) if names else np.arange(least, most + 1)
    nearest = rows["prediction"].round().clip(classes[0], classes[-1])
    counts = pd.crosstab(rows["target"], nearest).reindex(index=classes, columns=classes, fill_value=0).to_numpy()
    shares, axes = counts / counts.sum(axis=1, keepdims=True).clip(1), _axes("Predicted", "True", 3.8)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (true, predicted), count in np.ndenumerate(counts):
        if count:
            ink = "white" if shares[true, predicted] > 0.55 else "black"
            axes.text(
                predicted, true, str(count), ha="center", va="center", size=11 if len(classes) <= 7 else 7, color=ink
            )
    labels = [_short(name) for name in names] or [f"{value:g}" for value in classes]
    axes.set_xticks(range(len(classes)), labels, rotation=45 if len(classes) > 7 else 0)
    axes.set_yticks(range(len(classes)), labels)
    return _svg(axes)


def principal_plane(pairs: np.ndarray) -> bytes:
    axes = _axes("First principal component", "Second")
    for pair in pairs:
        (line,) = axes.plot(*pair.T, linewidth=0.8, marker="o", markerfacecolor="white")
        axes.plot(*pair[1], "o", color=line.get_color())
    return _svg(axes)


def lines(table: pd.DataFrame, x: str, y: str, dashed: Container[str] = ()) -> bytes:
    """Draws one line for each row: in colour, or else black and dashed."""
    axes, dashes = _axes(x, y), cycle(DASHES)
    for name, row in table.iterrows():
        line, label = row.dropna(), _short(name)
        if name in dashed:
            axes.plot(
                line,
                color="black",
                linestyle=next(dashes),
                marker="x" if len(line) == 1 else "",
                linewidth=1.2,
                label=label,
            )
        else:
            axes.plot(line, marker="o" if len(row) < 30 else "", markersize=3, linewidth=1.2, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return _svg(axes, legend=True)


def by_share(series: pd.DataFrame, x: str, y: str) -> bytes:
    """Draws each figure on its interval, against a `share` on a logarithmic axis."""
    axes, shares, values = _axes(x, y, 3.2), series["share"], series["value"]
    axes.vlines(shares, series["low"], series["high"], "black", linewidth=0.8)
    axes.semilogx(shares, values, "o-", markersize=4)
    axes.set_xticks(shares, [f"{100 * share:g}%" for share in shares])
    axes.minorticks_off()
    return _svg(axes)
