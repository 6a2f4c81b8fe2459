"""MkDocs hooks: add the generated pages, work out the navigation, and keep a record's text from becoming markup."""

import html
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from markdown import Extension, Markdown
from markdown.treeprocessors import Treeprocessor
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import get_plugin_logger
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from training_hub.errors import TrainingHubError
from training_hub.knowledge.repository import Repository
from training_hub.knowledge.site import box
from training_hub.knowledge.site.filters import filters_json
from training_hub.knowledge.site.indexes import INDEXES, generated_pages, llms_txt

HERE = Path(__file__).parent
PASTE_PAGE = "knowledge/paste.md"
# The search ranks a page of the manual above an incident with the same words, and both above a list that repeats them.
MANUAL_BOOST, LIST_BOOST = 3, 0.5

_TO_OVERVIEW = (
    '<!doctype html><meta http-equiv="refresh" content="0; url=knowledge/"><a href="knowledge/">Incidents</a>'
)

log = get_plugin_logger("training-hub")


class LabelledCells(Treeprocessor):
    """A phone shows a wide table's rows as cards, in which each cell needs its column's name."""

    def run(self, root: Element) -> None:
        for table in root.iter("table"):
            names = ["".join(cell.itertext()).strip() for cell in table.iter("th")]
            for row in table.iter("tr"):
                for name, cell in zip(names, row.iter("td"), strict=False):
                    cell.set("data-label", name)


class Tables(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.treeprocessors.register(LabelledCells(md), "labelled_cells", -1)  # once escapes are undone


class PlainLinks(Treeprocessor):
    """Only a web address or another page can be linked to."""

    def run(self, root: Element) -> None:
        for link in root.iter("a"):
            if not re.fullmatch(r"https?://.*|[\w./#-]*", link.get("href", "")):
                link.tag, link.attrib = "span", {}


class RecordText(Extension):
    """Records are drafted from strangers' pull requests. On their pages, HTML is text and no image is fetched."""

    enabled = False

    def extendMarkdown(self, md: Markdown) -> None:
        if self.enabled:
            md.preprocessors.deregister("html_block")
            for name in ("html", "image_link", "image_reference", "short_image_ref"):
                md.inlinePatterns.deregister(name)
            md.treeprocessors.register(PlainLinks(md), "plain_links", 1)


_record_text = RecordText()
_titles: dict[str, str] = {}


def on_config(config: MkDocsConfig) -> None:
    config.markdown_extensions += [_record_text, Tables()]


def on_files(files: Files, config: MkDocsConfig) -> None:
    repository = Repository(Path(config.extra.get("repository") or Path(config.config_file_path).parent))
    if repository.problems:
        raise SystemExit("\n".join(problem.describe(repository.root) for problem in repository.problems))
    _titles.clear()
    _titles.update({f"incidents/{slug}.md": record.title for slug, record in repository.records.items()})

    texts = {file.src_uri: file.content_string for file in files.documentation_pages()}
    tabs = _tabs(texts)
    manual = {path: _title(texts[path]) or path for paths in tabs.values() for path in paths}
    for path, markdown in generated_pages(repository).items():
        files.append(File.generated(config, path, content=markdown))
    files.append(File.generated(config, PASTE_PAGE, abs_src_path=str(HERE / "paste.md")))
    overview, *lists = ({name: path} for path, name in INDEXES.items())
    config.nav = [{name: paths} for name, paths in tabs.items()]
    config.nav.append({"Incidents": [overview, {"Paste a log": PASTE_PAGE}, *lists]})
    if not files.get_file_from_path("index.html") and "index.md" not in manual:
        files.append(File.generated(config, "index.html", content=_TO_OVERVIEW))
    for path in config.extra.get("keywords", {}).keys() - manual.keys():
        log.warning("extra.keywords names %s, which is no page.", path)

    sections = {"Manual": manual, "Indexes": INDEXES, "Incidents": _titles}
    index = llms_txt(config.site_name, config.site_description or "", sections)
    files.append(File.generated(config, "llms.txt", content=index))
    _add_scripts(files, config, repository)


def _add_scripts(files: Files, config: MkDocsConfig, repository: Repository) -> None:
    assets = {path.name: path.read_bytes() for path in (HERE / "theme").iterdir()}
    assets |= {"filters.json": filters_json(repository).encode(), "diagnose.zip": box.program(repository)}
    try:
        assets |= {f"pyodide/{name}": content for name, content in box.runtime().items()}
    except TrainingHubError as error:
        log.warning("%s", error)
    # The theme has no setting for how a query is read, so ours goes in front of its search worker.
    (worker,) = (file for file in files if re.fullmatch(r"assets/javascripts/workers/search.*\.js", file.src_uri))
    worker.content_bytes = assets.pop("query.js") + worker.content_bytes
    for name, content in assets.items():
        files.append(File.generated(config, f"theme/{name}", content=content))


def _tabs(texts: dict[str, str]) -> dict[str, list[str]]:
    """A tab for each section of the front page, with the pages that it links to. The last also gets all the others."""
    tabs: dict[str, list[str]] = {}
    left = sorted(texts)
    sections = re.findall(r"^## (.+)\n((?s:.*?))(?=^## |\Z)", texts.get("index.md", ""), re.MULTILINE)
    for name, text in sections or [("Manual", texts.get("index.md", ""))]:
        linked = dict.fromkeys(["index.md", *re.findall(r"\]\(([\w./-]+\.md)", text)])
        tabs[name] = [path for path in linked if path in left]
        left = [path for path in left if path not in linked]
    tabs[name] += left
    return {name: paths for name, paths in tabs.items() if paths}


def _title(markdown: str) -> str | None:
    return next(iter(re.findall(r"^# (.+)", markdown, re.MULTILINE)), None)


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> None:
    path = page.file.src_uri
    _record_text.enabled = path in _titles or path in INDEXES
    if path in _titles:
        # The theme writes a page's title into the HTML as it is.
        page.title = page.meta["title"] = html.escape(_titles[path].replace("`", ""))
        page.meta["hide"] = ["navigation"]
    elif path == "knowledge/compatibility.md":
        page.meta["hide"] = ["toc"]
    if path in INDEXES:
        page.meta["search"] = {"boost": LIST_BOOST}
    elif path not in _titles:
        page.meta.setdefault("search", {"boost": MANUAL_BOOST})
        if keywords := config.extra.get("keywords", {}).get(path):
            page.meta["tags"] = keywords


def on_post_page(output: str, page: Page, config: MkDocsConfig) -> None:
    """Each page's Markdown is published too, for llms.txt to link to."""
    source = Path(config.site_dir, page.file.src_uri)
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text(page.markdown or "", encoding="utf-8")
