"""The built site in headless Chromium. `make site` runs these."""

import gzip
import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.knowledge.test_signatures import LOGS, LOOK_ALIKES, UNEXPECTED, traceback
from tests.knowledge.toy import MARKUP
from tests.support.browser import OVERFLOWING, chromium, visiting
from training_hub.knowledge.diagnose import known
from training_hub.knowledge.ledger import Ledger
from training_hub.knowledge.matching import Matcher
from training_hub.knowledge.repository import Repository
from training_hub.knowledge.spellings import old_spellings

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TOKENIZER = traceback("trl/x.py", "main", f"TypeError: SFTTrainer.__init__() {UNEXPECTED} 'tokenizer'")
OLD_SPELLING = f"TypeError: SFTConfig.__init__() {UNEXPECTED} 'jit_mode_eval'"
TOO_OLD = "ImportError: cannot import name 'GRPOConfig' from 'trl' (/srv/trl/__init__.py)"
ANSWERED = "#paste:is([data-state=known], [data-state=unknown], [data-state=problem])"


@pytest.fixture(scope="module")
def repository():
    return Repository(ROOT)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, site):
    with visiting(browser, site) as (opened, _):
        yield opened


@pytest.fixture(scope="module")
def box(browser, site):
    """The paste page with Python started, and the requests that the server has had."""
    with visiting(browser, site) as (opened, served):
        opened.goto("knowledge/paste/")
        answers(opened, "a first log")
        yield opened, served


def paste(page, selector, text):
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.click(selector)
    page.keyboard.press("Control+A")
    page.keyboard.press("Control+V")


def shown(page):
    page.wait_for_selector(ANSWERED)
    return page.eval_on_selector_all("#paste li", "items => items.map(item => item.dataset.slug)")


def answers(page, log):
    page.fill("#paste textarea", "")
    paste(page, "#paste textarea", log)
    return shown(page)


def test_the_box_answers_as_diagnose_does_for_every_record(box, repository):
    records = known(repository.records.values())
    examples = {
        " ".join(record.signatures[0]).replace("...", "/srv/run 12"): record.slug
        for record in records
        if record.signatures
    }
    logs = [traceback("lib/module.py", "call", example) for example in examples]
    logs += [log for some in LOGS.values() for log in some] + LOOK_ALIKES
    logs += {each.slug: each.error for each in old_spellings()}.values()
    matcher = Matcher(records)
    expected = [[match._asdict() for match in matcher.diagnose(io.BytesIO(log.encode())).matches] for log in logs]
    assert set(examples.values()) <= {match["slug"] for matches in expected for match in matches}
    script = """async logs => {
        const {diagnose} = await import("../../theme/diagnose.js"), answers = [];
        for (const log of logs) answers.push((await diagnose(log)).matches.map(({hasPage, ...match}) => match));
        return answers;
    }"""
    assert dict(zip(logs, box[0].evaluate(script, logs), strict=True)) == dict(zip(logs, expected, strict=True))


@pytest.mark.parametrize(
    ("log", "slug", "words"),
    [
        (TOKENIZER, "sft-trainer-tokenizer-argument-removed", "processing_class"),
        (OLD_SPELLING, "training-arguments-removed-in-v5", "torch_compile"),
        (TOO_OLD, "installed-release-lacks-a-name", "pip install 'trl>=0.14.0'"),
    ],
    ids=["record", "old spelling", "index"],
)
def test_a_pasted_log_gets_its_answer_and_is_sent_nowhere(box, log, slug, words):
    page, served = box
    served.clear()
    assert answers(page, log)[0] == slug
    assert words in page.locator("#paste li").first.inner_text()
    assert page.locator("#paste li a").first.get_attribute("href").endswith(f"/incidents/{slug}/")
    assert served == []


def test_an_error_that_is_not_on_record_is_said_to_be_so_and_stays_text(box):
    page, served = box
    served.clear()
    assert answers(page, f"QuuxError: {MARKUP}") == []
    assert "not on record" in page.inner_text("#paste [role=status]")
    assert MARKUP.removesuffix("amp;") in page.inner_text("#paste .answers")
    assert "training-hub incidents new quuxerror" in page.inner_text("#paste .answers")
    assert not page.locator("#paste :is(img, b, a)").count()
    page.click("#paste button")
    page.wait_for_selector(".md-search-result__link")
    page.keyboard.press("Escape")
    assert served == []


