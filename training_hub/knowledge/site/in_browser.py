"""The paste box's `diagnose`. It runs in the visitor's browser, from the zip that `box.program` makes."""

import json
from pathlib import Path

from training_hub.knowledge.logs import UNREADABLE, unpacked
from training_hub.knowledge.matching import Known, Matcher
from training_hub.knowledge.unexplained import last_error, suggested_command


class Box:
    def __init__(self, known_file: str) -> None:
        stored = json.loads(Path(known_file).read_bytes())
        self._matcher = Matcher([Known(*record) for record in stored["records"]])
        self._pages = set(stored["pages"])

    def answer(self, log_file: str) -> str:
        """As JSON."""
        try:
            with Path(log_file).open("rb") as file:
                matches, tail = self._matcher.diagnose(unpacked(file))
        except UNREADABLE as error:
            return json.dumps({"problem": f"That can't be read as a log: {error}."})
        found = [match._asdict() | {"hasPage": match.slug in self._pages} for match in matches]
        return json.dumps({"matches": found, "error": last_error(tail), "command": suggested_command(tail)})
