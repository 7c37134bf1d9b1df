import shutil

import pandas as pd
import pytest

HOSTILE = '<img src=x onerror="document.title=1">$\\frac{$ {{ 7*7 }}'


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.mark.parametrize("epsilon", [None, 3])
def test_the_report_stands_alone_and_shows_users_text_as_text(tables, run, browser, epsilon):
    paths = tables({"a": (30, 30, 30), "b": (20, 0, 0)}, {"x": (10, 10, 10)})
    for path in paths:
        pd.read_csv(path).replace({"covid": HOSTILE, "b": HOSTILE}).to_csv(path, index=False)
    done = run(paths[0], validation=paths[1], name=HOSTILE, epsilon=epsilon, methods=["logistic"])
    page, fetched = browser.new_page(viewport={"width": 400, "height": 800}), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(done.report.as_uri())
    assert fetched == [done.report.as_uri()]
    assert page.inner_text("h1") == HOSTILE
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == (1 if epsilon else 2)
    assert all(widths)
    held_out = done.results.winner.held_out
    assert f"{held_out.auc.value:.2f}" in page.inner_text(".card")
    matrix = page.locator("table", has_text="Confusion matrix").first.locator("td")
    assert list(map(int, matrix.all_inner_texts())) == [
        n for row in held_out.confusion for n in row
    ]
    assert ("ε = 3 and δ = 1e-05" in page.inner_text("body")) == bool(epsilon)
