"""Markdown fits a comment on a pull request, whatever the input."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from netcap.reporters import markdown
from netcap.reporters.document import Bullets, Column, Folded, Heading, Paragraph, Table
from tests.support.commands import command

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


def test_a_long_table_says_how_much_is_left_out(tmp_path):
    save_file({f"layers.{i}.weight": np.ones(1) for i in range(3000)}, tmp_path / "m.safetensors")
    text = command("tensors", tmp_path, "--format", "markdown").stdout
    assert len(text) < 65_536
    assert f"Further rows ({3000 - text.count('.weight'):,})" in text
