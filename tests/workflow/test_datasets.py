"""Datasets as real tools export them give the same boxes, and what is ambiguous is refused by name."""

import json
import re
import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image

from tests.workflow.dataset_files import (
    HEIGHT,
    NAMES,
    TRAIN,
    VAL,
    WIDTH,
    assert_holds,
    coco_document,
    save,
    snapshot,
    texture,
    voc_text,
    write,
    write_coco,
    write_images,
    write_plain,
    write_voc,
    write_yolo,
)
from yolo_lite.workflow.common.data.dataset import MissingSplit, load_dataset

BOTH = TRAIN | VAL
CLASS_LINES = "normal\nmissing\n"


def roboflow_yolo(root):
    write_plain(root)
    splits = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write(root / "data.yaml", splits + "\nnc: 2\nnames: ['normal', 'missing']\n\nroboflow:\n  version: 1\n")
    if root.name == "set":
        write_yolo(root.parent, "train/images", "train/labels", {"of-another-dataset": []})


def roboflow_coco(root):
    heading = [{"id": 0, "name": "clips", "supercategory": "none"}]
    write_coco(root, "train", "train/_annotations.coco.json", TRAIN, categories=heading)
    write_coco(root, "valid", "valid/_annotations.coco.json", VAL, categories=heading)
    write(root / "README.roboflow.txt", "Exported.")


def roboflow_voc(root):
    write_voc(root, "train", "train", TRAIN)
    write_voc(root, "valid", "valid", VAL)


def images_first(root):
    write_yolo(root, "images/train", "labels/train", TRAIN)
    write_yolo(root, "images/val", "labels/val", VAL)
    write(
        root / "clips.yml",
        "path: ../datasets/x\ntrain: images/train\nval: images/val\ntest:\nnames:\n 1: missing\n 0: normal",
    )


def paths_of_another_computer(root):
    write_plain(root)
    write(
        root / "data.yaml",
        "train: D:\\work\\set\\train\\images\nval: /content/set/valid/images/\nnames: [normal, missing]",
    )


def image_lists(root):
    write_yolo(root, "images", "labels", BOTH)
    write(root / "lists/train.txt", "./images/b.jpg\r\n\r\n/content/set/images/a.jpg\r\nimages\\c.jpg\r\n")
    write(root / "lists/val.txt", "../images/d.jpg")
    write(root / "data.yaml", "train: lists/train.txt\nval: [lists/val.txt]\nnames: [normal, missing]")


def unpacked_into_a_folder(root):
    write_plain(root / "export")
    write(root / "__MACOSX/export/train/images/._a.jpg", b"\0")


def cvat_yolo(root):
    for name, split in (("Train", TRAIN), ("Validation", VAL)):
        write_yolo(root, f"obj_{name}_data", f"obj_{name}_data", split)
        write(root / f"{name}.txt", "".join(f"data/obj_{name}_data/{stem}.jpg\n" for stem in split))
    write(root / "obj.names", CLASS_LINES)


def cvat_coco(root):
    write_coco(root, "images/Train", "annotations/instances_Train.json", TRAIN)
    write_coco(root, "images/Validation", "annotations/instances_Validation.json", VAL)


def standard_coco(root):
    write_coco(root, "train2017", "annotations/instances_train2017.json", TRAIN)
    write_coco(root, "val2017", "annotations/instances_val2017.json", VAL)
    write(root / "annotations/captions_val2017.json", '{"images": [], "annotations": []}')


def coco_of_one_folder(root):
    write_coco(root, "photos", "clips_train.json", TRAIN)
    write_coco(root, "photos", "clips_val.json", VAL)
    write_coco(root, "photos", "everything.json", BOTH)
    write(root / "photos/a.txt", "a note on this photo")


def standard_voc(root):
    write_voc(root / "VOC2012", "JPEGImages", "Annotations", BOTH)
    for name, text in {"train": "a\nb\nc\n", "val": "d\n", "trainval": "a\nb\nc\nd", "normal_train": "a  1"}.items():
        write(root / f"VOC2012/ImageSets/Main/{name}.txt", text)
    write_images(root / "VOC2012/SegmentationClass", BOTH)


