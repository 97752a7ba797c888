"""Each tool's own format and habits give the boxes that were drawn."""

import json
import re

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.workflow.dataset_files import (
    HEIGHT,
    NAMES,
    TRAIN,
    VAL,
    WIDTH,
    assert_holds,
    coco_document,
    csv_text,
    cvat_text,
    label_studio_tasks,
    labelme_document,
    save,
    voc_text,
    write,
    write_images,
    yolo_text,
)
from yolo_lite.workflow.common.data.dataset import load_dataset
from yolo_lite.workflow.common.data.layout import has_boxes

EMPTY, ONE = {"c": []}, {"b": TRAIN["b"]}
EXPORTS = {
    "labelme": lambda split: {f"{stem}.json": labelme_document(boxes) for stem, boxes in split.items()},
    "cvat": lambda split: {"annotations.xml": cvat_text(split)},
    "label studio": lambda split: {"project-1.json": label_studio_tasks(split)},
    "label studio, local": lambda split: {"p.json": label_studio_tasks(split, "/data/local-files/?d=my%20set%5C")},
    "csv": lambda split: {"_annotations.csv": csv_text(split)},
}


def put(root, split, files):
    write_images(root, split)
    for name, content in files.items():
        write(root / name, content if isinstance(content, str | bytes) else json.dumps(content))
    return root


def boxes_of(root):
    return load_dataset(root).samples[0].boxes.numpy()


@pytest.mark.parametrize("export", EXPORTS)
def test_a_tools_own_format(tmp_path, export):
    for name, split in (("train", TRAIN), ("valid", VAL)):
        put(tmp_path / name, split, EXPORTS[export](split))
    train, val = load_dataset(tmp_path), load_dataset(tmp_path, "val")
    assert_holds(train, TRAIN)
    assert_holds(val, VAL)
    assert train.classes == val.classes and sorted(train.classes) == sorted(NAMES)
    assert has_boxes(tmp_path)


def turned_files(degrees, root):
    """The rectangle (14, 7, 26, 13) turned about its centre, or for Label Studio about its first corner."""
    box = [(0, 14, 7, 26, 13)]
    coco, tasks = coco_document({"c": box}), label_studio_tasks({"c": box})
    coco["annotations"][0].update(attributes={"occluded": False, "rotation": degrees}, segmentation=[])
    tasks[0]["annotations"][0]["result"][0]["value"]["rotation"] = degrees
    attribute = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    yield put(root / "coco", EMPTY, {"x.json": coco}), (20, 10)
    yield put(root / "voc", EMPTY, {"c.xml": voc_text(box, extra=attribute)}), (20, 10)
    cvat = cvat_text({"c": box}).replace("<box", f'<box rotation="{degrees}"')
    yield put(root / "cvat", EMPTY, {"x.xml": cvat}), (20, 10)
    yield put(root / "studio", EMPTY, {"x.json": tasks}), (14, 7)


def painted(shape, corners, degrees, pivot):
    """The box around a shape as Pillow paints and turns it, at 20 times the size."""
    picture = Image.new("L", (20 * WIDTH, 20 * HEIGHT))
    getattr(ImageDraw.Draw(picture), shape)([20 * value for value in corners], fill=255)
    return np.array([picture.rotate(-degrees, center=[20 * value for value in pivot]).getbbox()]) / 20


@pytest.mark.parametrize("degrees", [30, 90, 340])
def test_a_turned_rectangle_gives_the_box_around_it(tmp_path, degrees):
    for root, pivot in turned_files(degrees, tmp_path):
        assert boxes_of(root) == pytest.approx(painted("rectangle", (14, 7, 26, 13), degrees, pivot), abs=0.15), root


def test_a_turned_ellipse_gives_the_box_around_it(tmp_path):
    tasks = label_studio_tasks(EMPTY)
    value = {"x": 50, "y": 50, "radiusX": 20, "radiusY": 15, "rotation": 30, "ellipselabels": ["normal"]}
    tasks[0]["annotations"][0]["result"] = [{"type": "ellipselabels", "value": value}]
    cvat = cvat_text(EMPTY, '<ellipse label="normal" cx="20" cy="10" rx="8" ry="3" rotation="30"/>')
    for name, content in (("x.json", tasks), ("x.xml", cvat)):
        found = boxes_of(put(tmp_path / name[2:], EMPTY, {name: content}))
        assert found == pytest.approx(painted("ellipse", (12, 7, 28, 13), 30, (20, 10)), abs=0.15)


def test_labelme_shapes(tmp_path, caplog):
    shapes = [
        {"shape_type": "circle", "points": [[10, 10], [13, 14]]},
        {"shape_type": "rotation", "points": [[2, 0], [4, 2], [2, 4], [0, 2]]},
        {"shape_type": "polygon", "points": [[20, 2], [24, 2], [22, 6]], "group_id": 0},
        {"shape_type": "polygon", "points": [[30, 4], [34, 4], [32, 9]], "group_id": 0},
        {"shape_type": "point", "points": [[1, 1]]},
    ]
    put(tmp_path, EMPTY, {"c.json": {"shapes": [shape | {"label": "bolt"} for shape in shapes]}})
    assert boxes_of(tmp_path).tolist() == [[5, 5, 15, 15], [0, 0, 4, 4], [20, 2, 34, 9]]
    assert "points, which have no box, skipped: 1" in caplog.text


