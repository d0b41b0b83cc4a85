"""Users' transforms: running one on images, and refusing those that would move pixels without their labels."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from gazeprep.errors import UsageError

_LIBRARIES = {"torchvision", "albumentations", "kornia", "timm"}
# Their transforms that turn, flip, shift or mix pictures. The Augment family includes rotation and shear. Resizing,
# padding and a centre crop keep the direction of view.
_GEOMETRIC = re.compile(
    r"flip|rotat|rot90|affine|perspective|elastic|transpose|d4|symmetry|distortion|spline|shear|translate|gridshuffle"
    r"|augment$|augmentwide|augmix|(?<!center)crop|zoomout|mixup|cutmix|mosaic"
)


def transform_images(transform: Callable[..., Any], images: torch.Tensor) -> torch.Tensor:
    """Run an image-only transform.

    Args:
        transform: One of torchvision or albumentations, or a function of a tensor (3, H, W).
        images: uint8 (3, H, W), or (..., 3, H, W) for a clip or several views. The two libraries change these alike.

    Returns:
        The images (..., C, H', W').
    """
    library = _stock_name(type(transform))[0]
    if images.ndim == 3 and library != "albumentations":
        return transform(images)
    stack = images.reshape(-1, *images.shape[-3:])
    if library == "albumentations":
        arrays = np.ascontiguousarray(stack.permute(0, 2, 3, 1).numpy())
        result = transform(image=arrays[0])["image"][None] if len(arrays) == 1 else transform(images=arrays)["images"]
        if not isinstance(result, torch.Tensor):  # its ToTensorV2 has put the channels first already
            result = torch.from_numpy(np.ascontiguousarray(np.moveaxis(np.asarray(result), -1, 1)))
    elif library == "torchvision" and not _goes_through_pil(transform):
        result = transform(stack)
    else:
        result = torch.stack([transform(image) for image in stack])
    return result.reshape(*images.shape[:-3], *result.shape[1:])


def _goes_through_pil(transform: object) -> bool:
    """Pillow holds one picture, and no stack."""
    return any(_stock_name(type(step))[1] == "ToPILImage" for step in getattr(transform, "transforms", [transform]))


def refuse_geometric(transform: object, argument: str, sees_labels: bool) -> None:
    """Look through a transform, and through all that it holds or names, for a stock geometric one.

    Args:
        transform: What the user gave.
        argument: Its name in the message.
        sees_labels: Whether it gets whole items. Its code may then call `hflip` and the like, and mend the labels.

    Raises:
        UsageError: There is one.
    """
    pending, seen = [transform], {}
    while pending:
        part = pending.pop()
        if id(part) in seen:
            continue
        seen[id(part)] = part  # held, so that no other object gets its id
        library, name = _stock_name(part if isinstance(part, type | FunctionType) else type(part))
        if _GEOMETRIC.search(name.lower().replace("_", "")):
            raise UsageError(
                f"{argument} holds {library}'s {name}, which moves pixels and would make the gaze and head labels "
                "wrong. To flip, give mirror=0.5; to shift and rescale, use gazeprep.JitteredCrops."
            )
        if not isinstance(part, FunctionType):
            pending += _parts(part)
        elif not library:
            for named in _named_by(part):
                if not (sees_labels and isinstance(named, FunctionType) and _stock_name(named)[0]):
                    pending.append(named)


def _stock_name(thing: type | FunctionType) -> tuple[str, str]:
    """The library and name of a function, or of a class's nearest ancestor there. Empty if it is not a library's."""
    for it in thing.__mro__ if isinstance(thing, type) else [thing]:
        library = str(it.__module__).partition(".")[0]
        if library in _LIBRARIES:
            return library, it.__name__
    return "", ""


def _parts(holder: Any) -> list[Any]:
    """What a container or a callable object holds."""
    if isinstance(holder, dict):
        return list(holder.values())
    if isinstance(holder, list | tuple):
        return [it for it in holder if callable(it) or isinstance(it, list | tuple | dict)]
    if isinstance(holder, functools.partial):
        return [holder.func, holder.args, holder.keywords]
    if inspect.ismethod(holder):
        return [holder.__func__, *getattr(holder.__self__, "__dict__", {}).values()]
    if callable(holder) and not isinstance(holder, type):
        own_code = [vars(type(holder)).get(name) for name in ("__call__", "forward")]
        return [*getattr(holder, "__dict__", {}).values(), *own_code]
    return []


def _named_by(function: FunctionType) -> Iterator[Any]:
    """A function's defaults, and the outer variables and their members that its code names."""
    names = set(_names_in(function.__code__))
    found = [function.__defaults__, function.__kwdefaults__]
    found += [function.__globals__[name] for name in names & function.__globals__.keys()]
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # the variable has no value yet
            continue
    seen: set[int] = set()
    while found:
        value = found.pop()
        other_module = isinstance(value, ModuleType) and value.__name__.partition(".")[0] not in _LIBRARIES
        if id(value) not in seen and not other_module:
            seen.add(id(value))
            yield value
            members = getattr(value, "__dict__", {})
            found += [members[name] for name in names & members.keys()]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
