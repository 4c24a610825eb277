"""`embryoflow init`: writes a recipe to start from."""

from collections.abc import Sequence
from pathlib import Path

from embryoflow.pipelines.config.toml import stated
from embryoflow.shared.errors import EmbryoflowError


def init(
    images: Path,
    output: Path,
    sheet: Path | None = None,
    encoding: str = "utf-8-sig",
    *,
    layout: str | None = None,
    pattern: str | None = None,
    worksheet: str | None = None,
    embryo: str | Sequence[str] = (),
    patient: str | None = None,
    donor: str | None = None,
    cycle: str | None = None,
    age: str | None = None,
) -> None:
    """Writes a short commented recipe to start from. It never replaces a file.

    The keyword arguments answer what the files leave open. A column may be "none".
    """

    from embryoflow.pipelines.commands.init.recipe import Answers, draft_recipe

    if (output := Path(output)).exists():
        raise EmbryoflowError(f"{output} is there already. Remove it, or choose another name.")
    roles = stated(patient=patient, donor=donor, cycle=cycle, age=age)
    answers = Answers(encoding, layout, pattern, worksheet, [embryo] if isinstance(embryo, str) else embryo, roles)
    text = draft_recipe(Path(images), sheet and Path(sheet), output.parent, answers)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text, "utf-8")
