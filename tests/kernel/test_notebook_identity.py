"""Which state directory a kernel selects when its launcher is not a Jupyter server."""


def test_notebooks_have_separate_state_and_a_second_kernel_is_refused(start_kernel):
    first_kernel = start_kernel()
    other_notebook_kernel = start_kernel(notebook="other.ipynb")
    second_kernel = start_kernel()
    first_kernel.run_checked("%wad rule add Mine")
    assert other_notebook_kernel.run_checked("%wad rules") == "No rules.\n"
    assert "Another kernel" in second_kernel.run_cell("%wad rules").error

    first_kernel.close()
    assert "Mine" in second_kernel.run_checked("%wad rules")


def test_kernel_without_a_notebook_path_reuses_only_named_state(start_kernel):
    first_kernel = start_kernel(notebook=None)
    first_kernel.run_checked(
        "%wad rule add Anonymous\n%config Wad.name = 'nightly'\n%wad rule add Named"
    )
    first_kernel.close()

    second_kernel = start_kernel(notebook=None)
    assert second_kernel.run_checked("%wad rules") == "No rules.\n"
    output = second_kernel.run_checked("%config Wad.name = 'nightly'\n%wad rules")
    assert output == "Rules:\n  1. Named\n"


def test_nested_kernel_does_not_use_the_state_of_the_outer_notebook(start_kernel):
    kernel = start_kernel(is_cold=True)  # The nested kernel reads /proc/PID/environ of this one.
    kernel.run_checked("%wad rule add Outer")
    output = kernel.run_checked(
        "import nbclient, nbformat.v4 as v4\n"
        "cells = [v4.new_code_cell('%load_ext wad_magic'), v4.new_code_cell('%wad rules')]\n"
        "print(nbclient.execute(v4.new_notebook(cells=cells)).cells[1].outputs)"
    )
    assert "No rules." in output


def test_state_follows_a_rename_across_a_restart(kernel, start_kernel, working_directory):
    kernel.run_checked("%wad rule add Mine")
    kernel.restart(JPY_SESSION_NAME=str(working_directory / "renamed.ipynb"))
    assert "Mine" in kernel.run_checked("%load_ext wad_magic\n%wad rules")
    assert start_kernel().run_checked("%wad rules") == "No rules.\n"
