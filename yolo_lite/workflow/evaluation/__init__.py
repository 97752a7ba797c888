"""What `yolo-lite eval` says beyond mAP: how sure its figures are, which threshold to use, and what went wrong."""
