import pytest

from tests.harness import box, run


@pytest.fixture
def read(tmp_path):
    def read(content, name="x.csv", **using):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return run({"file": box("read_file", path=name, **using)}, folder=tmp_path)

    return read
