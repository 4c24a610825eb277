"""The report's charts, each as PNG bytes."""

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

matplotlib.rcParams.update(
    {
        "text.parse_math": False,
        "font.size": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "legend.fontsize": 9,
    }
)


def _axes(x: str, y: str, height: float = 3.8) -> Axes:
    axes = Figure((4.4, height), dpi=130, layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.set_prop_cycle(color=COLOURS)
    return axes


def _png(axes: Axes, legend: bool = False) -> bytes:
    figure = axes.get_figure(root=True)
    assert figure is not None
    if legend:
        labels = axes.get_legend_handles_labels()[1]
        columns = 3 if max(map(len, labels), default=0) <= 14 else 2
        figure.set_figheight(figure.get_figheight() + LEGEND_ROW * max(len(labels) / columns - 2, 0))
        figure.legend(loc="outside lower center", ncols=columns)
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def _short(name: object) -> str:
    return str(name) if len(str(name)) <= 22 else f"{str(name)[:10]}...{str(name)[-9:]}"


def bars(overall: pd.DataFrame, title: str, baselines: Container[str]) -> bytes:
    """Draws the fold mean with its SEM as a thick line, and the bootstrap's interval as a thin one."""
    axes, places = _axes(title, "", max(2.0, 0.9 + 0.3 * len(overall))), np.arange(len(overall))
    axes.barh(
        places,
        overall["value"],
        0.62,
        color=[GREY if model in baselines else BLUE for model in overall.index],
        alpha=0.6,
    )
    axes.hlines(places, overall["low"], overall["high"], "black", linewidth=0.8)
    axes.hlines(places, overall["value"] - overall["sem"], overall["value"] + overall["sem"], "black", linewidth=3.5)
    axes.set_yticks(places, [_short(model) for model in overall.index])
    axes.invert_yaxis()
    return _png(axes)


def roc(curves: dict[str, pd.DataFrame], points: pd.DataFrame | None = None) -> bytes:
    """Draws a curve for each model that has both classes, and a diamond for each operating point, by its name."""
    axes = _axes("False positive rate", "True positive rate")
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for model, rows in curves.items():
        if rows["target"].nunique() == 2:
            axes.plot(*roc_curve(rows["target"], rows["prediction"])[:2], label=_short(model), linewidth=1.3)
    for name, own in () if points is None else points.groupby(level=0, sort=False):
        axes.plot(1 - own["specificity"], own["sensitivity"], "D", label=_short(name), markeredgecolor="black")
    return _png(axes, legend=True)


def calibration(curves: dict[str, pd.DataFrame]) -> bytes:
    axes = _axes("Predicted probability", "Share that is positive")
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for model, rows in curves.items():
        bins = rows["prediction"].rank(pct=True).mul(np.clip(len(rows) // 20, 2, 10)).apply(np.ceil)
        axes.plot(
            *rows.groupby(bins)[["prediction", "target"]].mean().to_numpy().T, "o-", label=_short(model), markersize=4
        )
    return _png(axes, legend=True)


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
    )
    return _png(axes)


def confusion(rows: pd.DataFrame, names: Sequence[str]) -> bytes:
    classes = np.arange(len(names)) if names else np.arange(rows["target"].min(), rows["target"].max() + 1)
    nearest = rows["prediction"].round().clip(classes[0], classes[-1])
    counts = pd.crosstab(rows["target"], nearest).reindex(index=classes, columns=classes, fill_value=0).to_numpy()
    shares, axes = counts / counts.sum(axis=1, keepdims=True).clip(1), _axes("Predicted", "True", 3.8)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (true, predicted), count in np.ndenumerate(counts):
        if count:
            ink = "white" if shares[true, predicted] > 0.55 else "black"
            axes.text(predicted, true, str(count), ha="center", va="center", size=7, color=ink)
    labels = [_short(name) for name in names] or [f"{value:g}" for value in classes]
    axes.set_xticks(range(len(classes)), labels, rotation=45 if len(classes) > 7 else 0)
    axes.set_yticks(range(len(classes)), labels)
    return _png(axes)


def principal_plane(pairs: np.ndarray) -> bytes:
    axes = _axes("First principal component", "Second")
    for pair in pairs:
        (line,) = axes.plot(*pair.T, linewidth=0.8, marker="o", markerfacecolor="white")
        axes.plot(*pair[1], "o", color=line.get_color())
    return _png(axes)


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
    return _png(axes, legend=True)


def by_share(series: pd.DataFrame, x: str, y: str) -> bytes:
    """Draws the fold mean against a `share` on a logarithmic axis, with its SEM and interval as `bars` does."""
    axes, shares, values = _axes(x, y, 3.2), series["share"], series["value"]
    axes.vlines(shares, series["low"], series["high"], "black", linewidth=0.8)
    axes.vlines(shares, values - series["sem"], values + series["sem"], "black", linewidth=3.5)
    axes.semilogx(shares, values, "o-", markersize=4)
    axes.set_xticks(shares, [f"{100 * share:g}%" for share in shares])
    axes.minorticks_off()
    return _png(axes)