def test_cvat_shapes_and_subsets(tmp_path):
    shapes = '<mask label="normal" rle="0, 8" left="3" top="4" width="4" height="2"/><tag label="wet"/>'
    shapes += '<polyline label="missing" points="1.00,2.00;9.50,7.00"/>'
    text = cvat_text({"b": [], "c": []}, shapes).replace('name="b.jpg"', 'name="c.jpg" subset="Validation"')
    write_images(tmp_path / "images/Validation", EMPTY)
    write_images(tmp_path / "images/Train", EMPTY)
    write(tmp_path / "annotations.xml", text.replace('name="c.jpg" w', 'name="c.jpg" subset="Train" w'))
    for split, folder in (("train", "Train"), ("val", "Validation")):
        dataset = load_dataset(tmp_path, split)
        assert_holds(dataset, {"c": [(0, 3, 4, 7, 6), (1, 1, 2, 9.5, 7)]})
        assert (dataset.samples[0].path.parent.name, dataset.classes) == (folder, NAMES)


def test_a_mask_painted_in_cvat_is_one_object(tmp_path):
    document = coco_document(ONE)
    mask = {"counts": [0], "size": [HEIGHT, WIDTH]}
    document["annotations"][0].update(iscrowd=1, segmentation=mask, attributes={"occluded": False, "rotation": 45})
    assert_holds(load_dataset(put(tmp_path / "cvat", ONE, {"x.json": document})), ONE)
    del document["annotations"][0]["attributes"]
    assert_holds(load_dataset(put(tmp_path / "coco", ONE, {"x.json": document})), {"b": []})


def test_label_studio_takes_one_finished_annotation_of_a_task(tmp_path, caplog):
    tasks = label_studio_tasks(TRAIN | VAL)
    tasks[0]["annotations"][0]["updated_at"] = "2025-02-01"
    tasks[0]["annotations"] += [{"result": [], "updated_at": "2025-01-01"}, {"result": [], "was_cancelled": True}]
    value = tasks[1]["annotations"][0]["result"][0]["value"]
    tasks[1]["annotations"][0]["result"] = [
        {"id": "r", "type": "labels", "value": {"labels": value.pop("rectanglelabels")}},
        {"id": "r", "type": "rectangle", "value": value},
        {"id": "s", "type": "choices", "value": {"choices": ["wet"]}},
        {"id": "t", "type": "keypointlabels", "value": {"x": 1, "y": 1, "width": 1, "keypointlabels": ["tip"]}},
    ]
    tasks[3]["annotations"] = []
    assert_holds(load_dataset(put(tmp_path, TRAIN | VAL, {"x.json": tasks})), TRAIN)
    assert "not yet labelled, left out: 1" in caplog.text


@pytest.mark.parametrize("polygon", [False, True])
def test_label_studios_coco_of_a_portrait_photo(tmp_path, polygon):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(Image.new("L", (HEIGHT, WIDTH)), tmp_path / "b.jpg", exif=exif)
    document = coco_document(ONE) | {"info": {"contributor": "Label Studio"}}
    document["images"][0].update(width=HEIGHT, height=WIDTH)
    if polygon:  # a quarter to three quarters of each side, times the stated size
        document["annotations"][0].update(bbox=[5, 10, 10, 20], segmentation=[[5, 10, 15, 10, 10, 30]])
    assert_holds(load_dataset(put(tmp_path, {}, {"result.json": document})), ONE)


@pytest.mark.parametrize("name", ["b%20c%C3%B4t%C3%A9", "0a1b2c3d-b_côté", "0a1b2c3d__my%5Cb%20c%C3%B4t%C3%A9"])
def test_label_studio_names_a_label_file_after_the_photos_address(tmp_path, name):
    write_images(tmp_path / "images", ["b côté"])
    put(tmp_path, {}, {f"labels/{name}.txt": yolo_text(TRAIN["b"]), "classes.txt": "\n".join(NAMES)})
    assert_holds(load_dataset(tmp_path), {"b côté": TRAIN["b"]})
    write(tmp_path / "labels/ffffffff-b_côté.txt", "")
    with pytest.raises(ValueError, match="could both be the labels of"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffsep=;\r\nClips\r\n\r\nFilename;Class;XMin;YMin;XMax;YMax;\r\nb.jpg;missing;10,0;5;30;15;\r\n;;;;;;\r\n",
        '"image","xmin","ymin","xmax","ymax","label"\n"b.jpg",10,5,30,15,"missing"',
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\nmissing,10,5,20,10,b.jpg,40,20",
        csv_text(ONE).replace(",", "\t"),
        csv_text({}) + csv_text(ONE) + "c.jpg,40,20,,,,,\n",
    ],
)
def test_tables_as_tools_and_spreadsheets_save_them(tmp_path, text):
    assert_holds(load_dataset(put(tmp_path, ONE | EMPTY, {"boxes.csv": text})), ONE | EMPTY)