def voc_with_class_folders(root):
    write_voc(root, "train/images/one", "train/annotations", {"a": TRAIN["a"]})
    write_voc(root, "train/images/two", "train/annotations", {"b": TRAIN["b"], "c": []})
    write_voc(root, "validation/images/one", "validation/annotations", VAL)


def folders_and_leftovers(root):
    write_plain(root)
    (root / "data.yaml").unlink()
    write(root / "classes.txt", CLASS_LINES)
    for folder in ("runs/detect/train", "train/previews", "."):
        write_images(root / folder, {"a": []})


def darknet(root):
    write_yolo(root, "data/obj", "data/obj", BOTH)
    write(root / "cfg/states.txt", CLASS_LINES)
    write(root / "data/monday.txt", "# first survey\ndata/obj/a.jpg  # blurred\ndata/obj/b.jpg\ndata/obj/c.jpg")
    write(root / "data/test.txt", "/home/me/darknet/data/obj/d.jpg")
    write(root / "cfg/clips.data", "classes= 2\ntrain = data/monday.txt\nvalid=data/test.txt\nnames = cfg/states.txt")
    write(root / "cfg/coco.data", "train = /data/coco/trainvalno5k.txt\nnames = data/coco.names")
    write(root / "data/coco.names", "person\nbicycle")


def darknet_with_a_list_added(root):
    write_yolo(root, "obj_train_data", "obj_train_data", BOTH)
    write(root / "obj.names", CLASS_LINES)
    write(root / "train.txt", "".join(f"data/obj_train_data/{stem}.jpg\n" for stem in TRAIN))
    write(root / "obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/")
    write(root / "val.txt", "d.jpg")


def vott_voc(root):
    write_voc(root, "JPEGImages", "Annotations", BOTH)
    for name in NAMES:
        write(root / f"ImageSets/Main/{name}_train.txt", "a.jpg 1\r\nb.jpg -1\r\nc.jpg -1")
        write(root / f"ImageSets/Main/{name}_val.txt", "d.jpg 1")


def makesense_yolo(root):
    write_plain(root)
    (root / "data.yaml").unlink()
    write(root / "train/labels/labels.txt", CLASS_LINES)


def fiftyone_yolo(root):
    write_yolo(root, "images/one", "labels/one", TRAIN)
    write_yolo(root, "images/two", "labels/two", VAL)
    write(root / "dataset.yaml", "names: [normal, missing]\npath: /tmp/gone\ntrain: ./images/one/\nval: ./images/two/")


def fiftyone_by_split(root):
    for name, split in (("train", TRAIN), ("validation", VAL)):
        write_yolo(root / name, "data", "data", split)
        write(root / name / "dataset.yaml", "names: [normal, missing]")


def datumaro_coco(root):
    cvat_coco(root)
    for task in ("image_info", "labels", "panoptic"):
        document = coco_document(TRAIN) | {"annotations": [{"image_id": 0, "category_id": 9}]}
        write(root / f"annotations/{task}_Train.json", json.dumps(document))


def coco_named_like_another_task(root):
    write_coco(root, "photos", "labels_train.json", TRAIN)
    write_coco(root, "photos", "labels_val.json", VAL)


def lists_in_a_folder(root):
    write_yolo(root, "images", "labels", BOTH)
    write(root / "splits/train.txt", "a.jpg\nb.jpg\nc.jpg")
    write(root / "splits/val.txt", "d.jpg")
    write(root / "clips.names", CLASS_LINES)


def cameras_notes_beside_the_photos(root):
    roboflow_voc(root)
    write(root / "train/a.json", '{"exposure": 3}')
    write(root / "train/a.yml", "%YAML:1.0\n\t[")


SPLIT_LAYOUTS = [
    *(darknet, darknet_with_a_list_added, vott_voc, makesense_yolo, fiftyone_yolo, fiftyone_by_split, datumaro_coco),
    *(coco_named_like_another_task, lists_in_a_folder, cameras_notes_beside_the_photos),
    *(write_plain, roboflow_yolo, roboflow_coco, roboflow_voc, images_first, paths_of_another_computer, image_lists),
    *(unpacked_into_a_folder, cvat_yolo, cvat_coco, standard_coco, coco_of_one_folder, standard_voc),
    *(voc_with_class_folders, folders_and_leftovers),
]


