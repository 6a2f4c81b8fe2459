"""A site for anyone's records, with no MkDocs set-up of their own."""

import importlib.util
import logging
import tempfile
from pathlib import Path

from training_hub.errors import ArgumentError
from training_hub.knowledge.repository import Repository

HERE = Path(__file__).parent


def build_site(repository: Repository, output: Path) -> None:
    if importlib.util.find_spec("material") is None:
        raise ArgumentError("A site is built with Material for MkDocs. Run `pip install mkdocs-material`.")
    is_taken = output.exists() and not (output.is_dir() and not any(output.iterdir()))
    if is_taken and not (output / "theme/diagnose.zip").is_file():
        raise ArgumentError(f"{output} is not an earlier site, and a build would empty it. Choose another --output.")
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    logging.getLogger("mkdocs").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as no_manual:
        config = load_config(
            str(HERE / "mkdocs.yml"),
            site_name="Incidents",
            site_description="Known faults: what you see, why it happens and what to do",
            docs_dir=no_manual,
            site_dir=str(output.absolute()),
            hooks=[str(HERE / "hooks.py")],
            extra={"repository": str(repository.root)},
        )
        build(config)
    (output / ".gitignore").write_text("*\n")
