import tarfile

import pytest

from tests.paddle.recorded import RECORDINGS


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Gives the folder of a recorded case. Tests must leave it as it is."""
    root = tmp_path_factory.mktemp("recordings")

    def unpacked(case):
        if not (root / case.recording).exists():
            with tarfile.open(RECORDINGS / f"{case.recording}.tar.xz") as archive:
                archive.extractall(root / case.recording, filter="data")
        return root / case.recording / case.key

    return unpacked
