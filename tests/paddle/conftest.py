import tarfile

import pytest

from tests.paddle.recorded import RECORDINGS, all_cases


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Gives the folder of a recorded case. Tests must leave it as it is."""
    root = tmp_path_factory.mktemp("recordings")
    for major in {case.major for case in all_cases()}:
        with tarfile.open(RECORDINGS / f"paddle{major}.tar.xz") as archive:
            archive.extractall(root / str(major), filter="data")
    return lambda case: root / str(case.major) / case.key
