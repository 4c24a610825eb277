"""Takes every frame that split did not refuse to be usable. Select checks again once the run knows."""

from embryoflow.components.crop.spec import CropSettings
from embryoflow.shared.check import Check, Outputs
from embryoflow.shared.data import tables
from embryoflow.shared.imaging import OK


def check(step: Check[CropSettings]) -> Outputs:
    frames, refused = step.table("frames"), step.table("refused").set_index("frame")["status"]
    return {"boxes": frames[tables.POSITION.names].assign(status=frames["frame"].map(refused).astype("str").fillna(OK))}
