import re
from pathlib import Path

import pytest

from tests.helpers import finish, launch
from tests.runs import metrics_of


@pytest.mark.slow
def test_the_functions_and_the_config_in_the_manual_run(tmp_path):
    page = (Path(__file__).parents[1] / "docs/extending.md").read_text()
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(code)
    finish(
        launch("train", "--config=my_config.py", "--config.grpo.rewards.small_boxes=2", "--workdir=run", cwd=tmp_path)
    )
    last = metrics_of(tmp_path / "run")[-1]
    weighed = sum(last[f"reward/{name}"] for name in ("acc", "fmt", "sem", "geo")) + 2 * last["reward/small_boxes"]
    assert last["reward"] == pytest.approx(weighed) and "clipped" not in last
