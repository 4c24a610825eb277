"""The encoders and views that `auto` can afford here. Its models keep them, wherever they are scored."""

import json

from embryoflow.components.embed.spec import EmbedSettings
from embryoflow.shared.models import auto
from embryoflow.shared.models.backbone import saved_state
from embryoflow.shared.models.descriptors import Describer, Description, EncoderPass, load_encoder, trunk_file
from embryoflow.shared.models.weights import DESCRIPTION
from embryoflow.shared.patients.fingerprints import SEEN_FILE, patients_seen_by, seen_file
from embryoflow.shared.step import Step
from embryoflow.shared.training.devices import device


def choose_encoders(step: Step[EmbedSettings]) -> Describer:
    encoders, size = step.settings.model.starts, json.loads(step.inputs["size"].read())
    passes, networks, unused, seen = list[EncoderPass](), [], [], list[str]()
    for place, views in enumerate(auto.views_of(encoders, size, device().type == "cuda")):
        if not views:
            unused.append(encoders[place].backbone)
            continue
        alias = f"encoder/{place}"
        described, network = load_encoder(encoders[place], step.local_folder(alias), views)
        step.write_weights(f"encoder/{trunk_file(len(passes))}", saved_state(network))
        seen += patients_seen_by(step.inputs[alias]) if alias in step.inputs else []
        passes.append(described)
        networks.append(network)
    step.write(f"encoder/{DESCRIPTION}", Description(encoders=passes, unused=unused).model_dump_json())
    step.write(f"encoder/{SEEN_FILE}", seen_file([], seen))
    return Describer(passes, networks)
