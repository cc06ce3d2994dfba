import shutil

import pytest

from tests.paddle.recorded import RECORDINGS


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Gives the folder of a recorded case. Tests must leave it as it is."""
    root = tmp_path_factory.mktemp("recordings")

    def unpacked(case):
        if not (root / case.recording).exists():
            shutil.unpack_archive(RECORDINGS / f"{case.recording}.tar.xz", root / case.recording)
        return root / case.recording / case.key

    return unpacked
