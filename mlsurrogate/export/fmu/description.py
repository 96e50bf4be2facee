"""modelDescription.xml. The inputs come first, then the outputs and the flag, and each refers to its own position."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from ... import __version__
from ...model import Model
from ..files import levels_of

FLAG = "out_of_sample"
CAPABILITIES = {"canNotUseMemoryManagementFunctions": "true", "providesDirectionalDerivative": "true"}


def start_values(model: Model) -> list[float]:
    """The middle of each input's range, or the nearest value that the input can take."""
    ranges = model.inputs
    geometric = np.sign(ranges.low) * np.sqrt(np.abs(ranges.low)) * np.sqrt(np.abs(ranges.high))
    middle = np.where(ranges.even_in_log, geometric, ranges.low / 2 + ranges.high / 2)
    return ranges.snapped(np.clip(middle, ranges.low, ranges.high)[None])[0].tolist()


def description(model: Model, name: str, guid: str, sources: Sequence[str]) -> bytes:
    root = Element("fmiModelDescription", fmiVersion="2.0", modelName=name, guid=guid)
    root.set("generationTool", f"mlsurrogate {__version__}")
    root.set("numberOfEventIndicators", "0")
    for kind, more in (("ModelExchange", {}), ("CoSimulation", {"canHandleVariableCommunicationStepSize": "true"})):
        listed = SubElement(SubElement(root, kind, CAPABILITIES | more, modelIdentifier=name), "SourceFiles")
        for file in sources:
            SubElement(listed, "File", name=file)
    _add_variables(SubElement(root, "ModelVariables"), model)
    structure = SubElement(root, "ModelStructure")
    first = len(model.inputs) + 1  # here, positions count from 1
    for role in ("Outputs", "InitialUnknowns"):
        unknowns = SubElement(structure, role)
        for index in range(first, first + len(model.outputs) + 1):
            SubElement(unknowns, "Unknown", index=str(index))
    indent(root)
    return tostring(root, "UTF-8", xml_declaration=True)


def _add_variables(variables: Element, model: Model) -> None:
    names = _distinct([*model.inputs.names, *model.outputs.names, FLAG])

    def add(causality: str, about: str, **more: str) -> Element:
        place = len(variables)
        known = {"name": names[place], "valueReference": str(place), "causality": causality, "description": about}
        return SubElement(variables, "ScalarVariable", known | more)

    inputs = model.inputs
    levels = levels_of(model)
    for j, (low, high, start) in enumerate(zip(inputs.low.tolist(), inputs.high.tolist(), start_values(model))):
        listed = ", ".join(f"{value:.15g} = {_printable(label)}" for label, value in levels.get(j, {}).items())
        limits = {} if inputs.periods[j] else {"min": repr(low), "max": repr(high)}  # an angle may keep turning
        SubElement(add("input", listed or _trained(low, high)), "Real", limits, start=repr(start))
    # To an importer, min and max are limits whose breach is an error. A good prediction may pass an output's range.
    for low, high in zip(model.outputs.low.tolist(), model.outputs.high.tolist()):
        SubElement(add("output", _trained(low, high)), "Real", nominal=repr(max(abs(low), abs(high)) or 1.0))
    # Not a Boolean, which a model imported into OpenModelica 1.27 reads as an arbitrary number.
    flag = add("output", "1 if the model flags an input or an output, else 0", variability="discrete")
    SubElement(flag, "Integer", min="0", max="1")


def _trained(low: float, high: float) -> str:
    return f"Trained from {low:.6g} to {high:.6g}"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _distinct(names: Sequence[str]) -> list[str]:
    """FMI takes any text without control characters as a name, but each only once."""
    found: dict[str, None] = {}
    for name in names:
        text = _printable(name) or "_"
        while text in found:
            text += "_"
        found[text] = None
    return list(found)
