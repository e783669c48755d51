"""The last release's manual and examples build and run against today's code.

Where breaks.toml lists a break, they do so once its upgrade step has been taken.
"""

import re

import pytest
import release
from its_examples import run_example
from release import BREAKS, EXAMPLES, OLD, REWORDINGS, ROOT, SOURCE, UPGRADED
from running import TABLE_TESTS, FailureError, modules_of, run_block, run_tests

PROGRAMS = release.programs(UPGRADED)
# The blocks that are no modules.
BLOCKS = [
    name
    for name in release.files_of(UPGRADED)
    if name.startswith(("manual/", "breaks/"))
    and (name not in PROGRAMS or PROGRAMS[name].module is None)
]
AFFECTED = [(name, entry) for entry in BREAKS for name in entry["affects"]]
# test_its_table.py runs the upgraded form of the others.
TESTS = {
    name
    for name, _ in AFFECTED
    if name.startswith("tests/") and name.partition("::")[0] not in TABLE_TESTS.values()
}


def run(name, form, folder):
    if name in EXAMPLES:
        return run_example(name, form, folder)
    if name.startswith("tests/"):
        return run_tests(name, form, folder)
    assert name in BLOCKS, "`affects` names what runs, and not a module"
    return run_block(name, form, folder)


@pytest.mark.parametrize("name", [*BLOCKS, *EXAMPLES, *sorted(TESTS)])
def test_it_works(name, tmp_path):
    run(name, UPGRADED, tmp_path)


def test_nothing_of_the_release_is_left_out():
    imported = {
        module
        for name in BLOCKS
        if name not in PROGRAMS
        for module in modules_of(name, OLD)
    }
    assert set(PROGRAMS) == {*imported, *EXAMPLES, *BLOCKS} & set(PROGRAMS)
    pages = [SOURCE / "README.md", *SOURCE.glob("docs/*.md")]
    text = "".join(page.read_text("utf-8") for page in pages)
    fences = re.findall(r"^```(?:c|cpp|python)$", text, re.M)
    assert len(fences) == sum(n.startswith("manual/") for n in release.files_of(OLD))
    folders = {path.name for path in SOURCE.glob("examples/*") if path.is_dir()}
    assert folders == {name.split("/")[1] for name in EXAMPLES}


@pytest.mark.parametrize(("name", "entry"), AFFECTED, ids=[n for n, _ in AFFECTED])
def test_a_break_needs_its_step(name, entry, tmp_path):
    # A test that is not found fails too, but not as these do.
    usual = r"\d+ failed" if name.startswith("tests/") else None
    with pytest.raises(FailureError, match=entry.get("fails_with", usual)):
        run(name, OLD, tmp_path)


@pytest.mark.parametrize("entry", BREAKS, ids=lambda entry: entry["affects"][0])
def test_the_changelog_tells_of_a_break(entry):
    assert set(entry) <= {"changelog", "affects", "fails_with", "files", "edit"}
    words = " ".join((ROOT / "CHANGELOG.md").read_text("utf-8").split())
    assert " ".join(entry["changelog"].split()) in words


def test_only_tests_are_changed_without_a_word_to_users():
    assert all(edit["file"].startswith("tests/") for edit in REWORDINGS)
