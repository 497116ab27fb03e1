import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize("example", ["lightning_module.py", "own_loop.py", "quick_start.py"])
def test_example_runs_and_converges(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    _, _, score_text = capsys.readouterr().out.rpartition("foreground IoU")
    assert float(score_text.split()[0]) > 0.5
