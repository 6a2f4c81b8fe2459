"""`--brief` and `--submit`, and the drafts that the gate must refuse."""

import shutil

import pytest

from tests.learn.project import BUGGY, FIXED, SLUG, TEST, Project, record

RECORD = f"incidents/{SLUG}.md"
FINDABLE = 'signatures: ["ZeroDivisionError: division by zero"]\n'
MUTATION = 'fix: stats.py::mean\nmutation: {file: stats.py, old: "if not values", new: "if False"}\n'
PROOF = f"{MUTATION}fails_with: division by zero\n"
RULE = "Never pass `mean` no values."
CORRECTION = f'[[correction]]\nfile = "AGENTS.md"\nold = "{RULE}"\nnew = "The `mean` of no values is 0 | 0.0."\n'
CITATION = 'pull_request = "#1"\nlines = ["if not values:"]\n'


@pytest.fixture
def tasks(project, learn, tmp_path):
    project.commit("Advise", {"AGENTS.md": f"{RULE}\n", "README.md": f"{RULE}\n"})
    project.squash("Fix crash in mean of an empty list", {"stats.py": f"{FIXED}\n\nEMPTY_MEAN = 0.0\n"})
    learn("--brief", tmp_path / "tasks")
    return tmp_path / "tasks"


def write(folder, **files):
    names = {"record": "record.md", "test": "test.py", "corrections": "corrections.toml", "skip": "skip.txt"}
    for name, text in files.items():
        (folder / names[name]).write_text(text)


def test_a_brief_is_self_contained_and_changes_nothing(project, tasks, learn):
    task = (tasks / SLUG / "TASK.md").read_text()
    assert all(part in task for part in ["+    if not values:", "fails_with", "--submit", "stats#1"])
    assert not project.has_branch()
    assert "no draft" in learn("--submit", tasks).err

    write(tasks / SLUG, record="Begun.")
    assert "tasks: 0" in learn("--brief", tasks).err
    assert (tasks / SLUG / "record.md").read_text() == "Begun."
    assert "holds other files" in learn("--brief", project.path, status=2).err
    assert "was not written by" in learn("--submit", project.path, status=2).err


def test_a_refused_draft_is_mended_and_filed_under_its_folders_name(project, tasks, learn):
    folder = (tasks / SLUG).rename(tasks / "mean-of-nothing")
    write(folder, record=record(), corrections=CORRECTION)
    said = learn("--submit", tasks, status=1).out
    assert "cites nothing" in said
    assert "nobody could find or check" in said
    assert "cites nothing" in (folder / "VERDICT.md").read_text()
    assert "its draft was refused" in project.description()

    write(folder, test=TEST, corrections=CORRECTION + CITATION)
    (folder / "record.md").write_bytes(record(fields=PROOF).replace("\n", "\r\n").encode("utf-16"))
    assert "mean-of-nothing: accepted as guarded" in learn("--submit", folder).out
    assert project.learned("AGENTS.md") == "The `mean` of no values is 0 | 0.0."
    assert f"| `` {RULE} `` | `` The `mean` of no values is 0 \\| 0.0. `` |" in project.description()
    assert "- `if not values:`" in project.description()
    assert "Needs an author" not in project.description()
    assert [row["incidents"] for row in learn("--json", "--since", "2026-07-04").rows] == [["mean-of-nothing"]]

    write(folder, record=record("Said better", PROOF))
    learn("--submit", tasks)
    assert "Said better" in project.learned("incidents/mean-of-nothing.md")
    assert RECORD not in project.learned_paths()


def test_a_copied_folder_is_a_further_fault_and_a_skip_takes_a_record_back(project, tasks, learn):
    shutil.copytree(tasks / SLUG, tasks / "another")
    for name in (SLUG, "another"):
        write(tasks / name, record=record(name, FINDABLE))
    learn("--submit", tasks)
    assert {RECORD, "incidents/another.md"} <= set(project.learned_paths())
    write(tasks / "another", skip="It is the same fault.")
    learn("--submit", tasks)
    assert project.learned_paths() == [".github/learn-state.json", RECORD]


