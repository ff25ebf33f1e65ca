"""Markdown fits a comment on a pull request, whatever the input."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from netcap.reporters import markdown
from netcap.reporters.document import Bullets, Column, Folded, Heading, Paragraph, Table
from tests.support.commands import command, saved
from tests.support.nets import chain

LONG = "*\N{GRINNING FACE}" * 50_000


@pytest.mark.parametrize(
    "blocks",
    [
        [Heading(LONG), Paragraph(LONG), Bullets(LONG, [LONG] * 3)],
        [Table([Column("name")] * 30, [[LONG[:200]] * 30] * 100)],
        [Folded("Passed", [Paragraph("words " * 20)] * 3000)] * 2,
    ],
    ids=["texts", "table", "blocks"],
)
def test_any_blocks_fit_and_the_first_stays(blocks):
    text = "\n".join(markdown.render([Paragraph("The verdict"), *blocks]))
    assert len(text.encode()) < 65_536
    assert text.startswith("The verdict\n")
    assert text.count("<details>") == text.count("</details>")


def test_the_verdict_comes_first_then_failures_and_the_rest_is_folded(tmp_path):
    good, bad = (saved(tmp_path, chain([[weight]]), f"m{weight}.onnx") for weight in (2, 7))
    result = command("check", good, bad, "--max", "phi=5", "--max", "mu=100", "--format", "markdown")
    shown, *folded = result.stdout.split("<details>")
    assert (result.exit_code, shown.splitlines()[0]) == (
        1,
        "**Failed. Models: 1 passed, 1 over budget, 0 could not be checked.**",
    )
    assert ("FAIL: 40% over" in shown, "m2.onnx" in shown, "| ok |" in shown) == (True, False, False)
    assert [part.count("| ok |") for part in folded] == [3, 0]
    assert command("check", good, "--max", "phi=5", "--format", "markdown").stdout.startswith("**Passed.")
    assert command("check", good, "gone", "--max", "phi=5", "--format", "markdown").stdout.startswith("**Failed.")


def test_a_failure_after_hundreds_of_passes_is_shown(tmp_path):
    paths = [saved(tmp_path, chain([[9 if i == 399 else 1]]), f"{'m' * 150}{i}.onnx") for i in range(400)]
    result = command("check", *paths, "--max", "phi=5", "--format", "markdown")
    assert (result.exit_code, len(result.stdout) < 65_536) == (1, True)
    assert "m399.onnx" in result.stdout.partition("<details>")[0]


def test_a_long_table_says_how_much_is_left_out(tmp_path):
    save_file({f"layers.{i}.weight": np.ones(1) for i in range(3000)}, tmp_path / "m.safetensors")
    text = command("tensors", tmp_path, "--format", "markdown").stdout
    assert len(text) < 65_536
    assert f"Further rows ({3000 - text.count('.weight'):,})" in text
