"""The `boltnet` command."""

from collections.abc import Sequence

from yolo_lite.workflow.common.cli import Command, run_command

COMMANDS = {
    "demo": Command("boltnet.workflow.demo", "demo", "train, score and explain a classifier on synthetic images"),
    "train": Command("boltnet.workflow.training", "train_command", "train a classifier"),
    "eval": Command("boltnet.workflow.evaluate", "eval_command", "score a classifier on a dataset"),
    "predict": Command("boltnet.workflow.predict", "predict", "classify images, and show where the evidence lies"),
    "export": Command("boltnet.workflow.export", "export", "write a classifier as ONNX, in float32 or int8"),
    "compare": Command("boltnet.workflow.compare", "compare", "run the paper's comparison of networks"),
}


def main(argv: Sequence[str] | None = None) -> None:
    run_command("boltnet", COMMANDS, argv)


if __name__ == "__main__":
    main()
