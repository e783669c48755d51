import pytest
from script_corpus import CORPUS, check


@pytest.mark.parametrize("name", CORPUS)
def test_a_script_behaves_as_under_python(tmp_path, name):
    check(tmp_path, CORPUS[name])
