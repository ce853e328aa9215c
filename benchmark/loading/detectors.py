"""From the options that name a detector to `Detector`s, one for each score."""

from contextlib import ExitStack

from oodarena.base.errors import refusing
from oodarena.base.hardware import seeded
from oodarena.detectors.detector import Detector
from oodarena.loading.choice import DetectorChoice
from oodarena.loading.classifiers import LoadedClassifier
from oodarena.loading.functions import function_detector
from oodarena.loading.setting import Setting


def load_detectors(choice: DetectorChoice, setting: Setting, borrowed: ExitStack) -> list[Detector]:
    """The caller's own modules are as they were once `borrowed` closes."""
    with seeded(0, setting.sample.device), refusing():
        if choice.plug_in is not None:
            return [function_detector(choice, setting, borrowed)]
        return LoadedClassifier(choice, setting).detectors()