def labelimg_yolo(root):
    write_yolo(root, ".", ".", TRAIN)
    write(root / "classes.txt", CLASS_LINES)
    (root / "c.txt").unlink()


def labelimg_voc(root):
    write_voc(root, ".", ".", TRAIN)


def labelimg_switched_halfway(root):
    labelimg_yolo(root)
    (root / "b.txt").unlink()
    write(root / "b.xml", voc_text(TRAIN["b"]))


def label_studio_yolo(root):
    write_yolo(root, "images", "labels", TRAIN)
    write(root / "classes.txt", CLASS_LINES)
    write(root / "notes.json", '{"categories": []}')


def label_studio_coco(root):
    write_coco(root, "images", "result.json", TRAIN, prefix="..\\..\\media\\upload\\1\\")


def cvat_default_subset(root):
    write_voc(root, "JPEGImages", "Annotations", TRAIN)
    write(root / "ImageSets/Main/default.txt", "a\nb\nc\n")


def folders_named_for_their_subject(root):
    write_voc(root, "train_station", "train_station", {"a": TRAIN["a"]})
    write_voc(root, "depot", "depot", {"b": TRAIN["b"], "c": []})


UNSPLIT_LAYOUTS = [
    *(labelimg_yolo, labelimg_voc, labelimg_switched_halfway, label_studio_yolo, label_studio_coco),
    *(cvat_default_subset, folders_named_for_their_subject),
]


@pytest.fixture
def plain(tmp_path):
    return write_plain(tmp_path)


@pytest.mark.parametrize("inner", [".", "export/export"])  # as Windows unpacks an archive that holds a folder
@pytest.mark.parametrize("layout", SPLIT_LAYOUTS)
def test_layouts_with_splits(tmp_path, layout, inner):
    root = tmp_path / "set"
    layout(root / inner)
    before = snapshot(tmp_path)
    train, val = load_dataset(root), load_dataset(root, "valid")
    assert_holds(train, TRAIN)
    assert_holds(val, VAL)
    assert train.classes == val.classes and sorted(train.classes) == sorted(NAMES)
    assert train.root == root
    with pytest.raises(MissingSplit, match="no test split"):
        load_dataset(root, "test")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("layout", UNSPLIT_LAYOUTS)
def test_layouts_without_splits(tmp_path, layout):
    layout(tmp_path)
    assert_holds(load_dataset(tmp_path), TRAIN)
    with pytest.raises(MissingSplit):
        load_dataset(tmp_path, "val")


def test_an_item_follows_torchvision(plain):
    dataset = load_dataset(plain / "data.yaml")
    image, target = dataset[0]
    assert (image.dtype, image.shape) == (torch.uint8, (3, HEIGHT, WIDTH))
    assert (target["boxes"].dtype, target["labels"].dtype) == (torch.float32, torch.int64)
    assert dataset[2][1]["boxes"].shape == (0, 4)
    target["boxes"] *= 0
    assert_holds(dataset, TRAIN)


def test_the_root_is_the_dataset_and_not_the_folder_of_a_distant_yaml(tmp_path):
    write_plain(tmp_path / "datasets/clips")
    file = write(tmp_path / "clips.yaml", "path: datasets/clips\ntrain: train/images\nnames: [normal, missing]")
    assert load_dataset(file).root == tmp_path / "datasets/clips"


def test_a_relative_path_may_start_from_the_current_folder(tmp_path, monkeypatch):
    write_plain(tmp_path / "datasets/clips")
    file = write(tmp_path / "cfg/clips.yaml", "path: datasets/clips\ntrain: train/images\nnames: [normal, missing]")
    monkeypatch.chdir(tmp_path / "datasets")
    with pytest.raises(ValueError, match="Tried") as refusal:
        load_dataset(file)
    for tried in ("datasets/datasets/clips/train/images", "cfg/train/images"):
        assert str(tmp_path / tried) in str(refusal.value)
    monkeypatch.chdir(tmp_path)
    assert_holds(load_dataset(file), TRAIN)


def predicted(root, photos):
    """What `predict --labels` leaves."""
    write_yolo(root, "pictures", "labels", TRAIN)
    write_images(root / "images", photos)
    write(root / "classes.txt", CLASS_LINES)
    write(root / "detections.json", "[]")
    write(root / "results.json", '[{"image_id": 1, "category_id": 0, "bbox": [1, 2, 3, 4], "score": 0.5}]')
    return root


