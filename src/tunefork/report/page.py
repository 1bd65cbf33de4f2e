"""Self-contained HTML pages. Every value is escaped. A page may load nothing, and run only a script that it names."""

from pathlib import Path
from typing import Any

import jinja2

from tunefork.runtime.atomic import write_text


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, render(template, **values))


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tunefork.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _number
    return environment.get_template(template).render(**values)


def _number(value: float | None, style: str = ",") -> str:
    return "–" if value is None else format(value, style)
