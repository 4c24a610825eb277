"""Last-block tuning of a ViT-L for 4 folds x 20 epochs: on stored features, and recomputing the trunk."""

import numpy as np
import pandas as pd
import torch
import typer
from common import drawn_crops, seconds, stored_crops, workspace

from embryoflow.components.embed import run as embed
from embryoflow.components.embed.spec import EmbedSettings
from embryoflow.components.finetune import run as finetune
from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.shared import imaging
from embryoflow.shared.data import tables
from embryoflow.shared.models import encoders
from embryoflow.shared.models.weights import Model, Weights
from embryoflow.shared.settings import Search, Settings
from embryoflow.shared.tasks.kinds.regression import RegressionTask
from tests.support import output, step_in


class Recomputing(FinetuneSettings):
    @property
    def stored_cuts(self) -> list[int]:
        return []


def main(images: int = 1000 if torch.cuda.is_available() else 20) -> None:
    with workspace() as folder:
        architecture, network = encoders.load(Weights(backbone="vit_large_patch16_224", pretrained=False), None)
        architecture.save(network.state_dict(), folder / "start")
        model, jpegs, frames = Model(backbone=str(folder / "start")), drawn_crops(images, 224), np.arange(images)
        samples = pd.DataFrame({"embryo": frames, "patient": frames}).astype("str")
        samples["part"] = np.resize(["test", "fold0", "fold1", "fold2", "fold3"], images)
        samples = samples.assign(
            frames=frames[:, None].tolist(), target=[imaging.decode_stored(it).std() for it in jpegs]
        )
        select = step_in(folder, "select", Settings())
        select.write_table("samples", samples, tables.SAMPLES)
        select.write_table("frames", pd.DataFrame({"frame": frames}), tables.SELECTION)
        select.write_folder("encoder", folder / "start")
        inputs = {name: output(select, name) for name in ("samples", "frames", "encoder")}
        inputs["crops"] = stored_crops(folder, [jpegs])
        settings = {
            "task_name": "t",
            "model_name": "m",
            "task": RegressionTask(kind="regression", column="x"),
            "model": model,
        }
        settings["search"] = Search(epochs=20, patience=20, plateau=20, rate=(1e-4,))

        embedding = step_in(folder, "embed", EmbedSettings(model=model, blocks=1), inputs)
        one_pass = seconds(lambda: embed.run(embedding))
        stored = step_in(
            folder, "stored", FinetuneSettings(**settings), inputs | {"features/1": output(embedding, "features")}
        )
        ours = one_pass + seconds(lambda: finetune.run(stored))
        print(f"{images} images. Stored: {ours:.1f} s, of which the one pass {one_pass:.1f} s", flush=True)
        recomputed = step_in(folder, "recomputed", Recomputing(**settings), inputs)
        peer = seconds(lambda: finetune.run(recomputed))
        first, second = (output(step, "predictions").table()["prediction"] for step in (stored, recomputed))
    print(f"Recomputing: {peer:.1f} s")
    print(f"Predictions differ by at most {(first - second).abs().max():.4f}; their SD is {first.std():.3f}")
    print(f"ratio={peer / ours:.2f}")


if __name__ == "__main__":
    typer.run(main)
