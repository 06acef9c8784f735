import pandas as pd
import pytest

import langevinfit as lf


@pytest.fixture
def read(tmp_path):
    """Write text or a DataFrame to a file, and read that as tracks."""

    def write_and_read(content, name="tracks.csv", encoding="utf-8", **keywords):
        text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        (tmp_path / name).write_bytes(text.encode(encoding))
        return lf.read_tracks(tmp_path / name, **keywords)

    return write_and_read