@pytest.mark.parametrize("description", [None, "train: images", "train: ."])
def test_predicted_labels_go_with_the_clean_photos(tmp_path, description):
    predicted(tmp_path, TRAIN)
    if description:
        write(tmp_path / "data.yaml", description)
    dataset = load_dataset(tmp_path)
    assert_holds(dataset, TRAIN)
    assert {sample.path.parent.name for sample in dataset.samples} == {"images"}


@pytest.mark.parametrize("given", [".", "pictures"])
@pytest.mark.parametrize("frames", [{}, VAL])
def test_drawn_pictures_never_stand_in_for_photos(tmp_path, given, frames):
    write_yolo(predicted(tmp_path, {}), "images/run.mp4", "labels/run.mp4", frames)
    with pytest.raises(ValueError, match="drew its boxes into these pictures"):
        load_dataset(tmp_path / given)


def test_a_users_own_folder_of_pictures_is_read(tmp_path):
    write_yolo(tmp_path, "pictures", "labels", TRAIN)
    write(tmp_path / "classes.txt", CLASS_LINES)
    assert_holds(load_dataset(tmp_path), TRAIN)


def test_a_stray_path_in_a_list_does_not_widen_the_dataset(tmp_path):
    image_lists(tmp_path / "set")
    write(tmp_path / "set/lists/val.txt", str(tmp_path / "gone.jpg"))
    assert load_dataset(tmp_path / "set/data.yaml").root == tmp_path / "set"
    with pytest.raises(ValueError, match=r"gone\.jpg: No such file"):
        load_dataset(tmp_path / "set", "val")


def test_coco_splits_may_reuse_file_names(tmp_path):
    write_coco(tmp_path, "train", "annotations/train.json", TRAIN)
    write_coco(tmp_path, "val", "annotations/val.json", {"a": VAL["d"]})
    val = load_dataset(tmp_path, "val")
    assert_holds(val, {"a": VAL["d"]})
    assert val.samples[0].path == tmp_path / "val/a.jpg"


def test_names_match_across_systems(tmp_path):
    write_images(tmp_path, [unicodedata.normalize("NFD", "扣件 é.1"), "IMG_1"])
    write(tmp_path / "扣件 é.1.xml", voc_text(TRAIN["b"]))
    write(tmp_path / "img_1.XML", voc_text(TRAIN["b"]))
    assert [len(sample.boxes) for sample in load_dataset(tmp_path).samples] == [1, 1]


@pytest.mark.parametrize(
    "row",
    [
        "\ufeff1 0.5 0.5 0.5 0.5\r\n",
        "\n1\t0.5  0.5 0.5 0.5 \n\n",
        "1,0.5,0.5,0.5,0.5,\n,,,,",
        "1, 0.5, 0.5, 0.5, 0.5",
        "1 0,5 0,5 0,5 0,5",
        "1;0,5;0,5;0,5;0,5",
        "1.0 .5 5e-1 +0.5 0.50",
        "# class x y w h\n1 0.5 0.5 0.5 0.5  # checked",
        "1 0.5 0.5 0.5 0.5 0.87",
        "1 0.5 0.5 0.5 0.5 12",
        "1 0.5 0.5 0.5 0.5 0.87 1",
        "1 0.5 0.5 -0.5 0.5",
        "1 0.25 0.25 0.75 0.3 0.5 0.75",
        "1 0.5 0.5 0.5 0.5\n1 0.5 0.5 0.5 0.5",
    ],
)
def test_rows_as_people_save_them(plain, row):
    write(plain / "train/labels/b.txt", row)
    assert_holds(load_dataset(plain), TRAIN)


