"""Input past a limit is refused quickly and cheaply, and large honest input loads."""

import json
import os
import struct
import subprocess
import sys
import zlib

import pytest

from tests.workflow.dataset_files import (
    TRAIN,
    coco_document,
    csv_text,
    cvat_text,
    label_studio_tasks,
    labelme_document,
    voc_text,
    write,
    write_images,
)
from yolo_lite.workflow.common.data.dataset import load_dataset
from yolo_lite.workflow.common.formats.documents import MAX_JSON_BYTES, MAX_LABEL_BYTES, MAX_LIST_BYTES, MAX_YAML_BYTES
from yolo_lite.workflow.common.formats.labels import MAX_BOXES, MAX_CLASSES
from yolo_lite.workflow.common.images import image_shape

# Once torch is imported, the process gets 300 MB and 10 seconds of processor time more for all the datasets.
UNDER_A_CAP = """
import json, resource, sys, time
from yolo_lite.workflow.common.data.dataset import load_dataset

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 300 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 10,) * 2)
for root in sys.argv[1:]:
    try:
        print(json.dumps(repr(load_dataset(root)[0])))
    except ValueError as error:
        print(json.dumps(str(error)))
"""


def png_header(width, height):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def rows(count):
    return "".join(f"0 0.5 0.5 {0.1 + index / 1e5} 0.5\n" for index in range(count))


def excesses():
    """(file, its content or its size or both its start and its size, part of the refusal)."""
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 9}">' for n in range(20))
    many = {"a": TRAIN["b"] * (MAX_BOXES + 1)}
    return [
        ("a.jpg", png_header(20_000, 20_000), "250,000,000 pixels"),
        ("a.jpg", png_header(10**6, 10**6), "250,000,000 pixels"),
        ("a.txt", rows(MAX_BOXES + 1), "10,000 an image"),
        ("a.txt", "0\n" * 4_000_000, "10,000 an image"),
        ("a.xml", voc_text(TRAIN["b"] * (MAX_BOXES + 1)), "10,000 an image"),
        ("coco.json", json.dumps(coco_document(many)), "10,000 an image"),
        ("a.json", json.dumps(labelme_document(many["a"])), "10,000 an image"),
        ("tasks.json", json.dumps(label_studio_tasks(many)), "10,000 an image"),
        ("cvat.xml", cvat_text(many), "10,000 an image"),
        ("boxes.csv", csv_text(many), "10,000 an image"),
        ("boxes.csv", csv_text({}) + "a" * 10**6, "field limit"),
        ("boxes.csv", (csv_text({}), MAX_LIST_BYTES + 1), "limit of 256 MB"),
        ("cvat.xml", ("<annotations>", MAX_LIST_BYTES + 1), "limit of 256 MB"),
        ("a.json", ('{"shapes": ', MAX_LIST_BYTES + 1), "limit of 256 MB"),
        ("cvat.xml", "<annotations>" * 1_000_000, "32 levels"),
        ("a.txt", "2000000000 0.5 0.5 0.1 0.1", "class 2e+09"),
        ("classes.txt", "\n".join(map(str, range(MAX_CLASSES + 1))), "limit of 10,000"),
        ("data.yaml", "nc: 2000000000", "limit of 10,000"),
        ("a.txt", MAX_LABEL_BYTES + 1, "limit of 16 MB"),
        ("a.xml", MAX_LABEL_BYTES + 1, "limit of 16 MB"),
        ("train.txt", MAX_LIST_BYTES + 1, "limit of 256 MB"),
        ("data.yaml", MAX_YAML_BYTES + 1, "limit of 1 MB"),
        ("coco.json", MAX_JSON_BYTES + 1, "limit of 2,048 MB"),
        ("data.yaml", "[" * 500_000, "32 levels"),
        ("a.xml", "<a>" * 3_000_000, "32 levels"),
        ("coco.json", "[" * 5_000_000, "nested beyond"),
        ("data.yaml", f"a0: &a0 x\n{aliases}names: *a20", "a class has no name"),
        ("a.xml", f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><annotation>&e20;</annotation>', "DOCTYPE"),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_refusals_under_a_cap_on_memory_and_time(tmp_path):
    cases = {tmp_path / str(number): case for number, case in enumerate(excesses())}
    for root, (name, content, _) in cases.items():
        write_images(root, ["a"])
        if not name.endswith((".xml", ".json", ".csv")):
            write(root / "a.txt", rows(1))
        if isinstance(content, int | tuple):
            start, size = content if isinstance(content, tuple) else ("", content)
            os.truncate(write(root / name, start), size)  # sparse: it takes no room
        else:
            write(root / name, content)
    result = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *cases], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    for (root, (_, _, cause)), line in zip(cases.items(), result.stdout.splitlines(), strict=True):
        assert cause in json.loads(line) and str(root) in json.loads(line)


@pytest.mark.filterwarnings("error")
def test_input_at_the_limits_is_accepted(tmp_path):
    write(tmp_path / "a.png", png_header(16_320, 12_240))  # a 200-megapixel phone's
    write(tmp_path / "a.txt", rows(MAX_BOXES))
    write(tmp_path / "classes.txt", "\n".join(f"class {index}" for index in range(MAX_CLASSES)))
    dataset = load_dataset(tmp_path)
    assert image_shape(tmp_path / "a.png") == (12_240, 16_320)
    assert (len(dataset.samples[0].boxes), len(dataset.classes)) == (MAX_BOXES, MAX_CLASSES)
