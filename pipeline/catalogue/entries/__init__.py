"""The catalogue. A failure stands before those that it can bring about: the first found is the cause."""

from pipeline.catalogue.entries.noise import HARMLESS, SYMPTOMS
from pipeline.catalogue.entries.running import JETSHIPS_OWN, RUNNING
from pipeline.catalogue.entries.starting import BUILDING, LOADING, STARTING

SECTIONS = {
    "Building with TVM": BUILDING,
    "Starting on the device": STARTING,
    "Loading the kernels": LOADING,
    "Running": RUNNING,
    "Checks and smoke tests": JETSHIPS_OWN,
    "When nothing else fits": SYMPTOMS,
    "Harmless lines": HARMLESS,
}
ENTRIES = tuple(entry for section in SECTIONS.values() for entry in section)
