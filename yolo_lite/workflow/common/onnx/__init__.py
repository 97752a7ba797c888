"""Writing models as ONNX, in float32 or int8, and running them."""
