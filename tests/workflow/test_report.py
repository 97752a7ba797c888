"""The report: what it gathers, and what a reader can do with it in a real browser."""

import base64
import csv
import gc
import io
import json
import os
import random
import re
import shutil
import tracemalloc
from datetime import date

import pytest
import torch
from PIL import Image

from yolo_lite.workflow.common.drawing import draw_boxes
from yolo_lite.workflow.inference import report
from yolo_lite.workflow.inference.report import Finding, Report, crop, overview

CLASSES = ["normal", "damaged", "missing"]
BOX = [120.0, 20.0, 160.0, 50.0]
PHOTO = torch.zeros(3, 100, 200, dtype=torch.uint8)
PHOTO[:, 20:50, 120:160] = 255
CROP, OVERVIEW = crop(PHOTO, BOX), overview(PHOTO)
ABOUT = {"model": "best.safetensors", "source": "line 4", "conf": 0.25, "images": 9, "failures": [], "finished": True}


def finding(file, label, score, **rest):
    return Finding(file, label, score, **{"box": BOX, "crop": CROP, "shape": (100, 200), **rest})


def many(count):
    """Photo n has the nth lowest score, and the classes take turns."""
    return [finding(f"photo{n}.jpg", n % 3, 0.25 + 0.75 * n / count) for n in range(count)]


def write(folder, findings, classes=CLASSES, empty=(), overview=OVERVIEW, **about):
    with Report(folder, classes) as gathered:
        for one in findings:
            gathered.add(one, overview)
        for file in empty:
            gathered.add_empty(file)
        gathered.write(**ABOUT | about)
    return folder / "report.html"


def stored(path):
    """The page's data and its JPEGs."""
    run, jpegs = (re.search(f'id="{id}"[^>]*>([^<]*)', path.read_text("utf-8"))[1] for id in ("run", "jpegs"))
    return json.loads(run), [base64.b64decode(line) for line in jpegs.splitlines()]


def size(jpeg):
    return Image.open(io.BytesIO(jpeg)).size


def test_a_full_page_keeps_the_surest_of_each_class_and_gives_a_rare_one_all_it_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_SHOWN", 25)
    rng = random.Random(0)
    findings = [finding(f"{n}.jpg", label, rng.random()) for n, label in enumerate([0] * 90 + [1] * 40 + [2] * 5)]
    for order in (findings, findings[::-1], rng.sample(findings, len(findings))):
        run, _ = stored(write(tmp_path, order))
        assert [kind["total"] for kind in run["classes"]] == [90, 40, 5]
        for label, room in enumerate([10, 10, 5]):
            surest = sorted((one.score for one in findings if one.label == label), reverse=True)[:room]
            assert [row["score"] for row in run["findings"] if row["label"] == label] == surest


def test_memory_stops_growing_once_the_page_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_SHOWN", 50)
    held = []
    with Report(tmp_path, CLASSES) as gathered:
        tracemalloc.start()
        for n in range(3000):  # each is surer than all before it, so each is taken in
            gathered.add(finding(f"{n}.jpg", n % 3, n / 3000), OVERVIEW)
            gathered.add_empty(f"empty{n}.jpg")
            if n in (299, 2999):
                gc.collect()  # which also empties Python's lists of spare objects
                held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert held[1] < 1.5 * held[0]


def test_a_photo_is_stored_once_and_those_of_faults_are_the_last_to_shrink(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "OVERVIEW_BYTES", len(OVERVIEW))
    run, jpegs = stored(write(tmp_path, [finding("a", 0, 0.9), finding("b", 2, 0.3), finding("a", 0, 0.8)]))
    photos = [(row["file"], size(jpegs[row["overview"]])) for row in run["findings"]]
    assert len(jpegs) == 3 + 2 and photos == [("b", (200, 100)), ("a", (50, 25)), ("a", (50, 25))]


@pytest.mark.parametrize("height, width", [(1, 1), (1080, 1920), (10_000, 10_000), (500, 200_000), (300_000, 2)])
def test_crops_and_overviews_are_small_whatever_the_photo(height, width):
    image = torch.zeros(3, 1, 1, dtype=torch.uint8).expand(3, height, width)
    for box in ([0, 0, width, height], [width, height, width, height]):
        assert 0 < torch.tensor(size(crop(image, box))).prod() < 200 * 200
    across, down = size(overview(image))
    assert across * down < 700 * 400 and abs(across * height - down * width) <= max(height, width)


@pytest.mark.parametrize("folder", ["/home/Ann O'Hara/12:30 (secret)/", "C:\\Users\\Ann Lee\\secret\\", "~/secret/"])
def test_no_local_path_is_in_the_file(tmp_path, folder):
    failures = [f"{folder}a b.jpg: cannot read: [Errno 13] denied: '{folder}a b.jpg'", "day 1/c.jpg: 8 / 16 and/or 32"]
    path = write(tmp_path, many(1), model=f"{folder}m.onnx", source=f"{folder}one, {folder}two/", failures=failures)
    run, _ = stored(path)
    assert "secret" not in path.read_text("utf-8") and str(tmp_path) not in path.read_text("utf-8")
    assert (run["model"], run["source"]) == ("m.onnx", "one, two")
    assert run["failures"] == ["a b.jpg: cannot read: [Errno 13] denied: 'a b.jpg'", failures[1]]


