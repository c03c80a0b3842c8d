"""The report, in a real browser, on a workdir whose files are written here."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import Select

from tests.helpers import noise
from var_jax.data.record import Query, Record
from var_jax.errors import UserError
from var_jax.evaluation.benchmark import marked
from var_jax.evaluation.scores import summarise
from var_jax.reporting import charts, examples
from var_jax.reporting.terminal import outline
from var_jax.storage import Path
from var_jax.trajectory.reply import ROOT, Box, Rejection, Role, Stop, Vertex
from var_jax.trajectory.text import reply_at
from var_jax.workflows import claim
from var_jax.workflows import workdir as files
from var_jax.workflows.assistant import Answer
from var_jax.workflows.evaluation import tasks, thumbnails
from var_jax.workflows.evaluation.answering import said_of
from var_jax.workflows.report import write_report
from var_jax.workflows.settings import RunSettings

pytestmark = pytest.mark.xdist_group("browser")
MARKUP = '</script><!-- <img src=x onerror="document.title=1"> {{ 7*7 }} &amp;'
IMAGE, GOLD, ELSEWHERE = noise(200, 100), Box(20, 10, 120, 60), Box(150, 50, 190, 90)
BACKTRACKED = [
    ROOT,
    Vertex(Role.PERCEPTION, 0, 1, ("a dog", ELSEWHERE), rejection=Rejection("geometric", f"too far {MARKUP}")),
    Vertex(Role.PERCEPTION, 0, 1, (MARKUP, GOLD)),
    Vertex(Role.NODE, 2, 2, ("it barks",)),
    Vertex(Role.BACKTRACK, 3, 3, ("01",)),
    Vertex(Role.ANSWER, 2, 2, ("cat",)),
]


def reply(index):
    """One in 500 backtracks, and one in 4 is wrong."""
    straight = [ROOT, BACKTRACKED[2], Vertex(Role.ANSWER, 1, 2, ("dog" if index % 4 == 1 else "cat",))]
    vertices = BACKTRACKED if index % 500 == 0 else straight
    return reply_at(vertices, len(vertices) - 1, Stop.DONE)


def write_run(folder, items):
    workdir, query = Path(folder), lambda index: Query(f"What is {index}? {MARKUP}", (IMAGE,), name=f"item {index}")
    task = tasks.of_records(
        "", [Record(query(index), "cat", (GOLD,), extras={"suite": MARKUP}) for index in range(items)]
    )
    lines = marked(task.benchmark, task.items, [said_of(reply(index)) for index in range(items)], None)
    claim.write_config(workdir, "train", RunSettings())
    (folder / "predictions").mkdir()
    for row, some in {"base": [line | {"correct": False} for line in lines], "var": lines}.items():
        files.predictions_file(workdir, row).write_text("".join(json.dumps(line) + "\n" for line in some))
        thumbnails.keep(task, some, 1, files.thumbnails_file(workdir, ""))
    files.write_json(workdir / "results.json", {"var": summarise(lines)})
    steps = [
        {"stage": "grpo", "step": step + 1, "loss": None if step == 3 else 1 / (step + 1), "reward": 2}
        for step in range(9)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in steps))
    return write_report(folder)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("run"), 10_000)


@pytest.fixture
def page(browser, report):
    browser.get(f"file://{report}")
    yield lambda selector: browser.find_elements("css selector", selector)
    assert not browser.get_log("browser")


def test_it_is_small_and_loads_nothing_for_ten_thousand_items(report, page, browser):
    assert report.stat().length < 1.1 * examples.MAX_BYTES and len(page("#list button")) <= examples.MAX_EXAMPLES
    assert not browser.execute_script("return performance.getEntriesByType('resource').length")
    assert "0.750" in page("table")[0].text and [each.text for each in page(".charts b")] == [
        "GRPO: reward",
        "GRPO: loss",
    ]


def test_filters_count_every_item_and_list_only_their_own(page):
    assert [each.text for each in page("[data-filter]")] == [
        "all 10,000",
        "right 7,500",
        "wrong 2,500",
        "backtracked 20",
    ]
    page("[data-filter=backtracked]")[0].click()
    assert len(page("#list button")) == 20
    page("[data-filter=wrong]")[0].click()
    assert page("#list .wrong") and not page("#list .right") and page("#example dd")[0].text == "dog"
    page("[data-filter=all]")[0].click()
    page("#find")[0].send_keys("item 1500")
    Select(page("#set")[0]).select_by_visible_text("base")
    assert page("#example h3")[0].text.startswith("What is 1500?") and page("#example dd.wrong")


def test_the_tree_greys_what_was_abandoned_and_a_vertex_lights_its_boxes(page, browser):
    page("[data-filter=backtracked]")[0].click()
    root, rejected, kept, node, back, answer = page(".vertex")
    assert page(".abandoned") == [rejected, node, back]
    assert "Rejected by geometric: too far" in rejected.text and "goes back to depth 1" in back.text
    assert root.rect["y"] < rejected.rect["y"] == kept.rect["y"] < node.rect["y"] == answer.rect["y"] < back.rect["y"]
    assert not page(".lit") and len(page(".box.gold")) == len(page(".box.predicted")) == 1

    ActionChains(browser).move_to_element(rejected).perform()
    ((image,), (lit,)) = page(".pictures image"), page(".lit")
    centre = [
        (lit.rect[at] + lit.rect[side] / 2 - image.rect[at]) / image.rect[side]
        for at, side in (("x", "width"), ("y", "height"))
    ]
    assert centre == pytest.approx([170 / 200, 70 / 100], abs=0.01)
    ActionChains(browser).move_to_element(answer).perform()
    assert not page(".lit")


def test_text_stays_text(page, browser):
    page("[data-filter=backtracked]")[0].click()
    for selector in ("#example h3", ".kept.perception", ".verdict", "thead"):
        assert MARKUP in page(selector)[0].text
    assert not page("img") and browser.title.startswith("run")


def test_a_run_that_is_still_going_has_its_curves(browser, tmp_path):
    with pytest.raises(UserError, match="holds no run"):
        write_report(tmp_path)
    claim.write_config(Path(tmp_path), "train", RunSettings())
    (tmp_path / "metrics.jsonl").write_text('{"stage": "cold_start", "step": 1, "loss": 2}\n{"stage": "co')
    browser.get(f"file://{write_report(tmp_path)}")
    assert "Cold start: 1 of 140 steps" in browser.find_element("tag name", "body").text
    assert len(browser.find_elements("tag name", "circle")) == 1 and not browser.get_log("browser")


def test_a_reply_shows_itself_in_a_notebook_and_on_its_images(browser, tmp_path):
    answer = Answer(**vars(reply(0)), prompt_ids=[], query=Query(MARKUP, (IMAGE, noise(50, 150))))
    (tmp_path / "notebook.html").write_text(answer._repr_html_())
    browser.get(f"file://{tmp_path}/notebook.html")
    browser.switch_to.frame(0)
    assert (
        browser.find_element("tag name", "h3").text == MARKUP
        and len(browser.find_elements("class name", "vertex")) == 6
    )
    drawn = answer.with_boxes()
    rows, columns = np.nonzero((np.asarray(drawn)[:100, :200] != np.asarray(IMAGE)).any(-1))
    assert drawn.size == (250, 150) and (columns.min(), rows.min(), columns.max(), rows.max()) == tuple(GOLD)


def test_the_terminal_draws_forks():
    lines = [line.partition(":")[0] for line in outline(reply(0).to_json()["tree"]).splitlines()]
    assert lines == ["x ├─ perception", "  └─ perception", "x    ├─ node", "x    │  backtrack", "     └─ answer"]


def test_a_thumbnail_is_upright_and_has_none_of_the_photographs_metadata():
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "my camera"
    noise(960, 480).save(photograph := io.BytesIO(), "JPEG", exif=exif, comment="my house")
    made = examples.thumbnail(photograph.getvalue())
    content = base64.b64decode(made["url"].partition(",")[2])
    assert (made["width"], made["height"], Image.open(io.BytesIO(content)).size) == (480, 960, (240, 480))
    assert b"my camera" not in content and b"my house" not in content


def test_a_curve_lies_where_its_axes_say():
    seeds = [
        {"stage": "grpo", "step": step, "reward": step / 10 + offset} for offset in (-1, 1) for step in (10, 20, 40)
    ]
    (chart,) = charts.charts({"grpo": {"": seeds}})
    across, up = ({label: place for place, label in ticks} for ticks in (chart.x_ticks, chart.y_ticks))
    assert chart.lines[0].points == [(across[f"{step}0"], up[f"{step}"]) for step in (1, 2, 4)]