def test_keypoints_are_not_read_as_a_polygon(plain):
    write(plain / "data.yaml", "train: train/images\nnames: [normal, missing]\nkpt_shape: [1, 2]")
    write(plain / "train/labels/b.txt", "1 0.5 0.5 0.5 0.5 0.1 0.1")
    assert_holds(load_dataset(plain), TRAIN)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2 0.5 0.5 0.2 0.2", "class 2 is not one of 0 to 1"),
        ("-1 0.5 0.5 0.2 0.2", "class -1"),
        ("0.5 0.5 0.2 0.2 1", "class 0.5"),
        ("1 20 10 8 4", "20 is not a share"),
        ("1 nan 0.5 0.2 0.2", "'nan' is not a number"),
        ("missing 0.5 0.5 0.2 0.2", "'missing' is not a number"),
        ("1 0.5 0.5 0.2", "4 values"),
        ("1 0.5 0.5 0.2 0.2 37.5", "6 values"),  # an angle
        ("Car 0.00 0 -1.58 587.01 173.33 614.12 200.12 1.65", "export the labels as"),
        ("1,0,5,0,5,0,2,0,2", "5 is not a share"),
    ],
)
def test_an_ambiguous_row_is_refused_with_its_line(plain, row, cause):
    write(plain / "train/labels/b.txt", f"0 0.5 0.5 0.1 0.1\n\n{row}\n")
    with pytest.raises(ValueError, match=rf"b\.txt, line 3: .*{cause}"):
        load_dataset(plain)
    assert_holds(load_dataset(plain, "val"), VAL)


def test_what_is_skipped_or_mended_is_counted_by_file(plain, caplog):
    file = write(plain / "train/labels/b.txt", "1 0.5 0.5 0 0.5\n1 1.3 0.5 0.2 0.5\n0 1 0.5 0.5 0.5")
    (plain / "train/labels/c.txt").rename(plain / "train/labels/c (1).txt")
    assert_holds(load_dataset(plain), TRAIN | {"b": [(0, 30, 5, 40, 15)]})
    assert f"skipped: 2\n  {file} (2)" in caplog.text
    assert f"clipped: 1\n  {file}" in caplog.text
    assert re.search(r"without a label file.*: 1\n.*c\.jpg", caplog.text)
    assert re.search(r"label files whose image.*: 1\n.*c \(1\)\.txt", caplog.text)


def test_class_names_stay_text(plain):
    write(plain / "data.yaml", "train: train/images\nnames: [no, 010]")
    assert load_dataset(plain).classes == ["no", "010"]


def test_unnamed_classes_are_numbered_alike_in_every_split(plain, caplog):
    (plain / "data.yaml").unlink()
    assert load_dataset(plain, "val").classes == ["0", "1"]
    assert "numbers serve as names" in caplog.text


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("data.yaml", "train: training/images\nnames: [a, b]", "training/images, which does not exist"),
        ("data.yaml", "train: train/images\nval: vlaid/photos\nnames: [a, b]", "vlaid/photos, which does not exist"),
        ("data.yaml", "train: train/images\nnc: 3\nnames: [a, b]", "`nc` is 3"),
        ("data.yaml", "train: train/images\nnames: {1: a, 2: b}", "from 0 to 1"),
        ("data.yaml", "train: train/images\nnames: {0: a, 1: b, 1: c}", "a key comes twice"),
        ("data.yaml", "train: train/images\nnames: [a, a]", "two classes are named 'a'"),
        ("data.yaml", "train: train/images\nnames: a, b", "must be a list"),
        ("data.yaml", "train: [train/images\n", "cannot read the YAML"),
        ("data.yaml", "", "expected lines such as"),
        ("train/labels/b.txt", "1 0.5 0.5 0.5 0.5".encode("utf-16"), "save it as UTF-8"),
        ("train/images/e.heic", b"\0\0\0\x18ftypheic", "save it as JPEG"),
        ("train/images/b.png", b"", "could be the labels of"),
        ("train/labels/c.xml", "<annotations/>", "not Pascal VOC"),
        ("train/labels/c.xml", voc_text(VAL["d"]).replace("normal", "other"), "not among the dataset's classes"),
        ("train/labels/c.xml", voc_text(VAL["d"]).replace("ymax", "ymin"), "object 1: it has 2 of <bndbox/ymin>"),
        ("train/labels/c.xml", voc_text(VAL["d"], size=(80, 40)), "as 80 x 40 pixels, but the image is 40 x 20"),
        ("train/labels/c.xml", voc_text([(0, 0.1, 0.1, 0.5, 0.5)]), "this format counts pixels"),
    ],
)
def test_a_mistake_names_its_file_and_cause(plain, file, content, cause):
    (plain / "train/labels/c.txt").unlink()
    path = write(plain / file, content)
    with pytest.raises(ValueError, match=re.escape(cause)) as refusal:
        load_dataset(plain)
    assert path.name in str(refusal.value)


