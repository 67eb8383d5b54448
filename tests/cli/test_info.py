from types import SimpleNamespace

import torch

from dfnets._native import modules
from dfnets.cli import main
from dfnets.ops import available_instruction_sets


def test_info_names_and_checks_every_backend(capsys):
    assert main(["info", "--check"]) == 0
    printed = capsys.readouterr().out
    assert "cpu backend: native" in printed
    assert f"threads: {torch.get_num_threads()}" in printed
    assert all(printed.count(f"cpu {name} ") == 4 for name in available_instruction_sets())


def test_the_check_notices_a_wrong_kernel(refused, monkeypatch):
    kernel = modules["cpu"].feedback_filter
    monkeypatch.setattr(
        modules["cpu"], "feedback_filter", lambda a, *r: kernel((*a[:5], 2, *a[6:]), *r)
    )
    assert "disagrees with the reference" in refused("info", "--check")


def test_an_unknown_command_lists_the_known_ones(refused):
    assert "validate" in refused("train")


def test_a_cuda_module_without_a_gpu_is_not_called_native(capsys, monkeypatch):
    monkeypatch.setitem(modules, "cuda", SimpleNamespace(architectures="90"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["info"]) == 0
    assert "cuda backend: reference, since torch finds no GPU" in capsys.readouterr().out
