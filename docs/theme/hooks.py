"""An MkDocs hook that adds the reference of arguments."""

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from training_hub.settings.reference import reference_markdown


def on_files(files: Files, config: MkDocsConfig) -> None:
    files.append(File.generated(config, "arguments.md", content=reference_markdown()))
