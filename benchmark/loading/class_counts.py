"""How many of a model's outputs are real classes."""

from oodarena.base.errors import require
from oodarena.loading.setting import Setting
from oodarena.loading.trained import Reading


def real_classes(outputs: int, told: int | None, reading: Reading, rejects: bool, setting: Setting) -> int:
    if told:
        require(told <= outputs, f"--classes is {told}, and the model has only {outputs} outputs")
        return told
    if reading.reject_classes and not reading.reject_classes_vary:
        return outputs - reading.reject_classes
    found = setting.classes
    if rejects:
        # Labels that stop short of K would make real classes reject ones.
        is_sure = found and (not setting.may_lack_classes or outputs - found in (1, reading.reject_classes))
        seen = f"; the ID labels show {found}, but may lack some" if found else ""
        require(is_sure, f"say by --classes how many of the {outputs} outputs are real classes{seen}")
    require(
        rejects or outputs <= (found or outputs),
        f"wrong class count: the model has {outputs} outputs and the ID data {found} classes. Give "
        f"--classes {found} if the rest are reject classes, or --classes {outputs} if all are real, with a "
        "--class-map if the ID folders are only some of them. If the outputs are an embedding, give --features output",
    )
    return min(found or outputs, outputs)