def test_a_number_is_refused_only_if_it_fits_the_photo_as_thousands_too(tmp_path):
    save(Image.new("L", (2000, 20)), tmp_path / "b.png")
    text = 'image,label,xmin,ymin,xmax,ymax\nb.png,bolt,0,0,"{}",9'
    assert boxes_of(put(tmp_path, {}, {"x.csv": text.format("12,125")})).tolist() == [[0, 0, 12.125, 9]]
    with pytest.raises(ValueError, match="line 2: 1,125 could be thousands or a fraction"):
        load_dataset(put(tmp_path, {}, {"x.csv": text.format("1,125")}))


def test_a_table_may_name_each_photos_split(tmp_path):
    text = "filename,class,xmin,ymin,xmax,ymax,split\nb.jpg,missing,10,5,30,15,train\nd.jpg,normal,0,0,10,10,valid"
    put(tmp_path, ONE | VAL | EMPTY, {"boxes.csv": text})
    assert_holds(load_dataset(tmp_path), ONE)  # c could be of either
    assert_holds(load_dataset(tmp_path, "val"), VAL)


def test_small_slips_are_mended_and_counted(tmp_path, caplog):
    assert_holds(load_dataset(put(tmp_path, ONE, {"b.xml": voc_text([(1, 30, 15, 10, 5)], size=(39, 21))})), ONE)
    assert "dragged backwards, read by their corners: 1" in caplog.text
    assert "one pixel off, passed over: 1" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.xml", voc_text(TRAIN["b"], size=(38, 20)), "as 38 x 20 pixels"),
        ("x.csv", csv_text(ONE).replace("b.jpg", "\x1b[2J.jpg"), r"its image \x1b[2J.jpg is not"),
        ("x.csv", csv_text(ONE).replace("30", "30,5"), "line 2: a row needs"),
        ("x.csv", csv_text(ONE).replace("30", ""), "line 2: xmax '' is not a number"),
        ("x.csv", csv_text(ONE).replace("width", "label"), "two columns give the class"),
        ("x.csv", csv_text(ONE).encode("utf-16"), "save it as UTF-8"),
        ("x.xml", '<annotations><track label="a"/></annotations>', 'as "CVAT for images"'),
        ("x.xml", cvat_text(EMPTY | ONE).replace("c.jpg", "gone.jpg"), "gone.jpg is not in"),
        ("x.json", json.dumps(label_studio_tasks(ONE)).replace('"x"', '"rle"'), "task 1, region 1: a brush mask"),
        ("b.json", json.dumps(labelme_document(TRAIN["b"]))[:-9], "cannot read the JSON"),
        ("via.json", {"b.jpg": {"regions": [{"shape_attributes": {}}]}}, "export the labels as COCO"),
        ("b.json", [{"image": "b.jpg", "annotations": [{"coordinates": {"x": 1}}]}], "export the labels as COCO"),
        ("_annotations.txt", "b.jpg 10,5,30,15,1", "export the labels as COCO"),
        ("clips.tfrecord", b"\0", "export the labels as COCO"),
    ],
)
def test_a_refusal_names_the_file_and_what_to_do(tmp_path, name, content, cause):
    put(tmp_path, ONE, {name: content, "README.txt": "Boxes as bbox"})
    with pytest.raises(ValueError, match=f"{re.escape(name)}.*{re.escape(cause)}"):
        load_dataset(tmp_path)
    assert has_boxes(tmp_path)


def test_boxes_are_found_at_the_end_of_a_long_coco_file(tmp_path):
    assert has_boxes(put(tmp_path, ONE, {"x.json": {"info": "-" * 100_000} | coco_document(ONE)}))


def test_notes_beside_class_folders_are_no_boxes(tmp_path):
    notes = {"README.txt": "Cut from each bbox", "b.json": {"exposure": 3}, "list.csv": "filename,class\nb.jpg,normal"}
    assert not has_boxes(put(tmp_path / "normal", ONE, notes).parent)


def test_a_score_before_a_yolo_box_is_refused_and_one_after_it_is_passed_over(tmp_path):
    write_images(tmp_path / "images", ONE)
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/b.txt").write_text("0 0.5 0.5 0.2 0.2 0.93\n")
    assert load_dataset(tmp_path).samples[0].boxes.tolist() == [
        pytest.approx([0.4 * WIDTH, 0.4 * HEIGHT, 0.6 * WIDTH, 0.6 * HEIGHT])
    ]
    (tmp_path / "labels/b.txt").write_text("0 0.93 0.5 0.5 0.2 0.2\n")
    with pytest.raises(ValueError, match="score seems to come before"):
        load_dataset(tmp_path)
