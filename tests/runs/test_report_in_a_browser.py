"""The reports in headless Chromium, on a phone and on a desk. `make site` runs these."""

import itertools

import pytest

from tests.support.browser import OVERFLOWING, chromium, visiting
from tests.support.reports import stored_run
from training_hub.runs.comparison import write_comparison
from training_hub.runs.report import write_report

pytestmark = pytest.mark.slow

BOXES = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(params=[360, 1280])
def page(browser, tmp_path, request):
    runs = [stored_run(tmp_path / name, right) for name, right in {"a": 6, "b": 16, "a-long-name-" * 5: 9}.items()]
    write_report(runs[0])
    write_comparison(runs, tmp_path / "comparison.html")
    with visiting(browser, tmp_path, request.param) as (opened, _):
        yield opened


@pytest.mark.parametrize("name", ["a/report.html", "comparison.html"])
def test_examples_stack_on_a_phone_and_no_label_is_hidden(page, name):
    page.goto(name)
    assert page.evaluate(OVERFLOWING) == []
    cells = page.locator(".example").first.locator("> div").evaluate_all(BOXES)
    assert len(cells) >= 3 and min(cell["width"] for cell in cells) >= 240
    assert len({cell["left" if page.viewport_size["width"] < 400 else "top"] for cell in cells}) == 1
    for chart in page.locator("figure").all():
        across, up = (chart.locator(f"text.{axis}").evaluate_all(BOXES) for axis in "xy")
        assert len(across) >= 3 and all(a["right"] < b["left"] for a, b in itertools.pairwise(across))
        assert len(up) >= 3 and all(a["top"] >= b["bottom"] for a, b in itertools.pairwise(up))


def test_a_score_is_drawn_where_the_axes_say(page):
    page.goto("a/report.html")
    chart = page.locator("figure").first

    def middle(locator):
        (box,) = locator.evaluate_all(BOXES)
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def tick(axis, label):
        return middle(chart.locator(f"text.{axis}:text-is('{label}')"))

    best = tick("x", "40")[0], tick("y", "0.4")[1]  # 8 of 20, at step 40
    assert middle(chart.locator("circle.best")) == pytest.approx(best, abs=2)