def test_a_file_is_unpacked_or_refused(box):
    page, _ = box
    packed = gzip.compress(TOKENIZER.encode("utf-16"))
    page.set_input_files("#paste input", {"name": "log.gz", "mimeType": "", "buffer": packed})
    assert shown(page)[0] == "sft-trainer-tokenizer-argument-removed"
    page.set_input_files("#paste input", {"name": "shot.png", "mimeType": "", "buffer": b"\x89PNG...."})
    assert shown(page) == []
    assert "it is a picture" in page.inner_text("#paste [role=status]")


def test_a_large_paste_stays_out_of_the_page_and_off_its_thread(box):
    page, _ = box
    step = "{'loss': 1.25, 'grad_norm': 0.5, 'epoch': 0.01}\n"
    script = "([step, error]) => navigator.clipboard.writeText(step.repeat(2e5) + error + step.repeat(2e5))"
    page.evaluate(script, [step, TOKENIZER])
    page.click("#paste textarea")
    page.keyboard.press("Control+V")
    page.wait_for_selector("#paste[data-state=reading]")
    # The page goes on drawing while the log is read.
    frames = """async () => {
        let frames = 0;
        const box = document.querySelector("#paste");
        for (; box.dataset.state == "reading"; frames++) await new Promise(requestAnimationFrame);
        return frames;
    }"""
    assert page.evaluate(frames) > 5
    assert shown(page)[0] == "sft-trainer-tokenizer-argument-removed"
    assert page.input_value("#paste textarea") == ""


def test_a_new_log_takes_the_place_of_one_that_is_being_read(box):
    page, _ = box
    endless = gzip.compress(b"step 1\n" * 1_000_000) * 300
    page.set_input_files("#paste input", {"name": "log.gz", "mimeType": "", "buffer": endless})
    page.wait_for_selector("#paste[data-state=reading]")
    assert answers(page, OLD_SPELLING) == ["training-arguments-removed-in-v5"]


def test_a_site_that_was_built_without_python_says_so(browser, site, tmp_path):
    shutil.copytree(site, tmp_path / "site", ignore=shutil.ignore_patterns("pyodide", "incidents"))
    with visiting(browser, tmp_path / "site") as (page, _):
        page.goto("knowledge/paste/")
        assert answers(page, TOKENIZER) == []
        assert "Python could not run" in page.inner_text("#paste [role=status]")


def first_result(page, query):
    """Where Enter leads."""
    page.fill(".md-search__input", "")
    page.wait_for_selector(".md-search-result__link", state="detached")
    page.fill(".md-search__input", query)
    page.wait_for_selector(".md-search-result__link")
    script = """links => links.map(link => [link.firstElementChild.dataset.mdScore, link.href])
        .sort(([a], [b]) => b - a)[0][1]"""
    return page.eval_on_selector_all(".md-search-result__link", script).split("/", 3)[3]


def test_searches_find_their_pages(page):
    page.goto("knowledge/")
    wanted = {
        "install": "install/",
        "quickstart": "first-model/",
        "add an incident": "first-incident/",
        "--max-tokens-per-gpu": "arguments/#max_tokens_per_gpu",
        "learning rate": "arguments/#learning_rate",
        "out of memory": "out-of-memory/#when-a-run-is-out-of-memory",
        "lora_r": "arguments/#lora_r",
        "aimv2": "incidents/vllm-registers-aimv2-twice/",
        "my GRPO run hangs": "incidents/run-hangs-without-an-error/",
        "data is refused": "knowledge/by-symptom/#the-data-is-refused-or-misread",
    }
    assert {query: first_result(page, query) for query in wanted} == wanted
    assert not page.workers[1:], "a search for words does not download Python"


def test_an_error_in_the_search_box_leads_to_its_page(page):
    page.goto("knowledge/")
    paste(page, ".md-search__input", traceback("app.py", "main", "ZebraError: the dataset has no stripes"))
    page.wait_for_selector(".recognised :text('not on record')")
    page.fill(".md-search__input", 'File "/srv/train.py", line 41, in <module> aimv2')
    page.wait_for_selector(".md-search-result__link[href*='vllm-registers-aimv2-twice']")
    page.fill(".md-search__input", OLD_SPELLING)
    page.wait_for_selector(".recognised a[href*='training-arguments-removed-in-v5']")
    paste(page, ".md-search__input", TOKENIZER)
    page.wait_for_selector(".recognised a[href*='sft-trainer-tokenizer']")
    page.keyboard.press("Enter")
    page.wait_for_url("**/incidents/sft-trainer-tokenizer-argument-removed/")