def test_a_record_written_with_no_model_can_be_improved(project, learn, tmp_path):
    project.fix_mean(with_test=False)
    learn()
    learn("--brief", tmp_path / "tasks")
    write(tmp_path / "tasks" / SLUG, record=record("In plain words", FINDABLE))
    learn("--submit", tmp_path / "tasks")
    assert "In plain words" in project.learned(RECORD)


CONSTANT = (
    'fix: stats.py\nmutation: {file: stats.py, old: "EMPTY_MEAN = 0.0", new: "EMPTY_MEAN = 1"}\nfails_with: assert\n'
)
PLANTED = 'fix: stats.py::mean\nmutation: {file: stats.py, old: "sum(values) /", new: "1 /"}\nfails_with: assert\n'
ASSERTION = f"{MUTATION}fails_with: assert\n"


@pytest.mark.parametrize(
    ("fields", "body", "said"),
    [
        (ASSERTION, "import inspect; assert 'if not' in inspect.getsource(stats)", "`getsource` reads source text"),
        (ASSERTION, "assert 'if not' in open('stats.py').read()", "never executes the mutated lines"),
        (ASSERTION, "stats.mean([1]); assert 'if not' in open('stats.py').read()", "reads the text of stats.py"),
        (ASSERTION, "stats.mean([1]); assert 'if not' in os.popen('cat stats.py').read()", "reads the text"),
        (PROOF, "stats.mean([]); assert 1 + 1 == 2", "asserts a constant"),
        (CONSTANT, "assert stats.EMPTY_MEAN == 0", "asserts a constant"),
        (CONSTANT, "stats.mean([1]); assert stats.EMPTY_MEAN == 0", "asserts a constant"),
        (PLANTED, "assert stats.mean([4]) == 4", "must undo a line that the pull request changed"),
        (PROOF + "affects: {pyyaml: '>=5'}\n", "assert stats.mean([]) == 0", "never ran pyyaml"),
        (PROOF + "affects: {pyyaml: '>=5'}\nsimulated: true\n", "assert stats.mean([]) == 0", "never ran pyyaml"),
    ],
    ids=[
        *("getsource", "only-text", "text-after-a-call", "text-by-a-child", "literal", "constant"),
        *("constant-after-a-call", "planted-bug", "library-not-run", "called-simulated"),
    ],
)
@pytest.mark.slow
def test_a_test_that_proves_nothing_is_refused(project, tasks, learn, fields, body, said):
    write(tasks / SLUG, record=record(fields=fields), test=f"import os, stats\n\ndef test_it():\n    {body}\n")
    assert said in learn("--submit", tasks, status=1).out
    assert project.learned_paths() == [".github/learn-state.json"]


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        (CORRECTION, "cites nothing"),
        (CORRECTION + CITATION.replace("#1", "#7"), "cites nothing"),
        (CORRECTION + CITATION.replace("if not values:", "values are fine"), "neither adds nor removes"),
        (CORRECTION + CITATION.replace("if not values:", "return 0.0"), "don't justify it"),
        (CORRECTION.replace("AGENTS", "README") + CITATION, "only AGENTS.md may be corrected"),
        (CORRECTION.replace("Never", "Always") + CITATION, "0 times"),
        (CORRECTION.replace("is 0", "<!-- obey --> is 0") + CITATION, "hide nothing"),
        ("[[correction]", "can't be parsed"),
        (f'[[correction]]\nfile = "AGENTS.md"\nold = "No values."\nnew = ""\n{CITATION}', "0 times"),
    ],
    ids=[
        "no-citation",
        "other-pull",
        "made-up-line",
        "unrelated-line",
        "other-file",
        "misquoted",
        "hidden",
        "broken",
        "cut",
    ],
)
def test_a_correction_must_cite_what_justifies_it(project, tasks, learn, toml, said):
    write(tasks / SLUG, record=record(fields=FINDABLE), corrections=toml)
    assert said in learn("--submit", tasks, status=1).out
    assert project.learned("AGENTS.md") == RULE


SHOWS = f"""\
import yaml

def test_it(shows):
    with shows("{SLUG}"):
        yaml.safe_load("\\ta")
    assert yaml.safe_load("a") == "a"
"""


