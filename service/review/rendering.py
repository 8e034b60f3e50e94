"""The HTML templates. Everything put into them is escaped."""

import re
from importlib.resources import files

import jinja2

from dejascan.models.types import JOINING, Kind, Level

from ..cases import wording
from ..cases.sentences import ANATOMY

STATIC = files(__package__) / "static"


def _age(text: str) -> str:
    found = re.fullmatch(r"(\d+)([DWMY])", text)
    units = {"D": "days", "W": "weeks", "M": "months", "Y": "years"}
    return f"{int(found[1])} {units[found[2]]}" if found else text


def _odds(chance: float) -> str:
    if chance < 1e-12:
        return "fewer than 1 pair in a trillion"
    return f"about 1 pair in {float(f'{1 / chance:.1g}'):,.0f}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "wording": wording,
    "anatomy": ANATOMY,
    "kinds": list(Kind),
    "joining": JOINING,
    "all_levels": list(Level),
}
_TEMPLATES.filters |= {
    "date": wording.written_date,
    "age": _age,
    "odds": _odds,
    "number": "{:,}".format,
}
_TEMPLATES.filters["twice"] = lambda name: (name, name)  # an option's value and its words


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
