"""The docs' examples that need another library run."""

import doc_examples
import pytest
from support import BUILD, run, run_python


def blocks(language):
    return {
        name: code
        for peer in doc_examples.PEERS
        for name, code in doc_examples.examples(language, peer)
    }


@pytest.mark.parametrize("name", blocks("python"))
def test_python_example(name, monkeypatch):
    # torch's wheel for CUDA warns, as it compiles, that the machine has no GPU.
    monkeypatch.setenv("TORCH_LOGS", "-torch.utils.cpp_extension")
    # The oldest torch's compiler uses what that torch has deprecated.
    code = blocks("python")[name]
    assert run_python("-W", "ignore:`torch.jit", "-c", code) == ""


@pytest.mark.parametrize("name", blocks("cpp"))
def test_cpp_example(name):
    if name.startswith("docs_"):
        run(BUILD / "docs" / name)
    else:
        assert any(f"import {name}" in code for code in blocks("python").values())


@pytest.mark.parametrize("peer", doc_examples.PEERS)
def test_each_adapter_has_an_example(peer):
    assert list(doc_examples.examples("cpp", peer))