def test_a_split_without_labels_is_not_taken_for_background(plain):
    (plain / "train/labels").rename(plain / "elsewhere")
    with pytest.raises(ValueError, match="no labels found for any image of the train split"):
        load_dataset(plain)


def test_class_lists_that_disagree_are_refused(tmp_path):
    for split, boxes, lines in (("train", TRAIN, CLASS_LINES), ("val", VAL, "missing\nnormal")):
        write_yolo(tmp_path, split, split, boxes)
        write(tmp_path / split / "classes.txt", lines)
    with pytest.raises(ValueError, match="number the classes differently"):
        load_dataset(tmp_path)


def edited_coco(root, edit):
    write_images(root, TRAIN)
    document = coco_document(TRAIN)
    edit(document)
    write(root / "labels.json", json.dumps(document))
    return root


def test_coco_crowds_are_kept_apart_and_polygons_serve_as_boxes(tmp_path, caplog):
    def edit(document):
        document["annotations"][2].update(bbox=[], segmentation=[[10, 5, 30, 5, 20, 15]], image_id="1")
        document["annotations"].append({"image_id": 2, "category_id": 9, "bbox": [0, 0, 9, 9], "iscrowd": 1})

    dataset = load_dataset(edited_coco(tmp_path, edit))
    assert_holds(dataset, TRAIN)
    assert dataset.classes == NAMES  # ids 9 and 10, in numerical order
    assert [sample.crowd_boxes.tolist() for sample in dataset.samples] == [[], [], [[0, 0, 9, 9]]]
    assert dataset.samples[2].crowd_labels.tolist() == [0]
    assert "crowd regions, neither taught nor scored: 1" in caplog.text


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("annotations", {"category_id": 3}, "annotation 0: category 3 is not among"),
        ("annotations", {"image_id": 7}, "image 7, which is not among"),
        ("annotations", {"bbox": [1, 2, 3]}, "its bbox is not"),
        ("images", {"file_name": "gone.jpg"}, "gone.jpg is not in"),
        ("images", {"file_name": "b.jpg"}, "a second time"),
        ("images", {"id": 1}, "two `images` have the id 1"),
    ],
)
def test_coco_mistakes(tmp_path, key, change, cause):
    with pytest.raises(ValueError, match=rf"labels\.json.*{cause}"):
        load_dataset(edited_coco(tmp_path, lambda document: document[key][0].update(change)))


def test_voc_keeps_difficult_objects_and_not_their_parts(tmp_path):
    write_images(tmp_path, ["b"])
    part = "<difficult>1</difficult><part><name>bolt</name><bndbox><xmin>1</xmin></bndbox></part>"
    write(tmp_path / "b.xml", voc_text(TRAIN["b"], size=(0, 0), extra=part))
    assert_holds(load_dataset(tmp_path), {"b": TRAIN["b"]})


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_a_photo_lying_on_its_side_turn_with_it(tmp_path, orientation):
    stored = np.zeros((HEIGHT, WIDTH), np.uint8)
    stored[2:10, 4:20] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(Image.fromarray(stored), tmp_path / "a.png", exif=exif)
    write(tmp_path / "a.xml", voc_text([(0, 4, 2, 20, 10)]))
    image, target = load_dataset(tmp_path)[0]
    ys, xs = image[0].nonzero().T
    assert target["boxes"].tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]


def test_a_truncated_image_is_refused_when_it_is_read(plain):
    file = save(texture(0), plain / "train/images/b.jpg")
    write(file, file.read_bytes()[:-200])
    with pytest.raises(ValueError, match=r"b\.jpg.*truncated"):
        load_dataset(plain)[1]


def test_classes_are_matched_to_a_model_by_name(plain):
    dataset = load_dataset(plain)
    matched = dataset.with_classes(["shifted", "missing", "normal"])
    assert matched.samples[0].labels.tolist() == [2, 1]
    assert_holds(matched, TRAIN)
    with pytest.raises(ValueError, match=r"does not have the classes \['missing'\]"):
        dataset.with_classes(["normal", "Missing"])