def test_a_full_disk_leaves_the_report_as_it_was(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = write(tmp_path, many(1)).read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"report\.html"):
        write(tmp_path, many(2))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=[*flags, "--disable-sync"])


@pytest.fixture(scope="module")
def context(browser):
    return browser.new_context(offline=True)


@pytest.fixture
def visit(context, tmp_path):
    """Writes a report and opens it. The page must run without an error, and ask for nothing from outside."""
    page, wrong = context.new_page(), []
    page.on("pageerror", lambda error: wrong.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or wrong.append(request))

    def visit(*findings_and_classes, **about):
        page.goto(write(tmp_path, *findings_and_classes, **about).as_uri())
        return page

    yield visit
    page.evaluate("localStorage.clear()")
    page.close()
    assert not wrong


def cards(page, among="#findings .card"):
    """Each card's title and file."""
    return page.locator(among).evaluate_all(
        "cards => cards.map(card => [...card.querySelector('.caption').children].slice(0, 2).map(x => x.textContent))"
    )


def files(page, among="#findings .card"):
    return [file for _, file in cards(page, among)]


def counts(page):
    return page.locator("#counts tr").evaluate_all("rows => rows.map(row => row.cells[2].textContent)")


def go_back_to_the_list(page):
    page.go_back()
    page.wait_for_selector("#viewer", state="hidden")


def test_classes_combine_and_faults_stand_out_until_the_reader_says_otherwise(visit):
    page = visit(many(6))
    assert files(page) == [f"photo{n}.jpg" for n in (5, 4, 2, 1, 3, 0)]
    assert files(page, ".card:has(.flag)") == files(page)[:4]
    page.get_by_label("normal", exact=True).uncheck()
    assert counts(page) == ["0", "2", "2"] and page.inner_text("#status") == "4 of 6 findings: 4 faults"
    page.fill("#least", "50")
    assert counts(page) == ["0", "1", "2"] and files(page) == ["photo5.jpg", "photo4.jpg", "photo2.jpg"]
    page.get_by_label("damaged is a fault").uncheck()
    page.reload()
    page.click("#faults-only")
    assert cards(page) == [["missing 87%", "photo5.jpg"], ["missing 50%", "photo2.jpg"]]


def test_a_finding_opens_its_photo_with_the_box_on_the_object_when_the_page_is_alone(visit):
    page = visit([finding("a.jpg", 2, 0.9, picture="pictures/a.jpg")])
    page.click(".open")
    photo = Image.open(io.BytesIO(page.locator("#stage .framed").screenshot())).convert("RGB")
    scale = photo.width / 200
    bright = photo.convert("L").point(lambda value: 255 * (value > 240)).crop((2, 2, photo.width - 2, photo.height - 2))
    assert [(value + 2) / scale for value in bright.getbbox()] == pytest.approx(BOX, abs=2)
    frame, box = (page.locator(f"#stage {part}").bounding_box() for part in (".framed", ".box"))
    sides = [box["x"] - frame["x"], box["y"] - frame["y"], box["width"], box["height"]]
    assert [side / scale for side in sides] == pytest.approx([120, 20, 40, 30], abs=0.5)
    assert page.is_hidden("#picture")

    drawn = draw_boxes(PHOTO, torch.tensor([BOX]), torch.tensor([2]), CLASSES).getpixel((120, 35))
    assert page.locator("#stage .box").evaluate("box => getComputedStyle(box).borderColor") == f"rgb{drawn}"


