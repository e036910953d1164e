import base64
import os
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import pytest
from playwright.sync_api import sync_playwright

from eigensieve.cli import main
from eigensieve.report.report import render
from samples import TINY, classifier, graded, regressor, table

NAME = "$a^$ <b>&_{"
LABEL = "<script>alert(1)</script>"


@pytest.fixture
def browser():
    path = os.environ.get("EIGENSIEVE_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not on the PATH, and EIGENSIEVE_CHROMIUM does not name it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.mark.usefixtures("quick_fits")
def test_the_page_opens_with_no_request_and_no_error(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (X, y) in {"train": table(120), "trusted": table(30, 1, 1)}.items():
        X.rename(columns={"a": NAME}).assign(**{LABEL: y}).to_csv(name, index=False, sep=";", decimal=",")
    assert main(["fit", "train", "--trusted", "trusted", "--target", LABEL, "--out", "m", "--report", "r.html"]) == 0

    page, address, requests, complaints = browser.new_page(offline=True), (tmp_path / "r.html").as_uri(), [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, complaints.append)
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert complaints == []
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
    assert page.locator("h2").first.inner_text() == "How well will it do?"
    assert "eigenvalue" not in page.inner_text("body")
    page.click("summary")
    assert "eigenvalue" in page.inner_text("body")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    text = page.inner_text("body")
    assert all(part in text for part in (NAME, LABEL, "trusted: read the comma as the decimal mark"))


def test_names_stay_text_in_the_pictures_and_the_users_style_is_untouched():
    (X, y), (X_trusted, y_trusted) = table(60), table(20, seed=1)
    names = {"a": NAME, "b": "東京\x07"}
    report = (
        classifier(**TINY)
        .fit(X.rename(columns=names), graded(y), X_trusted.rename(columns=names), graded(y_trusted))
        .report_
    )
    with matplotlib.rc_context({"text.usetex": True}):
        pictures = re.findall(r'base64,([^"]+)', render(report).decode())
        assert matplotlib.rcParams["text.usetex"]
    texts = {text.strip() for each in pictures for text in ElementTree.fromstring(base64.b64decode(each)).itertext()}
    assert {NAME, "東京"} <= texts


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("fit", "expected"),
    [
        (lambda X, y: regressor(**TINY).fit(X, y), "let suggest pick"),
        (lambda X, y: regressor(**TINY).fit(X, y * 0, X[:1], y[:1] * 0), "too few trusted rows"),
        (lambda X, y: classifier(**TINY).fit(X, y > 0, X[:20], y[:20] > 9, trusted_groups=[0, 1] * 10), "2 groups"),
    ],
)
def test_thin_evidence_still_makes_a_page(fit, expected, tmp_path):
    report = replace(fit(*table(60)).report_, target=None)
    report.save_html(tmp_path / "report.html")
    text = re.sub(r'base64,[^"]+', "", (tmp_path / "report.html").read_text("utf-8"))
    assert expected in text
    assert not re.search(r"\b(nan|inf)\b", text)
