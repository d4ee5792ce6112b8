"""What pandas and Arrow have no public name for. pyproject.toml caps the version of pandas."""

from typing import Any

from pandas._libs.tslibs.timezones import get_timezone as zone_name  # noqa: F401


def selected_columns(groups: Any) -> Any:
    """The table behind a pandas groupby, without the keys."""
    return groups._obj_with_exclusions


def grouped_table(groups: Any) -> Any:
    """The table behind an Arrow group_by."""
    return groups._table