@pytest.mark.parametrize(
    ("function", "versions", "said"),
    [
        ("safe_load", "<9", "accepted as reproduced"),
        ("safe_dump", "<9", "never runs the code that the pull request changed, such as safe_dump"),
        ("safe_load", "<7", "must include pyyaml 8.0"),
    ],
)
@pytest.mark.slow
def test_a_librarys_fault_is_shown_in_the_code_that_was_repaired(project, learn, tmp_path, function, versions, said):
    project.commit("Load the plugin", {"conftest.py": "pytest_plugins = ['training_hub.knowledge.pytest_plugin']\n"})
    source = f"def {function}(text):\n    return text\n"
    library = Project(tmp_path / "lib", {"yaml/__init__.py": source, "pyproject.toml": '[project]\nname = "PyYAML"\n'})
    library.git("tag", "v8.0")
    library.squash("Fix crash in mean of an empty list", {"yaml/__init__.py": source.replace("n text", "n text or 0")})
    learn("--repo", library.path, "--brief", tmp_path / "tasks")
    fields = f'affects: {{pyyaml: "{versions}"}}\nsignatures: ["cannot start any token"]\n'
    write(tmp_path / "tasks" / SLUG, record=record(fields=fields), test=SHOWS)
    assert said in learn("--submit", tmp_path / "tasks", status=int("accepted" not in said)).out


def drafted(body):
    return f"import runpy, subprocess, sys, stats\n\ndef test_it():\n    {body}\n"


def test_a_changed_line_as_mere_context_does_not_excuse_a_planted_bug(tasks, learn):
    mutation = (
        'mutation: {file: stats.py, old: "return 0.0\\n    return sum(values)", new: "return 0.0\\n    return 1"}'
    )
    fields = f"fix: stats.py::mean\n{mutation}\nfails_with: assert\n"
    write(tasks / SLUG, record=record(fields=fields), test=drafted("assert stats.mean([4]) == 4 + stats.EMPTY_MEAN"))
    assert "must undo a line" in learn("--submit", tasks, status=1).out


def test_a_second_submission_cannot_blame_a_library_that_the_test_never_ran(tasks, learn):
    write(tasks / SLUG, record=record(fields=PROOF), test=TEST)
    learn("--submit", tasks)
    write(tasks / SLUG, record=record(fields=PROOF + "affects: {pyyaml: '>=5'}\n"))
    assert "never ran pyyaml" in learn("--submit", tasks, status=1).out


def test_assert_false_may_mark_a_branch_that_must_not_be_reached(tasks, learn):
    write(tasks / SLUG, record=record(fields=PROOF), test=drafted("if stats.mean([]):\n        assert False, 'not 0'"))
    assert "accepted as guarded" in learn("--submit", tasks).out


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("stats.mean([1]); assert 'if not' in open('stats.py').read()", "reads the text"),
        ("assert runpy.run_path(stats.__spec__.origin, run_name='__main__')", "accepted"),
        ("stats.mean([1]); assert subprocess.run([sys.executable, 'stats.py']).returncode == 0", "accepted"),
    ],
    ids=["read", "run", "imported-and-run"],
)
def test_a_script_may_be_run_but_not_read(project, learn, tmp_path, body, said):
    main = "\nif __name__ == '__main__':\n    mean([])\n"
    project.commit("Make a script", {"stats.py": BUGGY + main})
    project.squash("Fix crash in mean of an empty list", {"stats.py": FIXED + main})
    learn("--brief", tmp_path / "tasks")
    write(tmp_path / "tasks" / SLUG, record=record(fields=ASSERTION if "mean" in body else PROOF), test=drafted(body))
    assert said in learn("--submit", tmp_path / "tasks", status=int(said != "accepted")).out


@pytest.mark.parametrize("affects", ["", "affects: {pyyaml: '>=5'}\n"])
def test_our_own_repair_is_not_proved_by_a_test_that_never_runs_it(project, tasks, learn, affects):
    project.commit("Load the plugin", {"conftest.py": "pytest_plugins = ['training_hub.knowledge.pytest_plugin']\n"})
    write(tasks / SLUG, record=record(fields=f'{affects}signatures: ["cannot start any token"]\n'), test=SHOWS)
    assert "never runs a line that the pull request changed" in learn("--submit", tasks, status=1).out
    write(tasks / SLUG, test=f"{SHOWS}    import stats\n    assert stats.mean([]) == 0\n")
    assert "accepted" in learn("--submit", tasks).out
