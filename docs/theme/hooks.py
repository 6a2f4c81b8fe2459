"""An MkDocs hook that adds the references of arguments and of commands."""

import argparse
from collections.abc import Iterator

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from training_hub.cli import COMMANDS, build_parser
from training_hub.settings.reference import reference_markdown


def subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    groups = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    return {name: each for group in groups for name, each in group.choices.items()}


def help_sections(parser: argparse.ArgumentParser, heading: str) -> Iterator[str]:
    yield f"{heading} `{parser.prog}`\n\n```text\n{parser.format_help()}```"
    for each in subcommands(parser).values():
        yield from help_sections(each, f"{heading}#")


def commands_markdown() -> str:
    training = [name for name, (module, _) in COMMANDS.items() if module == "train"]
    names = ", ".join(f"`{name}`" for name in training)
    blocks = [f"# Commands\n\nThe flags of {names} are the [arguments](arguments.md) of the functions."]
    for name in (name for name in COMMANDS if name not in training):
        blocks += help_sections(subcommands(build_parser(name))[name], "##")
    return "\n\n".join(blocks) + "\n"


def on_files(files: Files, config: MkDocsConfig) -> None:
    files.append(File.generated(config, "arguments.md", content=reference_markdown()))
    files.append(File.generated(config, "commands.md", content=commands_markdown()))
