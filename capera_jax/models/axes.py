"""The one table of axis names: which axes of the mesh cut a batch, and which a model's sizes."""

BATCH_AXES = ("data", "fsdp")
MESH_AXES = {"embed": "fsdp", "heads": "tensor", "mlp": "tensor", "vocab": "tensor"}
