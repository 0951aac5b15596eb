"""A wheel links one release of LibTorch, so it requires the torch that it was built against."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, list[str]]:
    major, minor = importlib.metadata.version("torch").split(".")[:2]
    return {"dependencies": [f"torch=={major}.{minor}.*", *settings["others"]]}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    return {"dependencies": True}
