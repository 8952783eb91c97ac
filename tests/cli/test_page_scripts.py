"""How the HTML report carries its modules and its libraries, and what it refuses to run."""

import re
from importlib import resources

from browser import page as page
from browser import report_in, training_scopes
from browser import show as show
from played import Job
from recscope._views.page import render


def test_the_scripts_define_no_globals(page, show):
    show(training_scopes())
    assert page.is_visible("#forward .frame.selected")
    names = ["d3", "exports", "byId", "FlameGraph", "PLOT"]
    assert [page.evaluate(f"typeof {name}") for name in names] == ["undefined"] * len(names)


def test_only_the_pages_own_scripts_run(page, tmp_path):
    report = report_in(Job().record(tmp_path))
    html = render(report)
    (other_nonce,) = set(re.findall(r'nonce="(.*?)"', render(report | {"title": "another"})))
    code = "document.body.dataset.ran = 1"
    injected = f"""
        <script>{code}</script>
        <script nonce="{other_nonce}">{code}</script>
        <script src="data:text/javascript,{code}"></script>
        <script type="module" src="data:text/javascript,{code}"></script>
    """
    (tmp_path / "page.html").write_text(html.replace("</body>", f"{injected}</body>"), "utf-8")
    page.goto((tmp_path / "page.html").as_uri())
    assert page.title() == "runs/a - recscope"
    assert page.get_attribute("body", "data-ran") is None


def test_each_library_has_its_version_on_record_and_its_licence_in_the_page(tmp_path):
    vendor = resources.files("recscope._views.page").joinpath("vendor")
    readme = vendor.joinpath("README.md").read_text()
    licences = vendor.joinpath("LICENSES.txt").read_text()
    html = render(report_in(Job().record(tmp_path)))
    assert licences in html
    banners = [
        x.read_text("utf-8").split("\n")[0] for x in vendor.iterdir() if x.name.endswith(".js")
    ]
    assert banners
    for banner in banners:
        name, version = re.search(r"/(d3-\w+)/ v(\S+) Copyright", banner).groups()
        assert re.search(rf"\[{name}\][^|]*\| {version} \|", readme)
        assert name in licences
        assert banner in html
