"""Figures and lists as text."""

import pandas as pd


def format_number(value: float, missing: str = "undefined") -> str:
    if pd.isna(value):
        return missing
    return f"{value:z.3f}" if abs(value) < 100 else f"{value:,.0f}"


def format_p(value: float) -> str:
    if pd.isna(value):
        return ""
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def p_equals(value: float) -> str:
    return f"p = {format_p(value)}".replace("= <", "<")


def with_interval(row: pd.Series, column: str = "value") -> str:
    if pd.isna(row[column]):
        return "undefined"
    if pd.isna(row["low"]) or row["low"] == row["high"]:
        return format_number(row[column])
    return f"{format_number(row[column])} ({format_number(row['low'])} to {format_number(row['high'])})"


def counted(row: pd.Series, unit: str = "") -> str:
    """Gives the samples of a row of metrics or comparisons, and the events among them."""
    events = "" if pd.isna(row["events"]) else f"({row['events']:,} positive)"
    return " ".join(filter(None, [f"{row['n']:,}", unit, events]))


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def listed(names: list[str], last: str = "and") -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {last} {names[-1]}"
