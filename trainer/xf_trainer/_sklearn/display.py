"""What a notebook shows of a fitted estimator: its metrics, and what it made of each column."""

import jinja2

from xf_runtime._base import printable
from xf_runtime._format import Card
from xf_runtime._tasks import format_number

_MOST_ROWS = 60
_TEMPLATE = """
<table>
<caption>Metrics{% if facts.measured_on %}, {{ facts.measured_on }}{% endif %}</caption>
<tr><th></th><th>ExcelFormer</th><th>Constant</th></tr>
{% for name, value in (facts.metrics.items() | list)[:most] %}
<tr><th>{{ name | printable }}</th><td>{{ value | number }}</td>
<td>{{ facts.get("baseline", {}).get(name) | number }}</td></tr>
{% endfor %}
</table>
<table class="tex2jax_ignore mathjax_ignore">
<tr><th>Column</th><th>Taken as</th><th>Missing</th><th>Notes</th></tr>
{% for column in columns[:most] %}
<tr><th>{{ column.name | printable }}</th><td>{{ column.kind }}</td>
<td>{% if column.missing_share %}{{ "%.1f%%" | format(100 * column.missing_share) }}{% endif %}</td>
<td>{{ column.note }}</td></tr>
{% endfor %}
{% if columns[most:] %}
<tr><td colspan="4">and {{ columns[most:] | length }} more</td></tr>
{% endif %}
</table>
"""


def summary_html(card: Card) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters |= {"number": format_number, "printable": printable}
    columns = [*card.training.get("columns", card.schema.columns), *card.schema.generated]
    template = environment.from_string(_TEMPLATE)
    return template.render(facts=card.training, columns=columns, most=_MOST_ROWS)
