"""Converts TensorFlow's checkpoint `movinet_a0_base` to the folder that the preset `movinet` starts from.

Run it as a file, in an environment of its own:

    pip install tf-models-official safetensors "numpy<2.3"
    python convert_movinet.py movinet_a0_base movinet
"""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from official.projects.movinet.modeling import movinet, movinet_model
from safetensors.numpy import save

KINETICS_CLASSES = 600
EXAMPLE_SHAPE = (1, 5, 54, 54, 3)  # its sides halve to odd and even ones, which are padded differently

# A pattern in TensorFlow's name of a variable, and ours. Applied in order.
RENAMES = [
    (r":0$", ""),
    (r"^stem/stem/", "stem."),
    (r"^head/project/", "head."),
    (r"^block(\d)_layer(\d)/(bneck/)?", r"stages.\1.\2."),
    (r"feature/", "depthwise."),
    (r"skip/skip_project/", "skip."),
    (r"se/se_(reduce|expand)/conv3d/", r"gate.\1."),
    (r"conv3d/", "conv."),
    (r"bn/", "norm."),
    (r"(kernel|gamma)$", "weight"),
    (r"beta$", "bias"),
    (r"moving_mean$", "running_mean"),
    (r"moving_variance$", "running_var"),
    (r"/", "."),
]


def restore_backbone(checkpoint: str) -> Any:
    """Returns the backbone, or stops if the checkpoint lacks any of the network's variables."""
    model = movinet_model.MovinetClassifier(movinet.Movinet(model_id="a0"), num_classes=KINETICS_CLASSES)
    try:
        tf.train.Checkpoint(model=model).restore(checkpoint).expect_partial().assert_existing_objects_matched()
    except (AssertionError, ValueError, IndexError, tf.errors.OpError) as error:
        cause = str(error).partition("\n")[0][:200]
        sys.exit(f"{checkpoint} is not a whole checkpoint of MoViNet-A0-Base on Kinetics-600: {cause}")
    return model.backbone


def torch_state(backbone: Any) -> dict[str, np.ndarray]:
    """Returns the variables under our names, with kernels as (outputs, inputs, frames, height, width)."""
    state = {}
    for variable in backbone.weights:
        name, value = variable.name, np.asarray(variable)
        for theirs, ours in RENAMES:
            name = re.sub(theirs, ours, name)
        state[name] = value.transpose(4, 3, 0, 1, 2).copy() if value.ndim == 5 else value
    return state


def example(backbone: Any) -> dict[str, np.ndarray]:
    """Returns a seeded clip and TensorFlow's pooled features of it, which embryoflow must reproduce as it loads."""
    clip = np.random.default_rng(0).random(EXAMPLE_SHAPE, dtype=np.float32)
    endpoints, _ = backbone({"image": clip}, training=False)
    return {"example.clip": clip.transpose(0, 4, 1, 2, 3).copy(), "example.features": endpoints["head"].numpy().ravel()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="the unpacked movinet_a0_base.tar.gz")
    parser.add_argument("folder", type=Path, help="where to write config.json and model.safetensors")
    arguments = parser.parse_args()
    if not (checkpoint := tf.train.latest_checkpoint(arguments.source)):
        sys.exit(f"{arguments.source} holds no TensorFlow checkpoint. Give the unpacked movinet_a0_base.tar.gz.")
    tf.config.set_visible_devices([], "GPU")  # which would compute the example in less than float32
    tf.get_logger().setLevel("ERROR")  # each depthwise convolution would warn that it is traced
    backbone = restore_backbone(checkpoint)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    (arguments.folder / "config.json").write_text(json.dumps({"architecture": "movinet"}))
    (arguments.folder / "model.safetensors").write_bytes(save(torch_state(backbone) | example(backbone)))
    print(f"Wrote {arguments.folder}.")


if __name__ == "__main__":
    main()
