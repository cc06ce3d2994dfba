"""How the application's processes tell graphopt what happened: by small files in one folder."""

from __future__ import annotations

import hashlib
import os


def leave(folder: str, topic: str, text: str) -> bool:
    """False if some process has left this note before."""
    content = text.encode(errors="backslashreplace")
    path = os.path.join(folder, f"{hashlib.sha256(content).hexdigest()[:16]}.{topic}")
    try:
        with open(path, "xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    except OSError:  # the disk is full, or this process has outlived the command
        pass
    return True


def read(folder: str, topic: str) -> list[str]:
    texts = []
    for name in os.listdir(folder):
        if name.endswith(f".{topic}"):
            with open(os.path.join(folder, name), "rb") as file:
                texts.append(file.read().decode(errors="replace"))
    return sorted(filter(None, texts))
