"""Two stages: the detector finds each fastener, and BoltNet judges its crop at the photo's full resolution.

    python examples/two_stages.py DETECTOR CLASSIFIER SOURCE...

DETECTOR and CLASSIFIER are .safetensors or .onnx files. Train the classifier on crops that `crop_boxes` cut.
"""

import json
import sys
from collections.abc import Iterator

from torch import Tensor

from boltnet import Classifier, crop_boxes
from yolo_lite import Detector, Sources


def inspect(detector: Detector, classifier: Classifier, image: Tensor) -> Iterator[dict]:
    """For each object in a uint8 (3, H, W) image: its box, what the detector found, and BoltNet's verdict."""
    found = detector([image])[0]
    verdicts = classifier(crop_boxes(image, found["boxes"]))
    for box, label, verdict in zip(found["boxes"].tolist(), found["labels"], verdicts):
        yield {
            "box": box,
            "found": detector.classes[label],
            "verdict": classifier.classes[verdict["label"]],
            "score": float(verdict["score"]),
        }


def main(detector_file: str, classifier_file: str, *patterns: str) -> None:
    detector, classifier, sources = Detector.load(detector_file), Classifier.load(classifier_file), Sources(patterns)
    for frame in sources:
        for finding in inspect(detector, classifier, frame.image):
            print(json.dumps({"file": frame.file, "time": frame.time, **finding}))
    sources.raise_failures()


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
