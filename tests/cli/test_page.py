"""The edges that `t7 inspect` gives, and its page in a real browser."""

import json
import shutil
from html.parser import HTMLParser
from itertools import combinations

import pytest

import nn
from nn.t7 import Record
from tests.cli.running import t7
from tests.support.models import branches, chain

HOSTILE = '</script></text><img src=x onerror="document.title=1">&amp;'


def graph():
    x, y = nn.Identity()(), nn.Identity()()
    first, second = nn.SplitTable(1)(x).split(2)
    inner = chain(nn.Linear(3, 3), branches(nn.Tanh(), nn.Identity()), nn.CAddTable())
    inner.get(1).weight.fill(0.25)
    difference = nn.CSubTable()([inner(second).annotate(name=HOSTILE), y])
    return nn.gModule([x, y], [difference, nn.ReLU()(first)])


@pytest.fixture
def page(tmp_path):
    def write(model, *options):
        nn.save(tmp_path / "model.t7", model)
        t7("inspect", tmp_path / "model.t7", "--html", tmp_path / "page.html", *options)
        return tmp_path / "page.html"

    return write


def test_edges(tmp_path):
    nn.save(tmp_path / "model.t7", graph())
    [network] = json.loads(t7("inspect", tmp_path / "model.t7", "--json"))["networks"]
    kinds = {layer["path"]: layer["typename"].removeprefix("nn.") for layer in network["layers"]} | {None: None}
    edges = {}
    for edge in network["edges"]:
        sources = edges.setdefault((kinds[edge["container"]], kinds[edge["target"]]), [])
        sources.append((kinds[edge["source"]], edge["part"]))
    assert edges == {
        ("gModule", "Identity"): [(None, 1), (None, 2)],
        ("gModule", "SplitTable"): [("Identity", None)],
        ("gModule", "Sequential"): [("SplitTable", 2)],
        ("gModule", "CSubTable"): [("Sequential", None), ("Identity", None)],
        ("gModule", "ReLU"): [("SplitTable", 1)],
        ("gModule", None): [("CSubTable", None), ("ReLU", None)],
        ("Sequential", "Linear"): [(None, None)],
        ("Sequential", "ConcatTable"): [("Linear", None)],
        ("Sequential", "CAddTable"): [("ConcatTable", None)],
        ("Sequential", None): [("CAddTable", None)],
        ("ConcatTable", "Tanh"): [(None, None)],
        ("ConcatTable", "Identity"): [(None, None)],
        ("ConcatTable", None): [("Tanh", None), ("Identity", None)],
    }
    text = t7("inspect", tmp_path / "model.t7")
    assert "input[1] -> (1) nn.Identity" in text and "(2)[1] -> (6) nn.ReLU" in text


def test_the_page_is_whole_and_keeps_names_as_text(page):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append((tag, attributes)), texts.append
    parser.feed(page(graph(), "--input-shape", "2x3", "--input-shape", "3").read_text("utf-8"))
    names = [tag for tag, _ in tags]
    assert (names.count("svg"), names.count("script"), names.count("img")) == (1, 2, 0)
    assert not {"src", "href", "onerror"} & {name for _, attributes in tags for name, _ in attributes}
    assert {"2x3", "{3, 3}"} <= set(texts) and any(HOSTILE in text for text in texts)


def test_the_page_never_replaces_the_model(tmp_path):
    nn.save(path := tmp_path / "model.t7", nn.Tanh())
    t7("inspect", path, "--html", path, status=2)
    assert isinstance(nn.load(path), nn.Tanh)


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and its driver")
    options = webdriver.ChromeOptions()
    for argument in "--headless", "--no-sandbox", "--window-size=1400,900":
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def assert_sound(browser):
    """No two boxes overlap, each lies inside its container, and no script failed."""
    boxes = browser.execute_script(
        """const bounds = (e) => { const r = e.getBoundingClientRect(); return [r.left, r.top, r.right, r.bottom] };
        return [...document.querySelectorAll('.box rect')].filter((e) => e.getBoundingClientRect().width)
            .map((e) => [bounds(e), bounds(e.closest('.open').firstChild)])"""
    )
    for (a, _), (b, _) in combinations(boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    assert boxes and all(f[0] <= a[0] and f[1] <= a[1] and a[2] <= f[2] and a[3] <= f[3] for a, f in boxes)
    assert browser.get_log("browser") == []
    return len(boxes)


@pytest.mark.slow
def test_clicking_folding_and_searching(browser, page):
    model = chain(graph())
    model.modules.append(Record("my.Unknown", 1, [{"note": HOSTILE}]))
    browser.get(page(model).as_uri())
    assert assert_sound(browser) == 10
    find(browser, ".weighted > .box")[0].click()
    assert "mean 0.25" in find(browser, "aside")[0].text
    [unknown] = find(browser, ".cannot-run > .box")
    unknown.click()
    assert "unknown class" in find(browser, "aside")[0].text and HOSTILE in find(browser, "aside")[0].text

    height = find(browser, "svg")[0].size["height"]
    find(browser, ".title")[2].click()
    assert assert_sound(browser) == 7 and find(browser, "svg")[0].size["height"] < height
    find(browser, "#search")[0].send_keys("tanh")
    assert [match.is_displayed() for match in find(browser, ".match")] == [True]
    assert assert_sound(browser) == 10 and find(browser, "svg")[0].size["height"] == height
    assert browser.title.endswith("model.t7")


@pytest.mark.slow
@pytest.mark.parametrize("skip", [1, 5], ids=["arranged", "packed"])
def test_a_thousand_layers(browser, page, skip):
    sums = [nn.Identity()()]
    for _ in range(333):
        sums.append(nn.CAddTable()([nn.Tanh()(nn.Linear(2, 2)(sums[-1])), sums[-skip:][0]]))
    browser.get(page(nn.gModule(sums[:1], sums[-1:])).as_uri())
    assert assert_sound(browser) == 1000
    find(browser, "#search")[0].send_keys("modules[1000]")
    assert find(browser, "#matches")[0].text == "1 of 1" and "CAddTable" in find(browser, "aside")[0].text
