"""The site's files. test_site_in_a_browser.py tries them in Chromium."""

import io
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.knowledge.toy import SLUG, SOURCE, Toy
from training_hub.errors import TrainingHubError
from training_hub.knowledge.ledger import Ledger
from training_hub.knowledge.pages import incident_page
from training_hub.knowledge.repository import Repository
from training_hub.knowledge.site import box
from training_hub.knowledge.text import code, escape
from training_hub.settings.calls import CALLS

pytest.importorskip("material", reason="only the default environment has the docs tools")
markdown = pytest.importorskip("markdown").markdown
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def toy_site(tmp_path_factory):
    """Our own set-up over a few records. npm is out of reach, so that nothing is fetched."""
    toy, site = Toy(tmp_path_factory.mktemp("toy")), tmp_path_factory.mktemp("site")
    toy.add_for_a_site()
    toy.write("mkdocs.yml", re.sub(r"training_hub/|docs/theme/", rf"{ROOT}/\g<0>", (ROOT / "mkdocs.yml").read_text()))
    toy.write("docs/index.md", "# Home\n")
    toy.write("docs/later.md", "# A page added later\n")
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    done = subprocess.run(command, cwd=toy.root, capture_output=True, text=True, env=os.environ | {"PATH": ""})
    assert done.returncode == 0, done.stderr
    warnings = re.findall(r"WARNING +-.*", done.stderr)
    assert [each for each in warnings if "which is no page" not in each and "npm is needed" not in each] == []
    assert any("npm is needed" in each for each in warnings)
    return toy, site


def words(text):
    return re.findall(r"[A-Za-z0-9]+", text)


def article(site, page):
    content = re.search(r"<article.*?</article>", (site / page / "index.html").read_text(), re.DOTALL)[0]
    return " ".join(re.sub(r"<[^>]*>|&\w+;", " ", content).split())


def test_explain_prints_the_words_of_the_page(toy_site, hub, monkeypatch):
    toy, site = toy_site
    monkeypatch.chdir(toy.root)
    shown = article(site, f"incidents/{SLUG}")
    assert words(hub("explain", SLUG).out) == words(shown)
    for fact in ("Proven: its test", "Supersedes: earlier", "oldest : proven, with trl 0.20.0", "example.org/1"):
        assert fact in shown


def test_indexes_compatibility_and_llms_txt(toy_site):
    _, site = toy_site
    assert f"trl Incident Affects Fixed in Evidence About {SLUG}" in article(site, "knowledge/by-library")
    assert "About earlier" not in article(site, "knowledge/by-symptom")
    assert f"Incident default oldest About {SLUG} proven proven" in article(site, "knowledge/compatibility")
    assert "A page added later" in (site / "index.html").read_text()
    links = re.findall(r"(?<!\\)\]\((.*)\)$", (site / "llms.txt").read_text(), re.MULTILINE)
    assert {"later.md", "arguments.md", "commands.md", f"incidents/{SLUG}.md"} <= set(links)
    assert all((site / link).read_text().startswith("# ") for link in links)


def test_markup_in_a_record_stays_text(toy_site):
    _, site = toy_site
    assert "img src=x onerror=alert(1) **bold** [link](https://example.org)" in article(site, "incidents/marked-up")
    for page in [*site.rglob("*.html"), site / "search/search_index.json"]:
        assert not re.search(r'<img src=x|<img alt="a"|<script>alert|<b>|<strong>bold|"javascript:', page.read_text())


@given(st.text(st.sampled_from("<>&*_[]()!#|\\~-+.1a; ")))
def test_escaped_text_and_code_render_as_typed(text):
    text = " ".join(f"{text}x".split())
    assert "".join(ElementTree.fromstring(markdown(escape(text), extensions=["tables"])).itertext()) == text
    assert ElementTree.fromstring(markdown(code(f"`{text}")))[0].text == f"`{text}"


def test_each_argument_has_an_anchor_and_a_search_entry_with_its_own_meaning(toy_site):
    docs = json.loads((toy_site[1] / "search/search_index.json").read_text())["docs"]
    entries = {each["location"]: each["text"] for each in docs}
    for name in {name for kind in CALLS.values() for name in kind.model_fields}:
        assert re.findall(r"Flag: <code>(.*?)</code>", entries[f"arguments/#{name}"]) == [f"--{name.replace('_', '-')}"]
    assert f"About {SLUG}" in entries["knowledge/by-symptom/#the-run-crashes"]


def test_a_stale_result_is_explained(toy):
    toy.add_guard()
    toy.vouch("oldest", versions={"trl": "0.20.0"})
    toy.edit(SOURCE, "max(width, 0)", "max(width, 0) + 0")
    repository = Repository(toy.root)
    page = incident_page(Ledger(repository), repository.record(SLUG))
    assert "stale, with trl 0.20.0; the test or the fix has changed since" in page


def test_the_paste_boxs_program_needs_nothing_outside_its_zip(toy, tmp_path):
    toy.record(signatures=["the width is negative"])
    zipfile.ZipFile(io.BytesIO(box.program(Repository(toy.root)))).extractall(tmp_path / "zip")
    (tmp_path / "zip/log").write_text("ValueError: the width is negative\nKeyError: 'qwen2'")
    script = "from training_hub.knowledge.site.in_browser import Box; print(Box('known.json').answer('log'))"
    done = subprocess.run([sys.executable, "-SEc", script], cwd=tmp_path / "zip", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    has_page = {match["slug"]: match["hasPage"] for match in json.loads(done.stdout)["matches"]}
    assert has_page == {SLUG: True, "installed-release-lacks-a-name": False}


@pytest.mark.parametrize(
    ("script", "words"), [('echo other > "$6/pyodide.tgz"', "wrong checksum"), ("echo offline >&2; exit 1", "offline")]
)
def test_a_runtime_that_is_not_the_pinned_one_is_not_served(toy, monkeypatch, script, words):
    toy.write("bin/npm", f"#!/bin/sh\n{script}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(toy.root / "bin"))
    with pytest.raises(TrainingHubError, match=words):
        box.runtime()


def test_a_site_is_not_built_over_other_files(toy, hub):
    toy.write("public/notes.txt", "mine")
    reply = hub("incidents", "site", "--output", "public")
    assert (reply.status, "Choose another --output" in reply.err, toy.read("public/notes.txt")) == (2, True, "mine")
