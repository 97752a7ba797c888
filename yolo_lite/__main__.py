"""The `yolo-lite` command."""

from collections.abc import Sequence

from .workflow.common.cli import Command, run_command

HERE = "yolo_lite.workflow"
COMMANDS = {
    "demo": Command(f"{HERE}.demo", "demo", "run the whole method on synthetic track scenes"),
    "check": Command(f"{HERE}.check", "check", "list a dataset's problems, counts and copied photos"),
    "train": Command(f"{HERE}.training.commands", "train", "train a detector"),
    "distill": Command(
        f"{HERE}.training.commands", "distill", "train a teacher, then distil a student from it", "DISTIL_RECIPES"
    ),
    "eval": Command(f"{HERE}.inference.evaluate", "eval_command", "score a detector on a dataset"),
    "predict": Command(f"{HERE}.inference.predict", "predict", "detect objects in images or a video"),
    "export": Command(f"{HERE}.inference.export", "export", "write a detector as ONNX, in float32 or int8"),
    "reproduce": Command(f"{HERE}.experiments.reproduce", "reproduce", "run the fastener paper's experiments"),
}


def main(argv: Sequence[str] | None = None) -> None:
    run_command("yolo-lite", COMMANDS, argv)


if __name__ == "__main__":
    main()