def listed(page):
    script = "links => links.filter(link => link.checkVisibility()).map(link => link.pathname.split('/').at(-2))"
    return set(page.eval_on_selector_all("td[data-label=Incident] > a", script))


def test_filters(page, repository):
    live, ledger = [record for record in repository.records.values() if record.live], Ledger(repository)
    page.goto("knowledge/by-symptom/")
    page.select_option("[name=library]", "trl")
    assert listed(page) == {each.slug for each in live if "trl" in each.affects}
    for library, version in [("trl", "0.16"), ("trl", "0.15.2"), ("transformers", "4.57.1"), ("transformers", "5.0.0")]:
        page.select_option("[name=library]", library)
        page.fill("[name=version]", version)
        assert listed(page) == {each.slug for each in live if each.covers(library, version)}
    page.fill("[name=from]", "4.57")
    brought = {each.slug for each in live if each.covers("transformers", "5") > each.covers("transformers", "4.57")}
    page.reload()
    assert f"{len(brought)} of {len(live)} incidents" in page.inner_text(".filters output")
    assert listed(page) == brought != set()

    page.goto("knowledge/by-library/")
    page.select_option("[name=status]", "fixed-upstream")
    page.select_option("[name=evidence]", "reproduced")
    fixed = {each.slug for each in live if each.status == "fixed-upstream" and ledger.evidence(each) == "reproduced"}
    assert listed(page) == fixed != set()
    page.select_option("[name=library]", "peft")
    assert page.locator("article h2:visible").evaluate_all("all => all.map(each => each.id)") == ["peft"]


def test_the_compatibility_table_keeps_its_header_and_explains_its_words(page):
    page.goto("knowledge/compatibility/")
    assert "stale: the test or the fix has changed" in page.inner_text("article")
    page.locator("tbody tr").nth(120).scroll_into_view_if_needed()
    top = page.locator("th", has_text="oldest").bounding_box()["y"]
    assert top == pytest.approx(page.locator(".md-header").bounding_box()["height"], abs=2)
    assert page.evaluate(OVERFLOWING) == []


def test_nothing_overflows_on_a_phone(browser, site):
    paths = [
        path.parent.relative_to(site) for path in [*site.glob("*/index.html"), *site.glob("knowledge/*/index.html")]
    ]
    assert {"arguments", "old-spellings", "knowledge/compatibility"} <= set(map(str, paths))
    with visiting(browser, site, width=390) as (page, _):
        page.route("**/search_index.json", lambda route: None)  # indexing is most of the cost of a page
        for path in [*paths, "incidents/sft-trainer-tokenizer-argument-removed"]:
            page.goto(f"{path}/")
            assert (path, page.evaluate(OVERFLOWING)) == (path, [])


def test_another_repositorys_site_has_the_box_and_the_filters(browser, toy, hub):
    toy.add_for_a_site()
    toy.record("prefixes", affects=[{"trl": "==0.9.*,!=0.9.3"}, {"trl": "~=1.2.3"}])
    assert hub("incidents", "site").status == 0
    with visiting(browser, toy.root / "incidents-site") as (page, _):
        page.goto("")
        page.click("article a:text('by library')")
        page.select_option("[name=library]", "trl")
        record = Repository(toy.root).record("prefixes")
        for version in ["0.8.9", "0.9", "0.9.3", "0.9.4", "0.10", "1.2.2", "1.2.3", "1.2.30", "1.3"]:
            page.fill("[name=version]", version)
            assert (version, "prefixes" in listed(page)) == (version, record.covers("trl", version))
        page.goto("knowledge/paste/")
        assert answers(page, TOKENIZER)[0] == "sft-trainer-tokenizer-argument-removed"
        assert not page.locator("#paste a").count()  # it is our record, and has no page here
        assert answers(page, MARKUP) == ["marked-up"]
        assert not page.locator("#paste :is(img, b)").count()
        page.click("#paste a")
        assert page.inner_text("h1").startswith(MARKUP.replace("`", ""))
