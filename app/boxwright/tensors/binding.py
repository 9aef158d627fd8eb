"""Binding of the caller's tensors to a detector's roles."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

from boxwright.errors import InputError, OptionError
from boxwright.tensors.names import Selection
from boxwright.text import format_names, quote_value


@dataclass(frozen=True, eq=False)
class TensorSpec:
    """One output of a network."""

    role: str
    channels: tuple[int, ...] = ()  # the allowed counts, the usual one first; empty allows any
    aliases: tuple[str, ...] = ()  # its names in the original code bases
    is_heatmap: bool = False  # it has a channel for each class
    optional: bool = False


def bind_roles(
    heads: tuple[TensorSpec, ...], names: Collection[str], bind: Mapping[str, str]
) -> dict[str, Selection]:
    """Map each role to its entry in `bind`, or else to the tensor of its name, if there is one."""
    roles, explicit = _index_roles(heads), {}
    for role, text in bind.items():
        if role not in roles:
            raise OptionError(
                "invalid_option",
                f"Option bind has the role {quote_value(role)}, and this model's roles are "
                f"{format_names(head.role for head in heads)}. Write role=name.",
                ["bind"],
            )
        explicit[roles[role]] = select_bound_tensors(text, names, "bind")
    explicit_names = {selection.name for selection in explicit.values()}
    implicit: dict[str, Selection] = {}
    for name in names:
        # A zip of a directory of .npy files has the directory in each name.
        matched_role = roles.get(name) or roles.get(name.replace("\\", "/").rpartition("/")[2])
        if matched_role is None or matched_role in explicit or name in explicit_names:
            continue
        if matched_role in implicit:
            raise InputError(
                "duplicate_tensor",
                f"Tensor {quote_value(matched_role)} is given twice: as "
                f"{quote_value(implicit[matched_role].name)} and as {quote_value(name)}.",
                ["bind"],
            )
        implicit[matched_role] = Selection(name)
    return implicit | explicit


@cache
def _index_roles(heads: tuple[TensorSpec, ...]) -> dict[str, str]:
    return {name: head.role for head in heads for name in (head.role, *head.aliases)}


def select_bound_tensors(text: str, names: Collection[str], option: str) -> Selection:
    """Resolve `text`, a value of `option`, to a tensor or a range of its channels."""
    selection = Selection(text) if text in names else Selection.parse(text)
    if selection.name in names:
        return selection
    nested_names = [name for name in names if name.endswith(f"/{selection.name}")]
    if len(nested_names) != 1:
        raise InputError(
            "missing_tensor",
            f"Option {option} names {quote_value(selection.name)}, and the tensors are "
            f"{format_names(names)}. A range of channels is written name[0:2].",
            [option],
        )
    return selection._replace(name=nested_names[0])


def split_by_scale(names: Collection[str], scale: float | None) -> dict[str, str]:
    """Map `NAME` to `NAME@scale` for the tensors of one scale."""
    if scale is None:
        return {name: name for name in names}
    parts = ((name, *name.rpartition("@")) for name in names)
    return {stem: name for name, stem, _, suffix in parts if stem and _parse_scale(suffix) == scale}


def _parse_scale(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