def test_back_returns_to_the_same_view_from_the_viewer_and_from_a_picture(visit, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a #1%.png")
    page = visit([one._replace(picture="a #1%.png") for one in many(90)])
    page.click("#faults-only")
    page.select_option("#order", "unsure")
    page.fill("#least", "30")
    card = page.locator(".open").nth(40)
    card.scroll_into_view_if_needed()
    before = cards(page), counts(page), page.evaluate("scrollY")
    card.click()
    page.click("#picture")
    page.wait_for_url("**/*.png")
    page.go_back()
    assert files(page, "#detail .card") == [before[0][40][1]]
    go_back_to_the_list(page)
    assert (cards(page), counts(page), page.evaluate("scrollY")) == before and before[2] > 0
    assert [page.input_value("#order"), page.input_value("#least")] == ["unsure", "30"]


def test_marks_survive_a_reload_and_the_confirmed_are_downloaded_and_printed_as_text(visit):
    name, file = "=</script><b>é</b> /*RUN*/", '@<img src=x onerror=alert(1)>,"轨"\n.jpg'
    video = finding("run.mp4", 0, 0.5, frame=7, time=0.28, first_frame=5, last_frame=9, travelled=310.5)
    findings = [finding(file, 1, 0.9), finding("b\udcff.jpg", 1, 0.8), finding("c.jpg", 1, 0.7), video]
    page = visit(findings, ["ok", name], empty=[file], failures=[name], source=file, conf={name: 0.1})
    for index, mark in [(0, "Confirm"), (1, "Reject"), (2, "Confirm"), (2, "Confirm"), (3, "Confirm")]:
        page.locator(".card").nth(index).get_by_role("button", name=mark, exact=True).click()
    page.reload()
    assert page.inner_text("#progress") == "2 confirmed, 1 rejected, 1 unmarked"
    assert cards(page)[0] == [f"{name} 90%", file] and page.locator("img[src=x], b b").count() == 0

    page.fill("#search", "c.jpg")  # neither the file nor the printout depends on the filters
    with page.expect_download() as download:
        page.click("#download")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as table:
        assert list(csv.reader(table))[1:] == [
            [f"'{file}", f"'{name}", "0.9000", "120", "20", "160", "50", "", "", "", "", ""],
            ["run.mp4", "ok", "0.5000", "120", "20", "160", "50", "7", "0.28", "5", "9", "310.5"],
        ]
    page.evaluate("() => { print = () => window.printed = document.querySelectorAll('.card').length }")
    page.click("#print")
    assert page.evaluate("printed") == 2 and files(page) == [file, "run.mp4"]
    assert visit([finding(file, 1, 0.6)], ["ok", name]).inner_text("#progress").startswith("0 confirmed")


def test_every_finding_is_printed_with_its_crop(visit):
    shades = [crop(torch.full((3, 8, 8 + n // 100), n % 100 * 2, dtype=torch.uint8), [0, 0, 20, 8]) for n in range(493)]
    page = visit([one._replace(crop=shade) for one, shade in zip(many(493), shades)])
    assert page.pdf().count(b"/Subtype /Image") == len(set(shades)) > 200
    assert len(cards(page)) < 200


def test_with_20_000_findings_few_cards_are_built_and_any_is_one_step_away(visit):
    bare = [one._replace(crop=b"") for one in many(20_000)]
    page = visit(bare, empty=["clean/a.jpg", "clean/photo12345.jpg"], overview=b"")
    first = page.locator(".card").count()
    page.mouse.wheel(0, 100_000)
    page.wait_for_selector(f".card >> nth={first}")
    assert first < 200 and counts(page) == ["6,667", "6,667", "6,666"] and page.evaluate("scrollY") > 2000
    page.select_option("#order", "unsure")
    assert files(page)[0] == "photo0.jpg" and page.locator(".card").first.bounding_box()["y"] == pytest.approx(0, abs=1)
    page.click("#empty summary")
    assert page.inner_text("#empty") == "Photos without a finding: 2\n\nclean/a.jpg\nclean/photo12345.jpg"
    page.fill("#search", "PHOTO12345")
    assert files(page) == ["photo12345.jpg"] and page.inner_text("#empty p") == "clean/photo12345.jpg"


def test_the_keyboard_alone_reviews_findings(visit):
    page = visit(many(3))
    page.focus("#review")
    for key in ["Tab", "Enter", "c", "ArrowRight", "r", "Escape"]:
        page.keyboard.press(key)
    page.wait_for_selector("#viewer", state="hidden")
    assert files(page, ".card:focus-within") == files(page, "#findings .confirmed") == ["photo2.jpg"]
    assert files(page, "#findings .rejected") == ["photo1.jpg"]


def test_a_narrow_screen_breaks_no_word_and_the_page_says_what_was_run(visit, monkeypatch):
    monkeypatch.setattr(report, "MAX_SHOWN", 2)
    findings = [finding("long" * 40 + ".jpg", label, 0.999, travelled=5.0, time=1.0, frame=3) for label in (1, 1, 2)]
    page = visit(findings, conf={"missing": 0.1}, finished=False)
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    lines = """elements => elements.map(element => {
      const text = new Range;
      text.selectNode(element.lastChild);
      return text.getClientRects().length;
    })"""
    assert page.get_by_text("damaged").filter(visible=True).evaluate_all(lines) == [1, 1, 1]
    text = page.inner_text("body")
    for fact in [str(date.today().year), "line 4", "best.safetensors", "missing 10%, others 25%", "incomplete"]:
        assert fact in text
    assert "2 of 3 findings" in text and "The others are in findings.csv" in text


def test_findings_lie_along_their_survey(visit):
    frames = [finding(f"day/{n}.jpg", 2, 0.9, frame=n, travelled=way) for n, way in enumerate([0.0, 250.0, 1000.0])]
    strip = finding("tall.png", 1, 0.5, box=[0, 2980, 40, 3020], shape=(4000, 100))
    page = visit([*frames, strip, finding("plain.jpg", 1, 0.4)])
    assert page.locator("#surveys h2").all_inner_texts() == ["Along day", "Along tall.png"]
    lane, bar = (page.locator(part).last.bounding_box() for part in ("svg", "path"))
    assert (bar["x"] - lane["x"]) / lane["width"] == pytest.approx(0.75, abs=0.01)
    page.locator("svg").first.click(position={"x": 0.3 * lane["width"], "y": 5})
    assert files(page, "#detail .card") == ["day/1.jpg"] and "250 px along" in page.inner_text("#detail")
