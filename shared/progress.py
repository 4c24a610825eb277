"""Progress lines and worker threads."""

from typing import Any

from tqdm import tqdm


def progress(label: str, total: int | None, unit: str, **options: Any) -> tqdm:
    """Count, rate and time left, shown once the work has lasted a moment."""
    layout = "{desc}: {n_fmt}/{total_fmt}{unit}, {rate_noinv_fmt}, {remaining} left{postfix}"
    return tqdm(desc=label, total=total, unit=f" {unit}", delay=2, mininterval=1, bar_format=layout, **options)
